//! Taking completions.
//!
//! The usual completion is a success for the oldest request of its queue, which has one buffer or
//! none. That case is inlined into the caller; all others share one function. On 32-bit targets,
//! where code is dearer, the compiler chooses what to inline.

use heapless::VecView;
use tavor_ib::Qpn;
use tavor_ib::verbs::{Completion, Operation, Service, Source, Status, Tag};

use super::cq::CqRecord;
use super::qp::QpRecord;
use super::ring::Ring;
use super::slot::{Kind, State};
use super::srq::SrqRecord;
use super::table::Table;
use super::{Cq, DoorbellPage, Group, Qp, Srq};
use crate::entries::{Entries, Entry};
use crate::hw::queue::{Cqe, CqeOutcome, Side, Syndrome, WqeAddress};
use crate::platform::Mapping;
use crate::{Buffer, Error};

impl<M: Mapping> Group<M> {
    /// Takes the oldest completion, if there is one (`ibv_poll_cq`).
    #[inline(always)]
    pub fn poll(&mut self, cq: Cq) -> Result<Option<Completion<Buffer>>, Error> {
        let record = self.cqs.get(cq.0)?;
        match record.entries.oldest(self.page.bus()) {
            Some((_, last)) => take_front(record, &mut self.qps, &mut self.srqs, &self.page, last),
            None => Ok(None),
        }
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
        // The list's own way to its free part would link a panic into the image.
        let (used, free) = (list.len(), list.capacity() - list.len());
        // SAFETY: the budget is the number of free places, and those counted are filled.
        unsafe {
            let mut next = list.as_mut_ptr().add(used);
            let count = self.poll_each(cq, free, |completion| {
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
            let Some((entry, last)) = cq.entries.oldest(bus) else {
                break;
            };
            let mut deliver = |completion| {
                cq.entries.pop(bus);
                each(completion);
            };
            match classify(&mut self.qps, entry, last) {
                Some(Usual::Send(qp)) => deliver(sent(qp, bus)),
                Some(Usual::Receive(qp, message)) => deliver(received(qp, message, None, bus)),
                Some(Usual::Datagram(qp, message, source)) => {
                    deliver(received(qp, message, Some(source), bus))
                }
                None => match unusual(&mut self.qps, &mut self.srqs, &mut cq.entries, bus) {
                    Some(completion) => each(completion),
                    None if count == 0 => return Err(cq.discard(&self.page)),
                    None => break,
                },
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

/// Completes what the front entry of `cq`, whose last word is given, names.
#[inline]
fn take_front(
    cq: &mut CqRecord,
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    page: &DoorbellPage<impl Mapping>,
    last: [u8; 4],
) -> Result<Option<Completion<Buffer>>, Error> {
    let (entry, bus) = (cq.entries.front(), page.bus());
    let mut consume = || {
        cq.entries.pop(bus);
        cq.report_if_due(page);
    };
    // Each arm builds its completion in place, which a shared tail would not.
    match classify(qps, entry, last) {
        Some(Usual::Send(qp)) => {
            consume();
            Ok(Some(sent(qp, bus)))
        }
        Some(Usual::Receive(qp, message)) => {
            consume();
            Ok(Some(received(qp, message, None, bus)))
        }
        Some(Usual::Datagram(qp, message, source)) => {
            consume();
            Ok(Some(received(qp, message, Some(source), bus)))
        }
        None => take_unusual(cq, qps, srqs, page),
    }
}

#[cold]
#[inline(never)]
fn take_unusual(
    cq: &mut CqRecord,
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    page: &DoorbellPage<impl Mapping>,
) -> Result<Option<Completion<Buffer>>, Error> {
    let completion = unusual(qps, srqs, &mut cq.entries, page.bus());
    let completion = completion.ok_or_else(|| cq.discard(page))?;
    cq.report_if_due(page);
    Ok(Some(completion))
}

/// An entry of the usual kind, copied out and checked.
enum Usual<'a> {
    Send(&'a mut QpRecord),
    Receive(&'a mut QpRecord, Message),
    /// With the words that name the sender.
    Datagram(&'a mut QpRecord, Message, [u32; 2]),
}

struct Message {
    length: u32,
    operation: Operation,
}

/// What `entry`, whose last word is given, says, unless it is not the usual kind.
#[cfg_attr(target_pointer_width = "64", inline(always))]
fn classify(
    qps: &mut Table<QpRecord>,
    entry: Entry,
    [opcode, flags, ..]: [u8; 4],
) -> Option<Usual<'_>> {
    let qp = qps.numbered(entry.word::<0>())?;
    let oldest = |ring: &Ring| {
        (WqeAddress::new(entry.word::<6>()) == ring.tail.address()).then_some(())?;
        (ring.tail.state() == State::Plain).then_some(ring.tail)
    };
    if flags & 0x80 != 0 {
        oldest(&qp.send).filter(|_| opcode < Cqe::RECEIVE_FAILED)?;
        return Some(Usual::Send(qp));
    }
    let room = oldest(&qp.receive)?.length.get();
    // The last packet of a send has the opcode 2 or 4, or with immediate data 3 or 5.
    let operation = if opcode.wrapping_sub(2) & 0x1d == 0 {
        Operation::Receive
    } else if opcode.wrapping_sub(3) & 0x1d == 0 {
        Operation::ReceiveImmediate(entry.word::<4>())
    } else {
        return None;
    };
    let length = entry.word::<5>();
    let message = (length <= room).then_some(Message { length, operation })?;
    Some(match qp.service {
        Service::Ud => Usual::Datagram(qp, message, [entry.word::<2>(), entry.word::<3>()]),
        Service::Rc | Service::Uc => Usual::Receive(qp, message),
    })
}

/// Ends the oldest send of `qp`.
#[cfg_attr(target_pointer_width = "64", inline(always))]
fn sent(qp: &mut QpRecord, bus: &impl Mapping) -> Completion<Buffer> {
    let (kind, length) = (qp.send.tail.note.get().kind, qp.send.tail.length.get());
    let operation = kind.operation();
    let written = if kind.is_inbound() { length } else { 0 };
    let message = Message { length, operation };
    take(qp.qpn, &mut qp.send, message, written, bus)
}

/// Ends the oldest receive of `qp`.
#[cfg_attr(target_pointer_width = "64", inline(always))]
fn received(
    qp: &mut QpRecord,
    message: Message,
    source: Option<[u32; 2]>,
    bus: &impl Mapping,
) -> Completion<Buffer> {
    let written = message.length;
    Completion {
        source: source.map_or_else(Source::default, |[qpn, path]| Cqe::source(qpn, path)),
        ..take(qp.qpn, &mut qp.receive, message, written, bus)
    }
}

/// Ends the oldest request of `ring`, into which the card has `written` that many bytes.
#[inline(always)]
fn take(
    qpn: Qpn,
    ring: &mut Ring,
    Message { length, operation }: Message,
    written: u32,
    bus: &impl Mapping,
) -> Completion<Buffer> {
    let slot = ring.tail;
    let buffer = slot.buffer.take();
    if let Some(buffer) = buffer.as_ref().filter(|_| written != 0) {
        // Anything less than the whole buffer need not start at its first byte.
        let is_whole = slot.length.get() as usize == buffer.len();
        buffer.sync_for_cpu(
            0..if is_whole {
                written as usize
            } else {
                usize::MAX
            },
            bus,
        );
    }
    slot.set_state(State::Free);
    ring.tail = slot.next.get();
    Completion {
        tag: slot.tag.get(),
        qpn,
        status: Status::Success,
        operation,
        length,
        source: Source::default(),
        buffer,
    }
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
    let entry = entries.front();
    let mut cqe = Cqe::from_words(entry.words());
    let is_datagram = qps.numbered(cqe.qpn.get())?.service == Service::Ud;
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
                completion.source = if is_datagram {
                    success.source
                } else {
                    Source::default()
                };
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
        None => entries.pop(bus),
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
