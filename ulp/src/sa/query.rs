//! The life of a lookup or membership.

use tavor_ib::mad::admin::SaMad;
use tavor_ib::mad::{Mad, Status};
use tavor_ib::verbs::{AddressVector, Control, MadAddress, PortAttributes};
use tavor_ib::{Duration, Instant, PKey, PKeyIndex, PortNumber, PortState};

use super::{Failure, Join, Outcome, PathQuery, Patience, records};
use crate::Context;
use crate::mad::Span;
use crate::tools::{Index, Key, Walk};

/// How often a join looks whether the leave before it is over.
const LEAVE_CHECK: Span = Span::of(Duration::from_millis(10));
/// The pause after a failed join. It doubles four times.
const JOIN_PAUSE: Span = Span::of(Duration::from_secs(1));
/// A leave that is lost costs only some unwanted traffic, and a new join waits for it.
const LEAVE_RETRIES: u8 = 2;

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Purpose {
    Path(PathQuery),
    Join(Join),
    Leave(Join),
}

impl Purpose {
    pub(super) const fn port(&self) -> PortNumber {
        match self {
            Self::Path(query) => query.port,
            Self::Join(join) | Self::Leave(join) => join.port,
        }
    }
}

#[repr(C)]
pub(crate) struct Query {
    /// A request is out, so coming due means that it timed out.
    asking: bool,
    /// The administrator may have the membership on record.
    recorded: bool,
    /// Failed joins since the last success or port event.
    failures: u8,
    retries: u8,
    timeout: Span,
    pub(super) purpose: Purpose,
    /// News that the client has not taken.
    pub(super) outcome: Option<Outcome>,
}

impl Query {
    pub(super) const fn new(purpose: Purpose, patience: &Patience) -> Self {
        Self {
            purpose,
            outcome: None,
            retries: patience.retries,
            timeout: Span::of(patience.timeout),
            asking: false,
            recorded: false,
            failures: 0,
        }
    }
}

impl<D: Control> Context<'_, '_, D> {
    fn query(&mut self, key: Key) -> Option<&mut Query> {
        Some(self.management.queries.get_mut(key)?.1)
    }

    fn active_port(&mut self, port: PortNumber) -> Result<&PortAttributes, Failure> {
        match self.known_port(port) {
            Ok(port) if port.state == PortState::Active => Ok(port),
            Ok(_) => Err(Failure::PortDown),
            Err(error) => Err(Failure::Device(error)),
        }
    }

    /// Sends the requests that are due and fails those that timed out; says whether there were any.
    #[inline]
    pub(crate) fn expire_queries(&mut self) -> bool {
        let mut any = false;
        while let Some(key) = self.management.queries.next_due(self.now) {
            if self.query(key).is_some_and(|query| query.asking) {
                self.conclude(key, Err(Failure::TimedOut));
            } else {
                self.ask(key);
            }
            any = true;
        }
        any
    }

    /// A query that leaves, or else holds, what the administrator sees as the same membership as
    /// that of `key`.
    fn twin(&self, key: Key, leaves: bool) -> Option<Key> {
        let queries = &self.management.queries;
        let (Purpose::Join(own) | Purpose::Leave(own)) = &queries.state(key)?.purpose else {
            return None;
        };
        queries.find(Index::Second, &own.mgid.guid(), |other| {
            match (&other.purpose, leaves) {
                (Purpose::Join(it), false) | (Purpose::Leave(it), true) => {
                    it.port == own.port && it.role == own.role && it.mgid == own.mgid
                }
                _ => false,
            }
        })
    }

    fn ask(&mut self, key: Key) -> Option<()> {
        let purpose = &self.query(key)?.purpose;
        let (number, joins) = (purpose.port(), matches!(purpose, Purpose::Join(_)));
        // A repeat of an earlier leave must not undo this join.
        if joins && self.twin(key, true).is_some() {
            (self.management.queries).wait_until(key, self.now + LEAVE_CHECK);
            return None;
        }
        let &PortAttributes {
            gid,
            manager_lid,
            manager_service_level,
            ..
        } = match self.active_port(number) {
            Ok(port) => port,
            Err(failure) => return self.conclude(key, Err(failure)),
        };
        let pkey = self.find_pkey(number, PKey::DEFAULT);
        let transaction = self.new_transaction();
        let (exchange, query) = self.management.queries.get_mut(key)?;
        let route = AddressVector {
            service_level: manager_service_level,
            ..AddressVector::new(number, manager_lid)
        };
        exchange.to = MadAddress::new(route, pkey.map_or(PKeyIndex::new(0), |(index, _)| index));
        records::request(
            SaMad::of_mut(exchange.mad.bytes_mut()),
            &query.purpose,
            &gid,
            transaction,
        );
        (query.asking, query.recorded) = (true, true);
        let (timeout, retries) = (query.timeout, query.retries);
        self.management
            .queries
            .ask(key, transaction, timeout, retries);
        Some(())
    }

    pub(crate) fn receive_answer(&mut self, from: &MadAddress, mad: &Mad) -> Option<()> {
        let key = self.management.queries.match_response(from, mad)?;
        let answer = match mad.header.status.get() {
            Status::OK => Ok(SaMad::of(mad.bytes())),
            Status::NO_RECORDS | Status::INVALID_GID => Err(Failure::NoRecord),
            status => Err(Failure::Refused(status.0)),
        };
        self.conclude(key, answer)
    }

    fn conclude(&mut self, key: Key, answer: Result<&SaMad, Failure>) -> Option<()> {
        let (port, is_lookup) = match &self.query(key)?.purpose {
            Purpose::Path(query) => (query.port, true),
            Purpose::Join(join) => (join.port, false),
            Purpose::Leave(_) => {
                self.management.queries.close(key);
                return None;
            }
        };
        let answer = answer.and_then(|mad| {
            Ok((
                mad,
                if is_lookup {
                    self.active_port(port)?.lmc
                } else {
                    0
                },
            ))
        });
        self.management.queries.settle(key);
        let query = self.query(key)?;
        query.asking = false;
        // The port's return is an event.
        if let Outcome::Group(Err(failure)) = query
            .outcome
            .insert(records::outcome(&query.purpose, answer))
            && !matches!(failure, Failure::PortDown)
        {
            log!(warn, "a multicast join failed: {}", failure);
            let pause = Span(JOIN_PAUSE.0 << query.failures.min(4));
            query.failures = query.failures.saturating_add(1);
            self.management.queries.wait_until(key, self.now + pause);
        }
        self.management.queries.notify(key);
        Some(())
    }

    /// After a port event: asks everything that is unfinished, and every membership, anew.
    pub(crate) fn repeat_queries(&mut self, port: PortNumber) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.management.queries.table) {
            if let Some(query) = self.query(key)
                && query.purpose.port() == port
                && !matches!(query.outcome, Some(Outcome::Path(_)))
            {
                (query.asking, query.failures) = (false, 0);
                self.management.queries.settle(key);
                self.management.queries.wait_until(key, Instant::ZERO);
            }
        }
    }

    pub(super) fn begin_leave(&mut self, key: Key) -> Option<()> {
        let query = self.query(key)?;
        let Purpose::Join(join) = query.purpose else {
            return None;
        };
        let recorded = query.recorded;
        query.purpose = Purpose::Leave(join);
        query.retries = query.retries.min(LEAVE_RETRIES);
        let heir = self.twin(key, false);
        if let Some(heir) = heir {
            self.query(heir)?.recorded |= recorded;
        }
        if heir.is_some() || !recorded {
            self.management.queries.close(key);
            return None;
        }
        self.management.queries.abandon(key);
        self.ask(key)
    }

    pub(crate) fn leave_all(&mut self) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.management.queries.table) {
            self.begin_leave(key);
            self.management.queries.flush(self.device, key);
        }
    }
}
