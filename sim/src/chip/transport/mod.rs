//! Queue pairs: the packets that their work requests become, and what arriving packets do.
//!
//! Receiving never sends. It notes what is owed, and the next step sends that, so one
//! acknowledgement covers a burst.

mod acknowledge;
mod answer;
mod datagram;
mod ingress;
mod middle;
mod multicast;
mod path;
mod receive;
mod request;
mod responder;
mod sends;
mod state;

use tavor_hca::hw::control::{QpContext, QpStateCode as State, UarPage};
use tavor_ib::verbs::Service;
use tavor_ib::{Instant, Mtu, Qpn};

use super::Object;
use super::engine::Engine;
use super::queue::WqeSource;
use crate::fabric::Context;

/// How many requests, and how many responses, a queue pair sends before the next has a turn.
const PACKETS_PER_TURN: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Rc,
    Uc,
    Ud,
    /// QP0.
    Subnet,
    /// QP1.
    General,
}

impl Kind {
    #[inline]
    fn service(self) -> Service {
        match self {
            Self::Rc => Service::Rc,
            Self::Uc => Service::Uc,
            Self::Ud | Self::Subnet | Self::General => Service::Ud,
        }
    }
}

/// A queue pair that is out of Reset.
pub(super) struct Qp {
    number: Qpn,
    kind: Kind,
    state: State,
    mtu: Mtu,
    /// Its attributes. The fields that move with traffic are kept elsewhere.
    context: QpContext,
    sends: sends::Sends,
    receiver: receive::Receiver,
    responder: responder::Responder,
    /// It is in the schedule's ready list.
    ready: bool,
    /// Its place among the schedule's alarms, which is never later than its timer.
    alarm: Option<Instant>,
    /// It met a failure that no completion can report, and stops when the work at hand ends.
    doomed: bool,
    announce_drained: bool,
}

impl Qp {
    pub(super) fn new(number: Qpn, kind: Kind, context: QpContext) -> Self {
        let source = |mutable| WqeSource {
            object: Object::Qp(number),
            pd: context.pd.get(),
            key: context.wqe_key.get(),
            base: context.wqe_base.get(),
            mutable,
        };
        Self {
            number,
            kind,
            state: State::RESET,
            mtu: Mtu::Bytes256,
            sends: sends::Sends::new(source(WqeSource::SEND_MUTABLE)),
            receiver: receive::Receiver::new(source(WqeSource::RECEIVE_MUTABLE)),
            responder: Default::default(),
            context,
            ready: false,
            alarm: None,
            doomed: false,
            announce_drained: false,
        }
    }

    #[inline]
    pub(super) fn page(&self) -> UarPage {
        self.context.uar.get()
    }

    #[inline]
    fn object(&self) -> Object {
        Object::Qp(self.number)
    }

    /// Asks for a turn.
    #[inline]
    fn wake(&mut self, engine: &mut Engine) {
        if !std::mem::replace(&mut self.ready, true) {
            engine.schedule.ready.push_back(self.number);
        }
    }

    /// Sends some responses and some requests, and returns how many.
    #[inline]
    pub(super) fn take_turn(&mut self, engine: &mut Engine, cx: &mut Context<'_>) -> u32 {
        self.ready = false;
        let responses = self.send_answers(engine, cx);
        let requests = self.send_requests(engine, cx);
        if responses.max(requests) == PACKETS_PER_TURN {
            self.wake(engine);
        }
        self.settle(engine);
        responses + requests
    }
}
