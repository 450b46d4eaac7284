//! SDP sockets, IP over InfiniBand and connection management, for any device that implements
//! [`Control`](tavor_ib::verbs::Control). There is no clock, allocator or `unsafe` inside.
//!
//! From a card that has been brought up to a conversation over a socket:
//!
//! ```
//! # #[cfg(feature = "sdp")] mod example {
//! use core::net::Ipv4Addr;
//! use tavor_ib::{Instant, verbs::Control};
//! use tavor_ulp::{Cidr, HostMemory, Stack, sdp};
//!
//! /// `memory` is a `static` made by `HostMemory::new()`. `seed` differs from boot to boot.
//! fn first_byte<D: Control + 'static>(
//!     card: D,
//!     memory: &'static mut HostMemory<'static, D>,
//!     seed: u64,
//!     now: impl Fn() -> Instant,
//! ) -> Result<Option<u8>, Box<dyn core::error::Error>> {
//!     let address = Cidr::new(Ipv4Addr::new(192, 0, 2, 1), 24).unwrap();
//!     let (mut stack, _) = Stack::host(card, memory, address, seed).map_err(|it| it.error)?;
//!     let socket = stack.sdp().connect((Ipv4Addr::new(192, 0, 2, 100), 17))?;
//!     let mut byte = [0];
//!     let length = loop {
//!         stack.poll(now());
//!         match stack.socket(socket).read(&mut byte) {
//!             Err(sdp::Error::WouldBlock) => continue,
//!             done => break done,
//!         }
//!     };
//!     stack.shutdown().1?;
//!     Ok((length? == 1).then_some(byte[0]))
//! }
//! # }
//! ```
//!
//! | feature | adds |
//! | --- | --- |
//! | `mad` | `Management`, and through its `Context`, management requests with retries |
//! | `sa` | path lookups and multicast memberships |
//! | `cm` | connections between queue pairs of your own |
//! | `ipoib` (default) | `Stack`, with IPoIB interfaces that look like Ethernet ports |
//! | `sdp` (default) | stream sockets, with `embedded-io` and `embedded-io-async` |
//! | `smoltcp`, `embassy` | an interface as a device of that IP stack |
//! | `defmt` | log lines, and `Format` on plain types |
//!
//! [`subcontext`] shares a receive queue among cores, and needs no feature.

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
mod ip;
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
#[cfg(feature = "ipoib")]
mod stack;
#[cfg(feature = "mad")]
mod storage;
pub mod subcontext;
#[cfg(feature = "ipoib")]
mod teardown;
pub mod tools;

#[cfg(feature = "mad")]
pub use context::{Context, Token};
pub use error::Error;
#[cfg(feature = "mad")]
pub use management::Management;
pub use path::Path;
#[cfg(feature = "ipoib")]
pub use route::{Cidr, Resolution, Resolver};
#[cfg(feature = "sdp")]
pub use stack::HostMemory;
#[cfg(feature = "ipoib")]
pub use stack::{InterfaceId, SetupError, Stack};
#[cfg(feature = "mad")]
pub use storage::{Memory, Sizes, Storage};
