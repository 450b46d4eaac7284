//! The send queue: taking WQEs from doorbells, and completing or flushing them.

use std::collections::VecDeque;

use tavor_hca::hw::control::QpStateCode as State;
use tavor_hca::hw::queue::{
    Cqe, CqeFailure, CqeOutcome, CqeSuccess, Link, SendOpcode, Side, Syndrome, WqeSize,
};
use tavor_ib::verbs::Status;
use tavor_ib::{Instant, Psn};

use super::Qp;
use crate::chip::Rule;
use crate::chip::engine::Engine;
use crate::chip::queue::{Posted, Wqe, WqeSource};

/// A WQE on the send queue.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub posted: Posted,
    /// `None` if the code is unknown.
    pub opcode: Option<SendOpcode>,
    pub fence: bool,
    /// It is the first under its doorbell.
    rung: bool,
    /// The rest is known once it has begun.
    pub signal: bool,
    pub length: u32,
    pub first: u64,
    pub end: u64,
}

impl Request {
    /// Whether only its own response can complete it.
    #[inline]
    pub(super) fn awaits_data(&self) -> bool {
        use SendOpcode::{CompareSwap, FetchAdd, Read};
        matches!(self.opcode, Some(Read | CompareSwap | FetchAdd))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Timer {
    Off,
    /// Waiting for an acknowledgement.
    Response(Instant),
    /// That wait is over, but the peer has one more step in which to answer. The clock can jump
    /// while nothing runs, which is no fault of the peer's.
    Grace(Instant),
    /// Holding back after "receiver not ready".
    NotReady(Instant),
}

/// The requester's state. Packets are counted by positions: PSNs that do not wrap.
pub(super) struct Sends {
    pub source: WqeSource,
    pub queue: VecDeque<Request>,
    /// How many of `queue` have been given positions.
    pub begun: usize,
    /// The index in `queue` of the request that holds `next`.
    pub current: usize,
    /// How many reads and atomics come before `current`.
    pub open_reads: u32,
    pub unacknowledged: u64,
    /// The next packet to send, which goes back to `unacknowledged` for a retry.
    pub next: u64,
    /// The first packet that was never sent.
    pub unsent: u64,
    /// The current request, with its list at `next`, if `loaded`.
    pub wqe: Wqe,
    pub loaded: bool,
    /// The oldest request, with its list at `unacknowledged`, if `filling`.
    pub sink: Wqe,
    pub filling: bool,
    pub timer: Timer,
    pub retries_left: u8,
    pub rnr_retries_left: u8,
    /// A retry has brought no progress yet, so further signs of the same gap are old news.
    pub recovering: bool,
}

impl Sends {
    pub(super) fn new(source: WqeSource) -> Self {
        Self {
            source,
            queue: VecDeque::new(),
            begun: 0,
            current: 0,
            open_reads: 0,
            unacknowledged: 0,
            next: 0,
            unsent: 0,
            wqe: Wqe::default(),
            loaded: false,
            sink: Wqe::default(),
            filling: false,
            timer: Timer::Off,
            retries_left: 0,
            rnr_retries_left: 0,
            recovering: false,
        }
    }

    pub(super) fn start_at(&mut self, psn: Psn) {
        [self.unacknowledged, self.next, self.unsent] = [psn.get().into(); 3];
    }

    /// Goes back to the oldest packet that is not acknowledged.
    pub(super) fn rewind(&mut self) {
        (self.next, self.current, self.open_reads) = (self.unacknowledged, 0, 0);
        (self.loaded, self.timer) = (false, Timer::Off);
    }

    /// Follows the chain that one doorbell starts. `None` means that it does not fit.
    #[inline]
    fn post(&mut self, engine: &mut Engine, mut link: Link) -> Option<()> {
        let object = self.source.object;
        // Software expands an error completion along these links.
        if let Some(last) = self.queue.back()
            && self
                .source
                .link_of(engine, last.posted.address)
                .is_some_and(|old| old != link)
        {
            engine
                .log
                .violate(object, Rule::Unlinked(link.address.get()));
        }
        loop {
            if self
                .queue
                .front()
                .is_some_and(|oldest| oldest.posted.address == link.address)
            {
                engine
                    .log
                    .violate(object, Rule::WqeReposted(link.address.get()));
            }
            let (posted, next) = self.source.record(engine, link.address, link.size);
            let request = Request {
                posted,
                opcode: SendOpcode::from_code(link.opcode),
                fence: link.fence,
                rung: link.doorbell,
                signal: false,
                length: 0,
                first: 0,
                end: 0,
            };
            engine.allowance.push(&mut self.queue, request)?;
            match next {
                Some(next) if next.size != WqeSize::NONE && !next.doorbell => link = next,
                _ => return Some(()),
            }
        }
    }
}

impl Qp {
    #[inline]
    pub(crate) fn post_sends(&mut self, engine: &mut Engine, first: Link) {
        if self.sends.post(engine, first).is_none() {
            engine.log.violate(self.object(), Rule::TooManyWqes);
            self.doomed = true;
        }
        match self.state {
            State::ERROR | State::SQE => self.flush_sends(engine, Status::Flushed),
            State::INIT | State::RTR => engine.log.violate(self.object(), Rule::SendTooEarly),
            _ => self.wake(engine),
        }
        self.settle(engine);
    }

    /// Writes a completion for one of its WQEs. A queue pair cannot go on if that fails.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        engine: &mut Engine,
        (side, posted): (Side, Posted),
        outcome: CqeOutcome,
        solicited: bool,
    ) {
        let cqe = Cqe {
            qpn: self.number,
            side,
            wqe: posted.address,
            size: posted.size,
            outcome,
            card_owned: false,
        };
        let cq = match side {
            Side::Send => self.context.send_cq,
            Side::Receive => self.context.receive_cq,
        };
        self.doomed |= !engine.complete(cq.get(), &cqe, solicited);
    }

    /// Writes one completion for a failed WQE and the run, `doorbells` long, that follows it.
    #[cold]
    pub(super) fn complete_failed(
        &mut self,
        engine: &mut Engine,
        wqe: (Side, Posted),
        status: Status,
        doorbells: usize,
    ) {
        let failure = CqeFailure {
            syndrome: Syndrome::from_status(status),
            vendor_syndrome: 0,
            doorbells: doorbells.try_into().unwrap_or(u16::MAX),
        };
        self.complete(engine, wqe, CqeOutcome::Failure(failure), true);
    }

    /// Retires the oldest request, which has succeeded.
    #[inline]
    pub(super) fn finish_send(&mut self, engine: &mut Engine) {
        let sends = &mut self.sends;
        let Some(request) = sends.queue.pop_front() else {
            return;
        };
        (sends.begun, sends.filling) = (sends.begun - 1, false);
        if sends.current > 0 {
            sends.current -= 1;
            sends.open_reads -= u32::from(request.awaits_data());
        } else {
            sends.loaded = false;
        }
        if request.signal {
            let success = CqeSuccess {
                opcode: request.opcode.map_or(0, SendOpcode::code),
                length: request.length,
                ..CqeSuccess::default()
            };
            let wqe = (Side::Send, request.posted);
            self.complete(engine, wqe, CqeOutcome::Success(success), false);
        }
    }

    /// Ends the oldest request with `status`, and all the others as flushed.
    #[cold]
    pub(super) fn flush_sends(&mut self, engine: &mut Engine, status: Status) {
        let sends = &mut self.sends;
        (sends.unacknowledged, sends.begun, sends.filling) = (sends.unsent, 0, false);
        sends.rewind();
        if let Some(oldest) = sends.queue.pop_front() {
            let doorbells = sends.queue.drain(..).filter(|request| request.rung).count();
            self.complete_failed(engine, (Side::Send, oldest.posted), status, doorbells);
        }
    }
}
