//! What the whole-stack suites share.

pub mod clusters;
pub mod linux;
