//! Resizing a completion queue while it is in use.
//!
//! The card switches rings at an instant and copies nothing. Software then moves what is left in
//! the old ring to the places just before the card's new producer index.

use super::cq::Storage;
use super::{Cq, Group};
use crate::boundary::{CqRequest, GroupId, Privileged, Verb};
use crate::entries::Entries;
use crate::error::{Error, Refused, ensure};
use crate::platform::Mapping;

/// A resize between [`Group::prepare_resize`] and [`Group::finish_resize`].
///
/// It does not borrow the group, which can post and poll meanwhile. Completions that come after
/// the call are seen after the finish, and until then the queue's queue pairs cannot be reset.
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
            self.outcome = self
                .group
                .call(privileged, Verb::ResizeCq, &mut self.request);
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
        let mut resize = self.prepare_resize(privileged, cq, entries)?;
        let called = resize.call(privileged);
        let finished = self.finish_resize(privileged, resize);
        called.and(finished.map_err(|refused| refused.error))
    }

    /// The first step of [`Group::resize_cq`]: makes the new ring.
    pub fn prepare_resize(
        &mut self,
        privileged: &mut dyn Privileged,
        cq: Cq,
        entries: u32,
    ) -> Result<Resize, Error> {
        let number = self.cqs.number(cq.0)?;
        let record = self.cqs.get(cq.0)?;
        ensure(record.next.is_none(), Error::InUse)?;
        let waiting = record.entries.waiting(self.page.bus());
        ensure(waiting <= entries, Error::TooManyEntries)?;
        let (storage, request) =
            Storage::prepare(privileged, &self.charter, self.page.bus(), number, entries)?;
        record.next = Some(storage);
        // The card must not count consumed entries against the new size.
        record.allowance = 0;
        record.report(&self.page);
        Ok(Resize {
            group: self.id(),
            cq,
            request,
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
        let id = self.id();
        let record = self
            .cqs
            .get(resize.cq.0)
            .ok()
            .filter(|_| resize.group == id);
        let Some((mut next, record)) = record.and_then(|it| Some((it.next.take()?, it))) else {
            return Err(Error::InvalidHandle.returning(resize));
        };
        let unused = if resize.outcome.is_ok() {
            let (old, bus) = (record.memory, self.page.bus());
            carry_over(
                &record.entries,
                &mut next.entries,
                resize.request.producer,
                bus,
            );
            record.adopt(next);
            old
        } else {
            record.allowance = record.spare;
            next.memory
        };
        // SAFETY: the record no longer refers to it.
        unsafe { id.discard(privileged, unused) };
        Ok(())
    }
}

/// Copies what waits in `old`, which the card has left, to just before where it resumed in `new`.
fn carry_over(old: &Entries, new: &mut Entries, producer: u32, bus: &impl Mapping) {
    let waiting = old.waiting(bus);
    let producer = match producer {
        CqRequest::CARRIES_ON => (old.index() + waiting) & (old.size() - 1),
        restarted => restarted,
    };
    new.seek(producer.wrapping_sub(waiting));
    for ahead in 0..waiting {
        new.at(ahead).replace(old.at(ahead).words(), bus);
    }
}
