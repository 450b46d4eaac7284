//! InfiniBand with no device: identifiers, time, the verbs traits, and packet and MAD layouts.
//!
//! ```
//! use tavor_ib::{Gid, Guid, Mtu, Psn};
//!
//! let gid = Gid::link_local(Guid(0x0002_c902_0000_0011));
//! assert_eq!(gid.to_string(), "fe80::2:c902:0:11");
//!
//! // Packet sequence numbers wrap at 24 bits.
//! let first = Psn::new(0xff_fffe);
//! let next = first + Mtu::Bytes2048.packets(5000);
//! assert_eq!((next.get(), next.since(first)), (1, 3));
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod id;
pub mod mad;
pub mod packet;
mod time;
pub mod verbs;

pub use id::*;
pub use time::{Duration, Instant, RnrTimer, Timeout};
