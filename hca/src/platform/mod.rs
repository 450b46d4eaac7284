//! What the driver needs from a machine.
//!
//! An embedder supplies a [`Platform`]. Most need only put the stock parts together.

mod barrier;
mod traits;

pub use traits::{Bar, BusAddress, Mapping, PAGE_SIZE, Platform, Usage};
