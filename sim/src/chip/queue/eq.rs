//! Event queues.

use tavor_hca::hw::control::{EqContext, EqNumber, EqState, Eqe, EventType, QueueStatus};
use tavor_hca::hw::queue::EqCommand;

use super::Ring;
use crate::chip::engine::Engine;
use crate::chip::table::Table;
use crate::chip::{Object, Rule};

pub(crate) struct Eq {
    context: EqContext,
    ring: Ring,
}

impl Eq {
    pub(crate) fn new(context: EqContext) -> Self {
        let ring = Ring {
            start: context.start.get(),
            key: context.flags.translate().then_some(context.key.get()),
            pd: context.pd.get(),
            ignore_overrun: context.flags.ignore_overrun(),
            ..Ring::empty(context.shape, context.consumer.get())
        };
        Self { context, ring }
    }

    pub(crate) fn context(&self) -> EqContext {
        let mut context = self.context;
        context.consumer.set(self.ring.consumer);
        context.producer.set(self.ring.producer);
        context
    }

    /// Takes note of waiting entries, and returns the interrupt to raise if it was armed.
    fn fire(&mut self) -> Option<u8> {
        match self.context.flags.state() {
            EqState::ARMED => self.context.flags.set_state(EqState::FIRED),
            EqState::ALWAYS_ARMED => {}
            _ => return None,
        }
        Some(self.context.interrupt)
    }
}

/// The event queues, and which of them takes each type of event.
pub(crate) struct Events {
    pub queues: Table<Eq>,
    routes: [Option<EqNumber>; 64],
}

impl Default for Events {
    fn default() -> Self {
        Self {
            queues: Table::default(),
            routes: [None; 64],
        }
    }
}

impl Events {
    pub(crate) fn map(&mut self, mask: u64, eq: Option<EqNumber>) {
        for (kind, route) in self.routes.iter_mut().enumerate() {
            if mask >> kind & 1 != 0 {
                *route = eq;
            }
        }
    }

    /// Takes a queue away, with the routes that lead to it.
    pub(crate) fn remove(&mut self, eq: EqNumber) {
        for route in &mut self.routes {
            route.take_if(|route| *route == eq);
        }
        self.queues.remove(eq.0.into());
    }

    pub(crate) fn route(&self, kind: EventType) -> Option<EqNumber> {
        *self.routes.get(usize::from(kind.0))?
    }
}

impl Engine {
    /// Posts `event` to the queue that its type is mapped to, if any.
    pub(crate) fn raise(&mut self, event: Eqe) {
        if let Some(eq) = self.events.route(event.kind()) {
            self.post_event(eq, event);
        }
    }

    pub(crate) fn post_event(&mut self, number: EqNumber, mut event: Eqe) {
        let object = Object::Eq(number);
        let Some(eq) = self.events.queues.get(number.0.into()) else {
            if number.0 < 64 {
                self.log.violate(object, Rule::NoSuchObject);
            }
            return;
        };
        if eq.context.flags.status() == QueueStatus::WRITE_FAILED {
            return;
        }
        // The last free entry is kept for saying that events were lost.
        if eq.ring.room() <= 1 {
            self.log.violate(object, Rule::EventsLost);
            eq.context.lost.set(eq.context.lost.get().saturating_add(1));
            eq.context.flags.set_status(QueueStatus::OVERRUN);
            event = Eqe::Other(EventType::EQ_OVERFLOW);
        }
        if eq.ring.room() == 0 {
            return;
        }
        self.log.trace(|| format!("event on {object}: {event}"));
        if !(eq.ring).push(&mut self.memory, &mut self.log, object, &event.encode()) {
            eq.context.flags.set_status(QueueStatus::WRITE_FAILED);
        } else if let Some(interrupt) = eq.fire() {
            self.interrupt(number, interrupt);
        }
    }

    pub(crate) fn ring_eq(&mut self, number: EqNumber, command: EqCommand) {
        let object = Object::Eq(number);
        let Some(eq) = self.events.queues.get(number.0.into()) else {
            return self.log.violate(object, Rule::NoSuchObject);
        };
        let state = match command {
            EqCommand::Advance => return eq.ring.advance(&mut self.log, object, 1),
            EqCommand::SetConsumer(to) => return eq.ring.set_consumer(&mut self.log, object, to),
            EqCommand::DisarmCq(cq) => return self.disarm_cq(cq),
            EqCommand::Arm => EqState::ARMED,
            EqCommand::ArmAlways => EqState::ALWAYS_ARMED,
        };
        eq.context.flags.set_state(state);
        if eq.ring.held() != 0
            && let Some(interrupt) = eq.fire()
        {
            self.interrupt(number, interrupt);
        }
    }
}
