//! The subnet administrator's client: path lookups and multicast memberships.
//!
//! Start them through a [`Context`](crate::Context), and take their news with
//! [`next_answer`](crate::Context::next_answer). Silence and "busy" are retried, and a request in
//! progress follows the subnet manager if that moves.

mod calls;
mod query;
mod records;
mod types;

pub(crate) use query::Query;
pub use types::*;

pub use crate::mad::Patience;
