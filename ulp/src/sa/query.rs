//! The life of a lookup or membership.

use tavor_ib::mad::admin::SaMad;
use tavor_ib::mad::{Mad, Status};
use tavor_ib::verbs::{AddressVector, Control, MadAddress, PortAttributes};
use tavor_ib::{Duration, Instant, PKey, PKeyIndex, PortNumber, PortState};

use super::{Failure, Join, Outcome, PathQuery, Patience, records};
use crate::Context;
use crate::mad::Span;
use crate::tools::{Index, Key};

/// How often a join looks whether the leave before it is over.
const LEAVE_CHECK: Span = Span::of(Duration::from_millis(10));
/// The pause after a failed join. It doubles four times.
const JOIN_PAUSE: Span = Span::of(Duration::from_secs(1));
/// A leave that is lost costs only some unwanted traffic, and a new join waits for it.
const LEAVE_RETRIES: u8 = 2;

#[derive(Clone, Copy)]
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

pub(crate) struct Query {
    pub(super) purpose: Purpose,
    /// News that the client has not taken.
    pub(super) outcome: Option<Outcome>,
    patience: Patience,
    /// A request is out, so coming due means that it timed out.
    asking: bool,
    /// The administrator may have the membership on record.
    recorded: bool,
    /// Failed joins since the last success or port event.
    failures: u8,
}

impl Query {
    pub(super) const fn new(purpose: Purpose, patience: Patience) -> Self {
        Self {
            purpose,
            outcome: None,
            patience,
            asking: false,
            recorded: false,
            failures: 0,
        }
    }
}

/// Whether the administrator sees the two as one membership.
fn is_same(one: &Join, other: &Join) -> bool {
    (one.port, one.mgid, one.role) == (other.port, other.mgid, other.role)
}

impl<D: Control> Context<'_, '_, D> {
    fn query(&mut self, key: Key) -> Option<&mut Query> {
        Some(self.management.queries.get_mut(key)?.1)
    }

    fn active_port(&mut self, port: PortNumber) -> Result<PortAttributes, Failure> {
        match self.management.ports.get(self.device, self.now, port) {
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

    fn ask(&mut self, key: Key) -> Option<()> {
        let &mut Query {
            purpose, patience, ..
        } = self.query(key)?;
        let queries = &mut self.management.queries;
        // A repeat of an earlier leave must not undo this join.
        if let Purpose::Join(join) = purpose
            && let Some(_) = queries.find(
                Index::Second,
                &join.mgid,
                |other| matches!(&other.purpose, Purpose::Leave(left) if is_same(left, &join)),
            )
        {
            queries.wait_until(key, self.now + LEAVE_CHECK);
            return None;
        }
        let port = match self.active_port(purpose.port()) {
            Ok(port) => port,
            Err(failure) => return self.conclude(key, Err(failure)),
        };
        let route = AddressVector {
            service_level: port.manager_service_level,
            ..AddressVector::new(purpose.port(), port.manager_lid)
        };
        let pkey = self.find_pkey(purpose.port(), PKey::DEFAULT);
        let to = MadAddress::new(route, pkey.map_or(PKeyIndex::new(0), |(index, _)| index));
        let mad = records::request(&purpose, port.gid, self.new_transaction());
        let queries = &mut self.management.queries;
        queries.ask(key, &to, Mad::of(mad.bytes()), patience);
        let query = self.query(key)?;
        (query.asking, query.recorded) = (true, true);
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
        let purpose = self.query(key)?.purpose;
        self.management.queries.settle(key);
        let outcome = match purpose {
            Purpose::Path(query) => Outcome::Path(answer.and_then(|mad| {
                let port = self.active_port(query.port)?;
                records::path(&query, port.lmc, mad).ok_or(Failure::Malformed)
            })),
            Purpose::Join(join) => Outcome::Group(
                answer.and_then(|mad| records::group(&join, mad).ok_or(Failure::Malformed)),
            ),
            Purpose::Leave(_) => {
                self.management.queries.close(key);
                return None;
            }
        };
        let query = self.query(key)?;
        (query.asking, query.outcome) = (false, Some(outcome));
        match outcome {
            // The port's return is an event.
            Outcome::Group(Ok(_) | Err(Failure::PortDown)) | Outcome::Path(_) => {}
            Outcome::Group(Err(failure)) => {
                log!(warn, "a multicast join failed: {}", failure);
                let pause = Span(JOIN_PAUSE.0 << query.failures.min(4));
                query.failures = query.failures.saturating_add(1);
                self.management.queries.wait_until(key, self.now + pause);
            }
        }
        self.management.queries.notify(key);
        Some(())
    }

    /// After a port event: asks everything that is unfinished, and every membership, anew.
    pub(crate) fn repeat_queries(&mut self, port: PortNumber) {
        for position in 0..self.management.queries.table.capacity() {
            let Some(key) = self.management.queries.table.key_at(position) else {
                continue;
            };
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
        query.patience.retries = query.patience.retries.min(LEAVE_RETRIES);
        let heir = self.management.queries.find(
            Index::Second,
            &join.mgid,
            |other| matches!(&other.purpose, Purpose::Join(held) if is_same(held, &join)),
        );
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
        for position in 0..self.management.queries.table.capacity() {
            if let Some(key) = self.management.queries.table.key_at(position) {
                self.begin_leave(key);
                self.management.queries.flush(self.device, key);
            }
        }
    }
}
