//! Finding cards on PCI, and their configuration space.

mod config;
mod discover;
pub(crate) mod msix;
pub(crate) mod reset;

pub(crate) use config::Config;
pub use discover::{Function, discover};
pub use msix::Message;
