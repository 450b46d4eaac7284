//! Taking completions.
//!
//! The usual completion is a success for the oldest request of its queue, which has one buffer or
//! none. That case is inlined into the caller; all others share one function.

use heapless::VecView;
use tavor_ib::Qpn;
use tavor_ib::verbs::{Completion, Operation, Source, Status, Tag};

use super::qp::QpRecord;
use super::ring::Ring;
use super::slot::{Kind, State};
use super::srq::SrqRecord;
use super::table::Table;
use super::{Cq, Group, Qp, Srq};
use crate::entries::{Entries, Entry};
use crate::hw::queue::{Cqe, CqeOutcome, Side, Syndrome};
use crate::platform::Mapping;
use crate::{Buffer, Error};

impl<M: Mapping> Group<M> {
    /// Takes the oldest completion, if there is one (`ibv_poll_cq`).
    #[inline(always)]
    pub fn poll(&mut self, cq: Cq) -> Result<Option<Completion<Buffer>>, Error> {
        let mut taken = None;
        self.poll_each(cq, 1, |completion| taken = Some(completion))?;
        Ok(taken)
    }

    /// Fills the free part of `list` with the oldest completions, and returns the part that it
    /// filled (WinOF's `ib_poll_cq`). An empty answer is no error; a full list means that more may
    /// wait.
    #[inline(always)]
    pub fn poll4wc<'a>(
        &mut self,
        cq: Cq,
        list: &'a mut VecView<Completion<Buffer>>,
    ) -> Result<&'a mut [Completion<Buffer>], Error> {
        let (used, free) = (list.len(), list.spare_capacity_mut());
        let mut next = free.as_mut_ptr().cast::<Completion<Buffer>>();
        // SAFETY: the budget is the number of free places, and those counted are filled.
        unsafe {
            let count = self.poll_each(cq, free.len(), |completion| {
                next.write(completion);
                next = next.add(1);
            })?;
            list.set_len(used + count);
        }
        Ok(list.get_mut(used..).unwrap_or_default())
    }

    /// Passes `each` the oldest completions, at most `budget` of them, and says how many.
    ///
    /// An entry that matches no request is discarded, as [`Error::BadCompletion`], by a call that
    /// has taken nothing else. So no error ever hides a completion.
    #[inline(always)]
    pub fn poll_each(
        &mut self,
        cq: Cq,
        budget: usize,
        mut each: impl FnMut(Completion<Buffer>),
    ) -> Result<usize, Error> {
        let (cq, bus) = (self.cqs.get(cq.0)?, self.page.bus());
        let mut count = 0;
        while count < budget {
            let Some((entry, last)) = cq.entries.filled(0, bus) else {
                break;
            };
            if let Some(completion) = usual(&mut self.qps, entry, last, bus) {
                cq.entries.pop(entry, bus);
                each(completion);
            } else if let Some(completion) =
                unusual(&mut self.qps, &mut self.srqs, &mut cq.entries, bus)
            {
                each(completion);
            } else if count == 0 {
                cq.entries.pop(entry, bus);
                cq.report(&self.page);
                return Err(Error::BadCompletion);
            } else {
                break;
            }
            count += 1;
        }
        if count != 0 {
            cq.report_if_due(&self.page);
        }
        Ok(count)
    }

    /// Takes the oldest buffer of a finished request that no completion has returned: one that was
    /// unsignalled, or after the first of several. Its request holds a place in the queue till then.
    ///
    /// Receives come first, those of the queue pair's shared receive queue included.
    pub fn drain(&mut self, qp: Qp) -> Option<(Buffer, Tag)> {
        let (qp, bus) = (self.qps.get(qp.0).ok()?, self.page.bus());
        let received = qp.ring(Side::Receive, &mut self.srqs)?.drain(bus);
        received.or_else(|| qp.send.drain(bus))
    }

    /// The same, for a shared receive queue alone.
    pub fn drain_shared(&mut self, srq: Srq) -> Option<(Buffer, Tag)> {
        self.srqs.get(srq.0).ok()?.ring.drain(self.page.bus())
    }
}

/// Completes the request that `entry` names if it is the usual case, or else changes nothing.
#[inline(always)]
fn usual(
    qps: &mut Table<QpRecord>,
    entry: Entry,
    last: u32,
    bus: &impl Mapping,
) -> Option<Completion<Buffer>> {
    let qp = qps.numbered(entry.word::<0>())?;
    let qpn = Qpn::new(qp.number);
    let (word, is_send) = ((last >> 24) as u8, last >> 23 & 1 != 0);
    let ring = if is_send {
        &mut qp.send
    } else {
        &mut qp.receive
    };
    let slot = ring.tail;
    let note = slot.note.get();
    let is_oldest = entry.word::<6>() & !0x3f == slot.address.get();
    if !(is_oldest && note.state == State::Signalled && note.extras == 0) {
        return None;
    }
    let (operation, length, source) = if is_send {
        (word < Cqe::RECEIVE_FAILED).then_some(())?;
        (note.kind.operation(), slot.length.get(), Source::default())
    } else {
        let operation = match word & 0x1f {
            0x02 | 0x04 => Operation::Receive,
            0x03 | 0x05 => Operation::ReceiveImmediate(entry.word::<4>()),
            _ => return None,
        };
        let length = entry.word::<5>();
        (length <= slot.length.get()).then_some(())?;
        (
            operation,
            length,
            Cqe::source(entry.word::<2>(), entry.word::<3>()),
        )
    };
    let buffer = slot.buffer.take();
    if let Some(buffer) = buffer.as_ref().filter(|_| note.kind.is_inbound()) {
        // Anything less than the whole buffer need not start at its first byte.
        let whole = slot.length.get() as usize == buffer.len();
        buffer.sync_for_cpu(0..if whole { length as usize } else { usize::MAX }, bus);
    }
    slot.set_state(State::Free);
    ring.tail = slot.next.get();
    Some(Completion {
        tag: slot.tag.get(),
        qpn,
        status: Status::Success,
        operation,
        length,
        source,
        buffer,
    })
}

/// Completes the request that the front entry names, and consumes the entry unless it stands for
/// more. If it names none, nothing changes.
#[cold]
#[inline(never)]
fn unusual(
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    entries: &mut Entries,
    bus: &impl Mapping,
) -> Option<Completion<Buffer>> {
    let entry = entries.at(0);
    let mut cqe = Cqe::from_words(entry.words());
    let ring = ring_of(&cqe, qps, srqs)?;
    let slot = ring.posted(cqe.wqe)?;
    ring.retire_before(slot, bus)?;
    ring.sync_for_cpu(slot, bus);
    let kind = slot.note.get().kind;
    let mut completion = Completion {
        tag: slot.tag.get(),
        qpn: cqe.qpn,
        status: Status::Success,
        operation: kind.operation(),
        length: 0,
        source: Source::default(),
        buffer: slot.buffer.take(),
    };
    let mut next = None;
    match &mut cqe.outcome {
        CqeOutcome::Success(_) if kind != Kind::Receive => completion.length = slot.length.get(),
        CqeOutcome::Success(success) => match success.operation(Side::Receive) {
            // A write reports its own length, and leaves the buffer alone.
            Some(operation)
                if success.length <= slot.length.get()
                    || matches!(operation, Operation::WrittenImmediate(_)) =>
            {
                completion.operation = operation;
                completion.length = success.length;
                completion.source = success.source;
            }
            _ => completion.status = Status::Other,
        },
        CqeOutcome::Failure(failure) => {
            completion.status = failure.syndrome.status();
            failure.syndrome = Syndrome::FLUSHED;
            next = ring.flushed_after(slot, &mut failure.doorbells);
        }
    }
    ring.finish(slot, bus);
    match next {
        // One entry stands for a run of requests, so it stays and names the next.
        Some(next) => {
            cqe.wqe = next.address();
            entry.replace(cqe.to_words(), bus);
        }
        None => entries.pop(entry, bus),
    }
    Some(completion)
}

/// The queue that `cqe` is for.
pub(super) fn ring_of<'a>(
    cqe: &Cqe,
    qps: &'a mut Table<QpRecord>,
    srqs: &'a mut Table<SrqRecord>,
) -> Option<&'a mut Ring> {
    qps.numbered(cqe.qpn.get())?.ring(cqe.side, srqs)
}
