//! What the whole-stack suites share.

pub mod clusters;
pub mod echo;
pub mod frames;
pub mod linux;
pub mod sockets;
#[cfg(feature = "unikernel")]
pub mod unikernel;
