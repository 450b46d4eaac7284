//! Shared receive queues.

use tavor_hca::hw::control::{Eqe, EventType, SrqContext, SrqState, UarPage};
use tavor_hca::hw::queue::{WqeAddress, WqeSize};
use tavor_ib::SrqNumber;

use super::{Posted, Receives, WqeSource};
use crate::chip::engine::Engine;
use crate::chip::{Object, Rule};

pub(crate) struct Srq {
    context: SrqContext,
    pub receives: Receives,
}

impl Srq {
    pub(crate) fn new(number: SrqNumber, mut context: SrqContext) -> Self {
        context.owner.set_state(SrqState::DEVICE);
        let receives = Receives::new(WqeSource {
            object: Object::Srq(number),
            pd: context.owner.pd(),
            key: context.wqe_key.get(),
            base: context.wqe_base.get(),
            mutable: WqeSource::RECEIVE_MUTABLE,
        });
        Self { context, receives }
    }

    pub(crate) fn context(&self) -> SrqContext {
        let (mut context, posted) = (self.context, &self.receives.posted);
        context
            .held
            .set(posted.len().try_into().unwrap_or(u16::MAX));
        let next = posted.front().map_or(0, |next| next.address.get());
        context.wqes.set_next(next >> 6);
        context
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.context.owner.state() == SrqState::ERROR
    }

    pub(crate) fn arm(&mut self, limit: u16) {
        self.context.limit.set(limit);
    }
}

impl Engine {
    pub(crate) fn ring_srq(
        &mut self,
        page: UarPage,
        number: SrqNumber,
        first: WqeAddress,
        count: u32,
    ) {
        let (object, found) = (Object::Srq(number), self.srqs.get(number.get()));
        let found = self
            .log
            .addressed(object, found, page, |srq| srq.context.uar.get());
        let Some(srq) = found.filter(|srq| !srq.has_failed()) else {
            return;
        };
        // Posting needs the whole engine, so the list leaves it meanwhile.
        let size = WqeSize::new(srq.context.wqes.units().into());
        let empty = Receives::new(srq.receives.source);
        let mut receives = std::mem::replace(&mut srq.receives, empty);
        let posted = receives.post(self, (first, size), count, true);
        let Some(srq) = self.srqs.get(number.get()) else {
            return;
        };
        srq.receives = receives;
        if posted.is_none() {
            srq.context.owner.set_state(SrqState::ERROR);
            self.raise(Eqe::Srq(EventType::SRQ_FATAL, number));
        }
    }

    /// The next receive, if there is one. `Err` means that the queue has failed or is gone.
    pub(crate) fn take_shared(
        &mut self,
        number: SrqNumber,
    ) -> Result<Option<(WqeSource, Posted)>, ()> {
        let Some(srq) = self.srqs.get(number.get()) else {
            self.log.violate(Object::Srq(number), Rule::NoSuchObject);
            return Err(());
        };
        if srq.has_failed() {
            return Err(());
        }
        let source = srq.receives.source;
        let taken = srq.receives.posted.pop_front();
        if taken.is_some() && srq.receives.posted.len() < srq.context.limit.get().into() {
            srq.arm(0);
            self.raise(Eqe::Srq(EventType::SRQ_LIMIT, number));
        }
        Ok(taken.map(|posted| (source, posted)))
    }
}
