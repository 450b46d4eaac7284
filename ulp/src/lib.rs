//! Portable SDP and IPoIB.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "mad")]
#[macro_use]
mod log;

#[cfg(feature = "cm")]
pub mod cm;
#[cfg(feature = "mad")]
mod context;
mod error;
#[cfg(feature = "ipoib")]
pub mod ipoib;
#[cfg(feature = "mad")]
pub mod mad;
#[cfg(feature = "mad")]
mod management;
mod path;
#[cfg(feature = "mad")]
mod ports;
#[cfg(feature = "ipoib")]
mod route;
#[cfg(feature = "sa")]
pub mod sa;
#[cfg(feature = "sdp")]
pub mod sdp;
#[cfg(feature = "mad")]
mod storage;
pub mod subcontext;
pub mod tools;

#[cfg(feature = "mad")]
pub use context::{Context, Token};
pub use error::Error;
#[cfg(feature = "mad")]
pub use management::Management;
pub use path::Path;
#[cfg(feature = "ipoib")]
pub use route::{Cidr, Resolution, Resolver};
#[cfg(feature = "mad")]
pub use storage::{Memory, Sizes, Storage};
