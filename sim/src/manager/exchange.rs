//! The SMPs in flight: one for each job, repeated until it is answered or the job is dropped.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use tavor_ib::mad::subnet::Smp;
use tavor_ib::mad::{Attribute, AttributeId, Method, TransactionId};
use tavor_ib::{Duration, Instant};

use super::subnet::{At, Subnet, SwitchId};

const FIRST_WAIT: Duration = Duration::from_millis(10);
/// An adapter whose driver has not started has a link but no voice, and nothing announces the
/// driver. So a request is never given up, and this is how soon a late host is noticed.
const LONGEST_WAIT: Duration = Duration::from_millis(640);
/// With many silent adapters the longest wait is this much for each. A testbed boots its hosts one
/// after another, and would otherwise carry repeats in proportion to the square of their number.
const WAIT_FOR_EACH: Duration = Duration::from_millis(10);

/// Whom a job's request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// The job's switch.
    Switch,
    /// The node at the other end of the job's cable.
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) target: Target,
    /// With no route or transaction yet.
    pub(super) smp: Smp,
}

impl Request {
    pub(super) fn get<A: Attribute>(target: Target, modifier: impl Into<u32>) -> Self {
        let smp = Smp::new(Method::GET, A::ID, modifier.into(), TransactionId(0));
        Self { target, smp }
    }

    pub(super) fn set<A: Attribute>(
        target: Target,
        modifier: impl Into<u32>,
        attribute: &A,
    ) -> Self {
        let mut request = Self::get::<A>(target, modifier);
        request.smp.header.method = Method::SET;
        request.smp.write(attribute);
        request
    }

    pub(super) fn attribute(&self) -> AttributeId {
        self.smp.header.attribute.get()
    }

    pub(super) fn modifier(&self) -> u32 {
        self.smp.header.modifier.get()
    }

    pub(super) fn is_set(&self) -> bool {
        self.smp.header.method == Method::SET
    }
}

#[derive(Debug)]
struct Exchange {
    request: Request,
    transaction: TransactionId,
    due: Instant,
    wait: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Exchanges {
    /// Jobs that may have something to send.
    woken: VecDeque<At>,
    open: FxHashMap<At, Exchange>,
    timers: BTreeSet<(Instant, At)>,
    /// How many of those open are with a switch.
    with_switches: usize,
    serial: u32,
}

impl Exchanges {
    /// Drops every job. The serial runs on, so that late responses match nothing.
    pub(super) fn clear(&mut self) {
        *self = Self {
            serial: self.serial,
            ..Self::default()
        };
    }

    pub(super) fn wake(&mut self, job: At) {
        if self.woken.back() != Some(&job) {
            self.woken.push_back(job);
        }
    }

    /// A job that was woken and has no request open. The others look again at their response.
    pub(super) fn next_woken(&mut self) -> Option<At> {
        std::iter::from_fn(|| self.woken.pop_front()).find(|job| !self.open.contains_key(job))
    }

    pub(super) fn begin(&mut self, now: Instant, job: At, request: Request) {
        self.end(job);
        self.serial = self.serial.wrapping_add(1);
        let place = (job.switch.0 as u64) << 8 | u64::from(job.port.0);
        let transaction = TransactionId(place << 32 | u64::from(self.serial));
        self.with_switches += usize::from(request.target == Target::Switch);
        self.timers.insert((now, job));
        self.open.insert(
            job,
            Exchange {
                request,
                transaction,
                due: now,
                wait: FIRST_WAIT,
            },
        );
    }

    pub(super) fn end(&mut self, job: At) {
        if let Some(exchange) = self.open.remove(&job) {
            self.with_switches -= usize::from(exchange.request.target == Target::Switch);
            self.timers.remove(&(exchange.due, job));
        }
    }

    /// The open request that `response` answers.
    pub(super) fn request_of(&self, response: &Smp) -> Option<(At, Request)> {
        let transaction = response.header.transaction.get();
        let job = job_of(response);
        let exchange = self.open.get(&job)?;
        let matches = exchange.transaction == transaction
            && exchange.request.attribute() == response.header.attribute.get();
        matches.then_some((job, exchange.request))
    }

    /// A request to send or to repeat, on the best route that is known now.
    pub(super) fn next_due(&mut self, now: Instant, subnet: &Subnet) -> Option<Smp> {
        self.due().filter(|&due| due <= now)?;
        let (_, job) = self.timers.pop_first()?;
        let longest = LONGEST_WAIT.max(WAIT_FOR_EACH * self.open.len() as u32);
        let exchange = self.open.get_mut(&job)?;
        exchange.due = now + exchange.wait;
        exchange.wait = (exchange.wait * 2).min(longest);
        self.timers.insert((exchange.due, job));

        let mut path = subnet
            .switch(job.switch)
            .map_or(Vec::new(), |switch| switch.path.clone());
        if exchange.request.target == Target::Peer {
            path.push(job.port);
        }
        let mut smp = exchange.request.smp;
        smp.header.transaction.set(exchange.transaction);
        smp.direct(&path);
        Some(smp)
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.woken.is_empty() && self.open.is_empty()
    }

    pub(super) fn switches_are_idle(&self) -> bool {
        self.woken.is_empty() && self.with_switches == 0
    }
}

/// The job whose request `response` answers, going by its transaction ID.
pub(super) fn job_of(response: &Smp) -> At {
    let place = response.header.transaction.get().0 >> 32;
    SwitchId((place >> 8) as usize).port(place as u8)
}
