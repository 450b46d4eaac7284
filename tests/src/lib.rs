//! What the whole-stack suites share.

pub mod clusters;
pub mod echo;
pub mod frames;
pub mod fuzz;
pub mod linux;
pub mod soak;
pub mod sockets;
#[cfg(feature = "unikernel")]
pub mod unikernel;

/// Compiles and runs the README's examples.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
