//! The subnet administrator's client: path lookups and multicast memberships.

mod calls;
mod types;

pub use types::*;
