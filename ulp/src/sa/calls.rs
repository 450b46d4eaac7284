//! What clients call.

use tavor_ib::Instant;
use tavor_ib::verbs::Control;

use super::query::{Purpose, Query};
use super::{Answer, Join, Lookup, Membership, PathQuery, Patience};
use crate::tools::{Index, Key};
use crate::{Context, Error, Token};

impl<D: Control> Context<'_, '_, D> {
    /// Starts a path lookup, which ends in exactly one [`Outcome::Path`](super::Outcome::Path).
    pub fn find_path(
        &mut self,
        query: &PathQuery,
        patience: Patience,
        token: Token,
    ) -> Result<Lookup, Error> {
        self.open_query(Purpose::Path(*query), &patience, token)
            .map(Lookup)
    }

    /// Abandons a lookup. Its answer is never given.
    pub fn cancel_lookup(&mut self, lookup: Lookup) {
        let queries = &mut self.management.queries;
        if queries.check_owner(self.client, lookup.0).is_ok() {
            queries.close(lookup.0);
        }
    }

    /// Joins a multicast group, and keeps the port in it until [`Context::leave`].
    ///
    /// The join is repeated whenever the administrator may have forgotten it: after
    /// reregistration, a new manager, LID or partition table, or a loss of link. One that fails is
    /// tried again after 1, 2, 4, 8 and then every 16 seconds. Each attempt yields an
    /// [`Outcome::Group`](super::Outcome::Group).
    pub fn join(
        &mut self,
        join: &Join,
        patience: Patience,
        token: Token,
    ) -> Result<Membership, Error> {
        if !join.mgid.is_multicast() {
            return Err(tavor_ib::verbs::Error::InvalidArgument.into());
        }
        let key = self.open_query(Purpose::Join(*join), &patience, token)?;
        let table = &mut self.management.queries.table;
        table.index(Index::Second, key, &join.mgid.guid());
        Ok(Membership(key))
    }

    /// Ends a membership, joined or not; no more is heard of it. The port stays in the group while
    /// another membership needs it.
    pub fn leave(&mut self, membership: Membership) {
        let queries = &mut self.management.queries;
        if queries.check_owner(self.client, membership.0).is_ok() {
            self.begin_leave(membership.0);
            self.request_poll();
        }
    }

    /// Takes the oldest news of this client's lookups and memberships. Of a membership only the
    /// latest is kept.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn next_answer(&mut self) -> Option<Answer> {
        let queries = &mut self.management.queries;
        let key = queries.next_news(self.client)?;
        let (exchange, query) = queries.get_mut(key)?;
        let (token, outcome) = (exchange.token, query.outcome.take()?);
        if let Purpose::Path(_) = query.purpose {
            queries.close(key);
        }
        Some(Answer { token, outcome })
    }

    fn open_query(
        &mut self,
        purpose: Purpose,
        patience: &Patience,
        token: Token,
    ) -> Result<Key, Error> {
        self.known_port(purpose.port())?;
        let queries = &mut self.management.queries;
        queries.reserve(self.device)?;
        let key = queries.open(self.client, token, Query::new(purpose, patience))?;
        queries.wait_until(key, Instant::ZERO);
        self.request_poll();
        Ok(key)
    }
}
