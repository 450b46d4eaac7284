//! The connection manager.

mod calls;
mod types;

pub use tavor_ib::mad::cm::RejectReason;
pub use types::*;
