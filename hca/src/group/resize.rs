//! Resizing a completion queue while it is in use.
//!
//! The card switches rings at an instant and copies nothing. Software then moves what is left in
//! the old ring to the places just before the card's new producer index.

use super::cq::CqRecord;
use super::{CardLimits, Cq, DoorbellPage, Group};
use crate::boundary::{Caller, CqRequest, GroupId, Privileged, Verb};
use crate::error::{Error, Refused, ensure};
use crate::platform::Mapping;

/// A resize between [`Group::prepare_resize`] and [`Group::finish_resize`].
///
/// It does not borrow the group, which can post and poll meanwhile. Completions that come after
/// the call are seen after the finish. Resetting or destroying one of the queue's queue pairs
/// takes the remaining steps itself, so even a dropped resize holds none back.
#[derive(Debug)]
#[must_use = "the completion queue stays in mid-resize until this is finished"]
pub struct Resize {
    group: GroupId,
    cq: Cq,
    request: CqRequest,
    /// How the last call went.
    outcome: Result<(), Error>,
}

impl Resize {
    /// The second step: has the privileged half switch the card to the new ring. Once that has
    /// succeeded, calling again does nothing.
    pub fn call(&mut self, privileged: &mut dyn Privileged) -> Result<(), Error> {
        if self.outcome.is_err() {
            let id = self.group;
            self.outcome = Caller { id, privileged }.call(Verb::ResizeCq, &mut self.request);
        }
        self.outcome
    }
}

impl<M: Mapping> Group<M> {
    /// Makes a completion queue hold at least `entries`, more or fewer than now (`ibv_resize_cq`).
    ///
    /// No completion is lost, repeated or reordered. If more than `entries` wait, this fails
    /// with [`Error::TooManyEntries`]; after any failure the queue is as it was.
    pub fn resize_cq(
        &mut self,
        privileged: &mut dyn Privileged,
        cq: Cq,
        entries: u32,
    ) -> Result<(), Error> {
        let caller = &mut self.caller(privileged);
        let record = self.cqs.get(cq.0)?;
        record.begin_resize(caller, entries, &self.card, &self.page)?;
        let outcome = record.switch(caller, self.page.bus());
        record.end_resize(caller);
        outcome
    }

    /// The first step of [`Group::resize_cq`]: makes the new ring.
    pub fn prepare_resize(
        &mut self,
        privileged: &mut dyn Privileged,
        cq: Cq,
        entries: u32,
    ) -> Result<Resize, Error> {
        let caller = &mut self.caller(privileged);
        let record = self.cqs.get(cq.0)?;
        record.begin_resize(caller, entries, &self.card, &self.page)?;
        Ok(Resize {
            group: caller.id,
            cq,
            request: record.next.request(record.number),
            outcome: Err(Error::InvalidState),
        })
    }

    /// The last step: moves to the new ring if the call succeeded, and otherwise frees it. This is
    /// refused only for another group's resize, or one whose queue is gone.
    pub fn finish_resize(
        &mut self,
        privileged: &mut dyn Privileged,
        resize: Resize,
    ) -> Result<(), Refused<Resize>> {
        let caller = &mut self.caller(privileged);
        let record = self.cqs.find(resize.cq.0);
        let Some(record) = record.filter(|_| resize.group == caller.id) else {
            return Err(Error::InvalidHandle.returning(resize));
        };
        // Otherwise the reset of a queue pair has finished it.
        if record.next.memory.key.0 == resize.request.memory {
            if resize.outcome.is_ok() {
                record.carry_over(resize.request.producer, self.page.bus());
            }
            record.end_resize(caller);
        }
        Ok(())
    }
}

impl CqRecord {
    fn begin_resize(
        &mut self,
        caller: &mut Caller<'_>,
        entries: u32,
        card: &CardLimits,
        page: &DoorbellPage<impl Mapping>,
    ) -> Result<(), Error> {
        ensure(self.next.memory.is_vacant(), Error::InUse)?;
        let waiting = self.now.entries.waiting(page.bus());
        ensure(waiting <= entries, Error::TooManyEntries)?;
        self.next.allocate(caller, entries, card, page.bus())?;
        // The card must not count consumed entries against the new size.
        self.allowance = 0;
        self.report(page);
        Ok(())
    }

    /// Moves the card to the next ring, unless it is there already, and follows it.
    fn switch(&mut self, caller: &mut Caller<'_>, bus: &impl Mapping) -> Result<(), Error> {
        let mut request = self.next.request(self.number);
        caller.call(Verb::ResizeCq, &mut request)?;
        self.carry_over(request.producer, bus);
        Ok(())
    }

    /// Copies what waits in the ring that the card has left to just before where it resumed in the
    /// next, and exchanges the two.
    fn carry_over(&mut self, producer: u32, bus: &impl Mapping) {
        let (old, new) = (&self.now.entries, &mut self.next.entries);
        let waiting = old.waiting(bus);
        let producer = match producer {
            CqRequest::CARRIES_ON => (old.index() + waiting) & (old.size() - 1),
            restarted => restarted,
        };
        new.seek(producer.wrapping_sub(waiting));
        for ahead in 0..waiting {
            new.at(ahead).replace(&old.at(ahead).words(), bus);
        }
        core::mem::swap(&mut self.now, &mut self.next);
    }

    /// Frees the ring that is not in use.
    fn end_resize(&mut self, caller: &mut Caller<'_>) {
        self.allowance = self.now.spare;
        // SAFETY: nothing reads the next ring.
        unsafe { caller.discard(&mut self.next.memory) };
    }

    /// Finishes any resize, whether or not its holder has made the call.
    pub(super) fn settle(
        &mut self,
        caller: &mut Caller<'_>,
        bus: &impl Mapping,
    ) -> Result<(), Error> {
        if !self.next.memory.is_vacant() && self.switch(caller, bus).is_err() {
            // An earlier call may have succeeded, unless the card lets go of the ring.
            // SAFETY: nothing reads the next ring.
            unsafe { caller.release(&mut self.next.memory)? };
        }
        self.end_resize(caller);
        Ok(())
    }
}
