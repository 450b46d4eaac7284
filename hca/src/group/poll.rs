//! Taking completions.
//!
//! The usual completion is a success for the oldest request of its queue, which has one buffer or
//! none. That case is inlined into the caller; all others share one function. On 32-bit targets,
//! where code is dearer, the usual case is a call too.

use heapless::VecView;
use tavor_ib::Qpn;
use tavor_ib::verbs::{Completion, Operation, Service, Source, Status, Tag};

use super::cq::CqRecord;
use super::qp::QpRecord;
use super::ring::Ring;
use super::slot::{Kind, SlotRef, State};
use super::srq::SrqRecord;
use super::table::Table;
use super::{Cq, DoorbellPage, Group, Qp, Srq};
use crate::entries::{Entries, Entry};
use crate::hw::queue::{Cqe, CqeOutcome, Side, WqeAddress};
use crate::platform::Mapping;
use crate::{Buffer, Error};

impl<M: Mapping> Group<M> {
    /// Takes the oldest completion, if there is one (`ibv_poll_cq`).
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    pub fn poll(&mut self, cq: Cq) -> Result<Option<Completion<Buffer>>, Error> {
        let record = self.cqs.get(cq.0)?;
        match record.now.entries.oldest(self.page.bus()) {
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
            let Some((entry, last)) = cq.now.entries.oldest(bus) else {
                break;
            };
            let mut deliver = |completion| {
                cq.now.entries.pop(bus);
                each(completion);
            };
            match inlined(&mut self.qps, entry, last) {
                Some(Usual::Send(qp)) => deliver(sent(qp, bus)),
                Some(Usual::Receive(qp, message)) => deliver(received(qp, message, None, bus)),
                Some(Usual::Datagram(qp, message, source)) => {
                    deliver(received(qp, message, Some(source), bus))
                }
                None => match other(&mut self.qps, &mut self.srqs, &mut cq.now.entries, bus) {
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

/// Whether callers take the usual completion themselves.
const INLINED: bool = cfg!(target_pointer_width = "64");

/// Completes what the front entry of `cq`, whose last word is given, names.
#[inline]
fn take_front(
    cq: &mut CqRecord,
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    page: &DoorbellPage<impl Mapping>,
    last: [u8; 4],
) -> Result<Option<Completion<Buffer>>, Error> {
    let (entry, bus) = (cq.now.entries.front(), page.bus());
    let mut consume = || {
        cq.now.entries.pop(bus);
        cq.report_if_due(page);
    };
    // Each arm builds its completion in place, which a shared tail would not.
    match inlined(qps, entry, last) {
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
        None => take_other(cq, qps, srqs, page),
    }
}

#[cfg_attr(target_pointer_width = "64", cold, inline(never))]
fn take_other(
    cq: &mut CqRecord,
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    page: &DoorbellPage<impl Mapping>,
) -> Result<Option<Completion<Buffer>>, Error> {
    let completion = other(qps, srqs, &mut cq.now.entries, page.bus());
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

/// What `entry`, whose last word is given, says, if the caller is to take it.
#[inline(always)]
fn inlined(qps: &mut Table<QpRecord>, entry: Entry, last: [u8; 4]) -> Option<Usual<'_>> {
    if INLINED {
        classify(qps, entry, last)
    } else {
        None
    }
}

/// The same, unless it is not the usual kind.
#[inline(always)]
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
#[inline(always)]
fn sent(qp: &mut QpRecord, bus: &impl Mapping) -> Completion<Buffer> {
    let (kind, length) = (qp.send.tail.note.get().kind, qp.send.tail.length.get());
    let operation = kind.operation();
    let written = if kind.is_inbound() { length } else { 0 };
    let message = Message { length, operation };
    take(qp.qpn, &mut qp.send, message, written, bus)
}

/// Ends the oldest receive of `qp`.
#[inline(always)]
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
#[cfg_attr(target_pointer_width = "64", cold)]
#[inline(never)]
fn other(
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    entries: &mut Entries,
    bus: &impl Mapping,
) -> Option<Completion<Buffer>> {
    let entry = entries.front();
    if !INLINED && let Some(usual) = classify(qps, entry, entry.word::<7>().to_be_bytes()) {
        entries.pop(bus);
        let (qp, message, source) = match usual {
            Usual::Send(qp) => return Some(sent(qp, bus)),
            Usual::Receive(qp, message) => (qp, message, [0; 2]),
            Usual::Datagram(qp, message, source) => (qp, message, source),
        };
        return Some(received(qp, message, Some(source), bus));
    }
    unusual(qps, srqs, entries, bus)
}

#[cfg_attr(not(target_pointer_width = "64"), inline(never))]
fn unusual(
    qps: &mut Table<QpRecord>,
    srqs: &mut Table<SrqRecord>,
    entries: &mut Entries,
    bus: &impl Mapping,
) -> Option<Completion<Buffer>> {
    let entry = entries.front();
    let mut words = entry.words();
    let cqe = Cqe::from_words(words);
    let qp = qps.numbered(cqe.qpn.get())?;
    let is_datagram = qp.service == Service::Ud;
    let ring = qp.ring(cqe.side, srqs)?;
    let slot = ring.posted(cqe.wqe)?;
    ring.retire_before(slot, bus)?;
    ring.sync_for_cpu(slot, bus);
    let mut completion = Completion {
        tag: slot.tag.get(),
        qpn: cqe.qpn,
        status: Status::Success,
        operation: slot.note.get().kind.operation(),
        length: 0,
        source: Source::default(),
        buffer: slot.buffer.take(),
    };
    let doorbells = report(&words, slot, is_datagram, &mut completion);
    // One entry stands for a run of requests, so it stays and names the next.
    if let Some(mut doorbells) = doorbells
        && let Some(next) = ring.flushed_after(slot, &mut doorbells)
    {
        Cqe::pass_on(&mut words, next.address(), doorbells);
        entry.replace(&words, bus);
    } else {
        entries.pop(bus);
    }
    ring.finish(slot, bus);
    Some(completion)
}

/// Puts how the entry `words` says that `slot` ended into its `completion`. For a failure, gives
/// how many doorbells the run of flushed requests crosses.
#[inline(never)]
fn report(
    words: &[u32; 8],
    slot: SlotRef,
    is_datagram: bool,
    completion: &mut Completion<Buffer>,
) -> Option<u16> {
    let room = slot.length.get();
    match Cqe::from_words(*words).outcome {
        CqeOutcome::Failure(failure) => {
            completion.status = failure.syndrome.status();
            return Some(failure.doorbells);
        }
        CqeOutcome::Success(_) if slot.note.get().kind != Kind::Receive => completion.length = room,
        CqeOutcome::Success(success) => match success.operation(Side::Receive) {
            // A write reports its own length, and leaves the buffer alone.
            Some(operation)
                if success.length <= room
                    || matches!(operation, Operation::WrittenImmediate(_)) =>
            {
                (completion.operation, completion.length) = (operation, success.length);
                if is_datagram {
                    completion.source = success.source;
                }
            }
            _ => completion.status = Status::Other,
        },
    }
    None
}

/// The queue that `cqe` is for.
pub(super) fn ring_of<'a>(
    cqe: &Cqe,
    qps: &'a mut Table<QpRecord>,
    srqs: &'a mut Table<SrqRecord>,
) -> Option<&'a mut Ring> {
    qps.numbered(cqe.qpn.get())?.ring(cqe.side, srqs)
}
