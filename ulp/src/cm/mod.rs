//! The connection manager, which sets up and ends connections between queue pairs.
//!
//! The caller creates and destroys its queue pair; the manager makes every change of its state.
//! Calls go through a [`Context`](crate::Context), and news comes from
//! [`next_connection_event`](crate::Context::next_connection_event).
//!
//! | active end | passive end |
//! | --- | --- |
//! | | `listen` |
//! | `connect` | |
//! | | [`Requested`](EventKind::Requested): `accept` |
//! | [`Replied`](EventKind::Replied): `confirm` | |
//! | [`Established`](EventKind::Established) | [`Established`](EventKind::Established) |
//! | `disconnect` | |
//! | [`Closed`](EventKind::Closed): `release` | [`Closed`](EventKind::Closed): `release` |

mod active;
mod calls;
mod closing;
mod manager;
mod passive;
mod record;
mod types;

pub(crate) use manager::Manager;
pub(crate) use passive::Offer;
pub(crate) use record::Record;
#[cfg(feature = "ipoib")]
pub(crate) use record::no_attributes;
pub use tavor_ib::mad::cm::RejectReason;
pub use types::*;
