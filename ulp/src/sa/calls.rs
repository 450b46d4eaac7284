//! What clients call.

use tavor_ib::verbs::Control;

use super::{Answer, Join, Lookup, Membership, PathQuery, Patience};
use crate::{Context, Error, Token};

impl<D: Control> Context<'_, '_, D> {
    /// Starts a path lookup, which ends in exactly one [`Outcome::Path`](super::Outcome::Path).
    pub fn find_path(&mut self, _: &PathQuery, _: Patience, _: Token) -> Result<Lookup, Error> {
        Err(Error::Full)
    }

    /// Abandons a lookup. Its answer is never given.
    pub fn cancel_lookup(&mut self, _: Lookup) {}

    /// Joins a multicast group, and keeps the port in it until [`Context::leave`].
    ///
    /// The join is repeated whenever the administrator may have forgotten it: after
    /// reregistration, a new manager, LID or partition table, or a loss of link. One that fails is
    /// tried again after 1, 2, 4, 8 and then every 16 seconds. Each attempt yields an
    /// [`Outcome::Group`](super::Outcome::Group).
    pub fn join(&mut self, _: &Join, _: Patience, _: Token) -> Result<Membership, Error> {
        Err(Error::Full)
    }

    /// Ends a membership, joined or not; no more is heard of it. The port stays in the group while
    /// another membership needs it.
    pub fn leave(&mut self, _: Membership) {}

    /// Takes the oldest news of this client's lookups and memberships.
    pub fn next_answer(&mut self) -> Option<Answer> {
        None
    }
}
