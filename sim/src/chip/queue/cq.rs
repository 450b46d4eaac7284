//! Completion queues.

use tavor_hca::hw::control::{CqContext, CqState, Eqe, QueueStatus, ResizeCq, UarPage};
use tavor_hca::hw::queue::{CqCommand, Cqe, CqeOutcome};
use tavor_ib::CqNumber;

use super::Ring;
use crate::chip::engine::Engine;
use crate::chip::{Object, Rule};

/// What is to raise the next event.
#[derive(Clone, Copy, Default)]
struct Armed {
    any: bool,
    solicited: bool,
    /// That this many entries are outstanding.
    outstanding: Option<u32>,
    /// An entry has qualified.
    due: bool,
}

pub(crate) struct Cq {
    context: CqContext,
    ring: Ring,
    status: QueueStatus,
    armed: Armed,
    /// It has raised an event that the handler has yet to acknowledge; arming waits for that.
    fired: bool,
    /// How many entries follow the last solicited one.
    since_solicited: u32,
}

impl Cq {
    pub(crate) fn new(context: CqContext) -> Self {
        let ring = Ring {
            start: context.start.get(),
            key: context.flags.translate().then_some(context.key.get()),
            pd: context.pd.get(),
            ignore_overrun: context.flags.ignore_overrun(),
            ..Ring::empty(context.shape, context.consumer.get())
        };
        let state = context.flags.state();
        Self {
            context,
            ring,
            status: QueueStatus::OK,
            armed: Armed {
                any: state == CqState::ARMED,
                solicited: state == CqState::ARMED_SOLICITED,
                ..Armed::default()
            },
            fired: false,
            since_solicited: u32::MAX,
        }
    }

    pub(crate) fn context(&self) -> CqContext {
        let state = match self.armed {
            _ if self.fired => CqState::FIRED,
            Armed { any: true, .. }
            | Armed {
                outstanding: Some(_),
                ..
            } => CqState::ARMED,
            Armed {
                solicited: true, ..
            } => CqState::ARMED_SOLICITED,
            _ => CqState::DISARMED,
        };
        let mut context = self.context;
        context.flags = context.flags.with_status(self.status).with_state(state);
        context.consumer.set(self.ring.consumer);
        context.producer.set(self.ring.producer);
        context
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.status != QueueStatus::OK
    }

    /// Moves to a new buffer and returns the new producer index, unless the entries do not fit.
    pub(crate) fn resize(&mut self, to: &ResizeCq, in_place: bool) -> Option<u32> {
        let held = self.ring.held();
        let mut ring = Ring {
            start: to.start.get(),
            log_entries: to.shape.log_entries(),
            key: self.ring.key.map(|_| to.key.get()),
            ..self.ring
        };
        if ring.wrap(held) != held {
            return None;
        }
        ring.producer = ring.wrap(if in_place { ring.producer } else { held });
        ring.consumer = ring.wrap(ring.producer.wrapping_sub(held));
        self.ring = ring;
        (self.context.start, self.context.key) = (to.start, to.key);
        self.context.shape.set_log_entries(ring.log_entries);
        Some(ring.producer)
    }

    /// How many entries follow the last one that software says it polled.
    fn unseen(&self, polled: Option<u32>) -> u32 {
        let Some(polled) = polled else {
            return self.ring.held();
        };
        self.ring
            .wrap(self.ring.producer.wrapping_sub(polled).wrapping_sub(1))
    }

    /// Whether to raise an event now.
    #[inline]
    fn fire(&mut self) -> bool {
        let enough = self
            .armed
            .outstanding
            .is_some_and(|count| self.ring.held() >= count);
        let fires = (self.armed.due || enough) && !self.fired;
        if fires {
            (self.armed, self.fired) = (Armed::default(), true);
            self.context.last_notified.set(self.ring.producer);
        }
        fires
    }
}

impl Engine {
    /// Writes a completion, and says whether the queue took it.
    #[inline]
    pub(crate) fn complete(&mut self, number: CqNumber, cqe: &Cqe, solicited: bool) -> bool {
        let object = Object::Cq(number);
        let Some(cq) = self.cqs.get(number.get()) else {
            self.log.violate(object, Rule::NoSuchObject);
            return false;
        };
        if cq.has_failed() || cq.ring.room() == 0 {
            self.fail_cq(number, QueueStatus::OVERRUN);
            return false;
        }
        self.log.trace(|| describe(number, *cqe));
        if !(cq.ring).push(&mut self.memory, &mut self.log, object, &cqe.encode()) {
            self.fail_cq(number, QueueStatus::WRITE_FAILED);
            return false;
        }
        cq.since_solicited = cq.since_solicited.saturating_add(1);
        if solicited {
            cq.since_solicited = 0;
            cq.context.solicited_producer.set(cq.ring.producer);
        }
        cq.armed.due |= cq.armed.any || cq.armed.solicited && solicited;
        if cq.fire() {
            let eq = cq.context.completion_eq.eq();
            self.post_event(eq, Eqe::Completion(number));
        }
        true
    }

    /// Stops a queue for good and reports it, once. Returns whether there is such a queue.
    #[cold]
    pub(crate) fn fail_cq(&mut self, number: CqNumber, cause: QueueStatus) -> bool {
        let Some(cq) = self.cqs.get(number.get()) else {
            return false;
        };
        if !cq.has_failed() {
            cq.status = cause;
            let eq = cq.context.error_eq.eq();
            self.post_event(eq, Eqe::CqError { cq: number, cause });
        }
        true
    }

    #[inline]
    pub(crate) fn ring_cq(&mut self, page: UarPage, number: CqNumber, command: CqCommand) {
        let (object, log) = (Object::Cq(number), &mut self.log);
        let found = self.cqs.get(number.get());
        let Some(cq) = log.addressed(object, found, page, |cq| cq.context.shape.uar()) else {
            return;
        };
        match command {
            CqCommand::Advance(count) => return cq.ring.advance(log, object, count),
            CqCommand::SetConsumer(index) => return cq.ring.set_consumer(log, object, index),
            CqCommand::Arm(polled) => {
                cq.armed.any = true;
                cq.armed.due |= cq.unseen(polled) > 0;
            }
            CqCommand::ArmSolicited(polled) => {
                cq.armed.solicited = true;
                cq.armed.due |= cq.unseen(polled) > cq.since_solicited;
            }
            CqCommand::ArmAfter(count) => cq.armed.outstanding = Some(count.max(1)),
        }
        self.notify(number);
    }

    /// Lets a queue fire again. It may have been destroyed since its event was written.
    pub(crate) fn disarm_cq(&mut self, number: CqNumber) {
        if let Some(cq) = self.cqs.get(number.get()) {
            cq.fired = false;
            self.notify(number);
        }
    }

    fn notify(&mut self, number: CqNumber) {
        if let Some(cq) = self.cqs.get(number.get())
            && cq.fire()
        {
            let eq = cq.context.completion_eq.eq();
            self.post_event(eq, Eqe::Completion(number));
        }
    }
}

#[cold]
fn describe(cq: CqNumber, cqe: Cqe) -> String {
    let outcome = match cqe.outcome {
        CqeOutcome::Success(done) => format!("opcode {:#04x}, {} bytes", done.opcode, done.length),
        CqeOutcome::Failure(failed) => {
            let status = failed.syndrome.status();
            format!("{status}, and {} more doorbells", failed.doorbells)
        }
    };
    let (qpn, side, wqe) = (cqe.qpn, cqe.side, cqe.wqe.get());
    format!("completion on CQ {cq}: QP {qpn} {side:?} WQE {wqe:#x}: {outcome}")
}
