//! Management datagrams (MADs), as they are on the wire.
//!
//! A MAD is 256 bytes. [`Mad`], [`subnet::Smp`], [`performance::PerformanceMad`] and
//! [`admin::SaMad`] are views of those bytes, each with room for one [`Attribute`]. Any bytes make
//! a valid view and nothing here panics: a value too wide for its field loses its upper bits.
//!
//! ```
//! use tavor_ib::mad::subnet::{PortInfo, Smp};
//! use tavor_ib::mad::{Attribute, Method, TransactionId};
//! use tavor_ib::Lid;
//!
//! let mut request = Smp::new(Method::SET, PortInfo::ID, 1, TransactionId(7));
//! request.write(&PortInfo { lid: Lid(5).into(), ..PortInfo::default() });
//! let wire: [u8; 256] = *request.bytes();
//!
//! let received = Smp::of(&wire);
//! assert_eq!(received.header.method, Method::SET);
//! assert_eq!(received.read::<PortInfo>().lid.get(), Lid(5));
//! ```

#![allow(
    missing_debug_implementations,
    reason = "it fires on hidden types that zerocopy derives inside `identifier!`"
)]

#[macro_use]
mod field;

pub mod admin;
mod class_port_info;
pub mod cm;
mod header;
mod notice;
pub mod performance;
pub mod subnet;

pub use class_port_info::{ClassCapabilities, ClassPortInfo, Endpoint, Flow};
pub use field::{Be, Wire};
pub use header::{Attribute, AttributeId, Class, Header, Mad, Method, SIZE, Status, TransactionId};
pub use notice::{Notice, NoticeKind, TrapNumber};
