//! Changes of state, whether software asks for them or a failure forces them.

use tavor_hca::hw::control::{Eqe, EventType, MigrationCode, QpContext, QpStateCode as State};
use tavor_ib::verbs::Status;
use tavor_ib::{Mtu, Psn};

use super::{Kind, Qp};
use crate::chip::engine::Engine;

impl Qp {
    pub(crate) fn query(&self) -> QpContext {
        let (mut context, sends) = (self.context, &self.sends);
        context.qpn = self.number.into();
        context.flags.set_state(self.state);
        context.send_psn = Psn::new(sends.unsent as u32).into();
        context.acknowledged_psn = (Psn::new(sends.unacknowledged as u32) - 1).into();
        context.requester.set_retries_left(sends.retries_left);
        context
            .requester
            .set_rnr_retries_left(sends.rnr_retries_left);
        context.expected.set_psn(self.responder.expected);
        context.received_messages = self.responder.messages.get().into();
        context
    }

    /// Carries out a transition that the firmware has checked.
    pub(crate) fn modify(
        &mut self,
        engine: &mut Engine,
        new: QpContext,
        to: State,
        announce: bool,
    ) {
        let was_armed = self.context.flags.migration() == MigrationCode::ARMED;
        let from = self.state;
        self.context = new;
        if to == State::ERROR {
            return self.fail(engine, Status::Flushed, Status::Flushed);
        }
        self.state = to;
        match (from, to) {
            (_, State::RTR) => {
                self.mtu = Mtu::from_code(new.sizes.mtu()).unwrap_or(self.mtu);
                self.responder.expected = new.expected.psn();
            }
            (State::RTR, _) => self.sends.start_at(new.send_psn.get()),
            (_, State::DRAINING) => self.announce_drained = announce,
            _ => {}
        }
        if was_armed && new.flags.migration() == MigrationCode::MIGRATED {
            self.migrate(engine);
        }
        if to == State::RTS && from != to {
            self.refill_retries();
            self.wake(engine);
        }
        self.settle(engine);
    }

    /// Forgets all its work, with no completions.
    pub(crate) fn destroy(mut self, engine: &mut Engine) {
        engine.schedule.move_alarm(self.number, self.alarm, None);
        engine.allowance.release(&mut self.sends.queue);
        engine.allowance.release(&mut self.receiver.own.posted);
    }

    pub(super) fn raise(&self, engine: &mut Engine, event: EventType) {
        engine.raise(Eqe::Qp(event, self.number));
    }

    /// Makes the changes of state that the work just done calls for.
    #[inline]
    pub(super) fn settle(&mut self, engine: &mut Engine) {
        if self.doomed && self.state != State::ERROR {
            self.raise(engine, EventType::QP_FATAL);
            self.fail(engine, Status::Flushed, Status::Flushed);
        } else if self.state == State::DRAINING && self.sends.begun == 0 {
            self.state = State::SQD;
            if self.announce_drained {
                self.raise(engine, EventType::DRAINED);
            }
        }
    }

    /// Enters the error state. The oldest send and the oldest receive end with the statuses given,
    /// and the rest are flushed.
    #[cold]
    pub(super) fn fail(&mut self, engine: &mut Engine, send: Status, receive: Status) {
        let was = std::mem::replace(&mut self.state, State::ERROR);
        self.responder.stop();
        // The cause comes first on a completion queue that both sides share.
        if receive != Status::Flushed {
            self.flush_receives(engine, receive);
        }
        self.flush_sends(engine, send);
        self.flush_receives(engine, Status::Flushed);
        if was != State::ERROR && self.context.srq.enabled() {
            self.raise(engine, EventType::LAST_WQE);
        }
    }

    /// Ends the oldest send with `status`. Only a reliable connection stops receiving too.
    #[cold]
    pub(super) fn fail_send(&mut self, engine: &mut Engine, status: Status) {
        if self.kind == Kind::Rc {
            self.fail(engine, status, Status::Flushed);
        } else {
            self.state = State::SQE;
            self.flush_sends(engine, status);
        }
    }
}
