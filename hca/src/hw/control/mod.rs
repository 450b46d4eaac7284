//! Registers, commands, mailboxes, contexts and events.
//!
//! Every layout is plain big-endian bytes with no alignment, so it can be built, or parsed from a
//! copy, on either side of the bus. `default()` is all zeros. A setter keeps only the bits that its
//! field has, so none can panic. A field named `log_…` holds a base-2 logarithm.
//!
//! ```
//! use tavor_hca::hw::control::{CqContext, QueueShape, UarPage};
//! use zerocopy::IntoBytes;
//!
//! let mut context = CqContext::default();
//! context.shape = QueueShape::new().with_log_entries(8).with_uar(UarPage(2));
//! assert_eq!(context.as_bytes()[0x0c..0x10], [8, 0, 0, 2]);
//! ```

// zerocopy's derives make a marker type for each field, and the lint blames the macros here.
#![allow(missing_debug_implementations)]
// bitfield-struct's checked setters, which are never needed here.
#![allow(clippy::result_unit_err)]

mod command;
mod cq;
mod eq;
mod event;
mod field;
mod init;
mod limits;
mod memory;
mod multicast;
mod path;
pub mod pci;
mod port;
mod qp;
mod query;
pub mod register;
mod srq;
#[cfg(test)]
mod tests;

pub use command::*;
pub use cq::*;
pub use eq::*;
pub use event::*;
pub use field::{EqNumber, Low24, Pd, UarPage};
pub use init::*;
pub use limits::*;
pub use memory::*;
pub use multicast::*;
pub use path::*;
pub use port::*;
pub use qp::*;
pub use query::*;
pub use srq::*;
