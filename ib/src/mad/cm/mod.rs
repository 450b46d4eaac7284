//! Messages of the connection manager.

mod reason;

pub use reason::RejectReason;
