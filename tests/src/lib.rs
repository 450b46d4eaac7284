//! What the whole-stack suites share.

pub mod clusters;
pub mod frames;
pub mod linux;
pub mod sockets;
