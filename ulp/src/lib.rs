//! Portable SDP and IPoIB.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "cm")]
pub mod cm;
#[cfg(feature = "ipoib")]
pub mod ipoib;
#[cfg(feature = "mad")]
pub mod mad;
#[cfg(feature = "sa")]
pub mod sa;
#[cfg(feature = "sdp")]
pub mod sdp;
