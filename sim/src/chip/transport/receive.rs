//! The receive queue: posting, filling, completing and flushing its WQEs.

use tavor_hca::hw::control::QpStateCode as State;
use tavor_hca::hw::queue::{
    CqeOutcome, CqeSuccess, Side, WqeAddress, WqeFlags, WqeHeader, WqeSize,
};
use tavor_ib::verbs::Status;

use super::Qp;
use super::request::HEADER;
use crate::chip::Rule;
use crate::chip::engine::Engine;
use crate::chip::memory::{Extent, Right};
use crate::chip::queue::{Posted, Receives, Wqe, WqeSource};

pub(super) struct Receiver {
    pub own: Receives,
    /// The WQE that the message in progress has, from its own queue or a shared one. An abandoned
    /// message leaves it for the next.
    held: Option<(WqeSource, Posted)>,
    wqe: Wqe,
    room: u64,
    /// How much of it the message has filled.
    pub length: u32,
}

impl Receiver {
    pub(super) fn new(source: WqeSource) -> Self {
        Self {
            own: Receives::new(source),
            held: None,
            wqe: Wqe::default(),
            room: 0,
            length: 0,
        }
    }

    /// Counts `bytes` of the message against the buffer.
    #[inline]
    fn reserve(&mut self, bytes: usize) -> Result<(), Status> {
        let length = u64::from(self.length) + bytes as u64;
        if length > self.room {
            return Err(Status::LocalLength);
        }
        self.length = length as u32;
        Ok(())
    }

    /// Where up to `wanted` more bytes of the message would go.
    #[inline]
    pub(super) fn ahead(&mut self, engine: &mut Engine, wanted: usize) -> Extent {
        let wanted = wanted.min((self.room - u64::from(self.length)) as usize);
        match &self.held {
            Some((source, _)) => self.wqe.ahead(engine, source, Right::LocalWrite, wanted),
            None => Extent::default(),
        }
    }

    #[inline]
    pub(super) fn store(&mut self, engine: &mut Engine, data: &[u8]) -> Result<(), Status> {
        self.reserve(data.len())?;
        let (source, _) = self.held.as_ref().ok_or(Status::LocalQpOperation)?;
        self.wqe.scatter(engine, source, data)
    }

    #[inline]
    pub(super) fn skip(&mut self, bytes: usize) -> Result<(), Status> {
        self.reserve(bytes)?;
        self.wqe.skip(bytes);
        Ok(())
    }
}

impl Qp {
    #[inline]
    pub(crate) fn post_receives(
        &mut self,
        engine: &mut Engine,
        first: WqeAddress,
        size: WqeSize,
        count: u32,
    ) {
        if self.context.srq.enabled() {
            return engine.log.violate(self.object(), Rule::ReceiveBesideSrq);
        }
        self.doomed |= self
            .receiver
            .own
            .post(engine, (first, size), count, false)
            .is_none();
        if self.state == State::ERROR {
            self.flush_receives(engine, Status::Flushed);
        }
        self.settle(engine);
    }

    /// Takes a WQE for a new message, and says whether there was one.
    #[inline]
    pub(super) fn begin_receive(&mut self, engine: &mut Engine) -> Result<bool, Status> {
        let receiver = &mut self.receiver;
        if receiver.held.is_none() {
            receiver.held = if self.context.srq.enabled() {
                let taken = engine.take_shared(self.context.srq.number());
                self.doomed |= taken.is_err();
                taken.ok().flatten()
            } else {
                (receiver.own.posted.pop_front()).map(|posted| (receiver.own.source, posted))
            };
        }
        let Some((source, posted)) = &receiver.held else {
            return Ok(false);
        };
        receiver.wqe.load(engine, source, *posted)?;
        receiver.room = receiver.wqe.open_scatter(HEADER)?.min(1 << 31);
        receiver.length = 0;
        Ok(true)
    }

    #[inline]
    pub(super) fn finish_receive(
        &mut self,
        engine: &mut Engine,
        done: CqeSuccess,
        solicited: bool,
    ) {
        let asked = WqeFlags::decode(self.receiver.wqe.get::<WqeHeader>(0).flags).signal;
        if let Some((_, posted)) = self.receiver.held.take()
            && (asked || self.context.responder.signal_all())
        {
            self.complete(
                engine,
                (Side::Receive, posted),
                CqeOutcome::Success(done),
                solicited,
            );
        }
    }

    /// Fails the WQE in hand, on a service that makes no promises. A message that was too long is
    /// the sender's fault, so only that leaves the queue pair working.
    #[cold]
    pub(super) fn fail_receive(&mut self, engine: &mut Engine, status: Status) {
        if status != Status::LocalLength {
            self.fail(engine, Status::Flushed, status);
        } else if let Some((_, posted)) = self.receiver.held.take() {
            self.complete_failed(engine, (Side::Receive, posted), status, 0);
        }
    }

    /// Ends the oldest receive with `status`, and the rest of its own queue as flushed.
    #[cold]
    pub(super) fn flush_receives(&mut self, engine: &mut Engine, status: Status) {
        let receiver = &mut self.receiver;
        let held = receiver.held.take().map(|(_, posted)| posted);
        if let Some(oldest) = held.or_else(|| receiver.own.posted.pop_front()) {
            let others = receiver.own.posted.drain(..).count();
            self.complete_failed(engine, (Side::Receive, oldest), status, others);
        }
    }
}
