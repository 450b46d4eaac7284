//! From a receive completion to an Ethernet frame.
//!
//! The completion queue is the backlog: one frame is taken ahead of the reader, and no more.

use core::fmt;
use core::ops::{Deref, DerefMut, Range};

use tavor_ib::verbs::{Buffer, Completion, Control, Source, Status};
use tavor_ib::{Duration, Gid, Instant};

use super::buffers::{CONNECTED_START, DATAGRAM_RECEIVE, DATAGRAM_START};
use super::engine::Engine;
use super::filter::Arrival;
use super::wire::{
    ETHERNET_HEADER, EthernetHeader, IPOIB_HEADER, IpoibHeader, read, view, view_mut,
};
use super::{Loss, Mac};
use crate::Context;
use crate::mad::Span;
use crate::tools::NEVER;

/// The most completions that one call looks at in search of a frame.
const BUDGET: usize = 64;
/// How long a frame may go unread before its reader is taken to be gone.
pub(super) const UNREAD_LIMIT: Span = Span::of(Duration::from_millis(500));

/// Where the two GIDs lie in a global route header.
const GRH_GIDS: usize = 8;

/// An Ethernet frame, in the buffer that it arrived in.
#[must_use = "its buffer is lost unless it goes back through `Link::release`"]
pub struct Frame<B> {
    buffer: B,
    range: Range<usize>,
}

impl<B: Buffer> Deref for Frame<B> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.buffer.get(self.range.clone()).unwrap_or_default()
    }
}

impl<B: Buffer> DerefMut for Frame<B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.buffer.get_mut(self.range.clone()).unwrap_or_default()
    }
}

impl<B> fmt::Debug for Frame<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({} bytes)", self.range.len())
    }
}

/// What is known of whoever reads frames.
pub(super) struct Reader<B> {
    /// Whether there is one. If not, the interface answers for its addresses and drops the rest.
    pub(super) attached: bool,
    pub(super) ready: Option<Frame<B>>,
    /// When the ready frame will have waited too long.
    pub(super) deadline: Instant,
    /// Whether the completion queue was empty when last polled.
    drained: bool,
    /// Whether a ring lacks buffers that the reader holds.
    starved: bool,
}

impl<B> Reader<B> {
    pub(super) fn new() -> Self {
        Self {
            attached: false,
            ready: None,
            deadline: NEVER,
            drained: true,
            starved: false,
        }
    }

    /// Whether completions or a frame wait that neither an interrupt nor a deadline will announce.
    #[inline]
    pub(super) fn has_leftovers(&self) -> bool {
        self.deadline == NEVER && (!self.drained || self.ready.is_some())
    }
}

impl<D: Control> Engine<'_, D> {
    /// Gives the reader its next frame.
    #[inline]
    pub(super) fn receive(&mut self, cx: &mut Context<'_, '_, D>) -> Option<Frame<D::Buffer>> {
        (self.reader.attached, self.reader.deadline) = (true, NEVER);
        self.reader.ready.take().or_else(|| self.next_frame(cx))
    }

    /// The same, for an adapter that must promise room for a reply along with each frame.
    #[cfg(any(feature = "smoltcp", feature = "embassy"))]
    #[inline]
    pub(super) fn receive_with_room(
        &mut self,
        cx: &mut Context<'_, '_, D>,
    ) -> Option<Frame<D::Buffer>> {
        let deadline = self.reader.deadline;
        let frame = self.receive(cx)?;
        if self.may_send(cx, super::pending::Claim::Reply) {
            return Some(frame);
        }
        (self.reader.ready, self.reader.deadline) = (Some(frame), deadline);
        None
    }

    #[inline]
    pub(super) fn release(&mut self, frame: Frame<D::Buffer>) {
        self.queues.pools.put(frame.buffer);
        self.due |= self.reader.starved;
    }

    #[inline]
    pub(super) fn poll_receives(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        if self.reader.deadline <= cx.now {
            (self.reader.attached, self.reader.deadline) = (false, NEVER);
            self.counters.lose(Loss::Unread);
            self.release_ready();
        }
        let before = self.arrivals();
        if self.reader.ready.is_none() {
            self.reader.ready = self.next_frame(cx);
        }
        if self.reader.ready.is_some() && self.reader.deadline == NEVER {
            self.reader.deadline = cx.now + UNREAD_LIMIT;
            self.waker.wake();
        }
        self.arrivals() != before
    }

    pub(super) fn release_ready(&mut self) {
        if let Some(frame) = self.reader.ready.take() {
            self.release(frame);
        }
    }

    /// A number that changes with each packet that arrives.
    #[inline]
    fn arrivals(&self) -> u32 {
        (self.counters.received_datagrams as u32)
            .wrapping_add(self.counters.received_connected as u32)
    }

    #[inline]
    fn next_frame(&mut self, cx: &mut Context<'_, '_, D>) -> Option<Frame<D::Buffer>> {
        for _ in 0..BUDGET {
            let mut polled = cx.device.poll(self.queues.receive_cq);
            let completion = self.check_poll(&mut polled);
            self.reader.drained = completion.is_none();
            let Some(completion) = completion else {
                self.refill(cx);
                self.due |= self.connections.finish_draining();
                return None;
            };
            if let Some(frame) = self.take_in(cx, completion) {
                return Some(frame);
            }
        }
        self.due = true;
        None
    }

    /// Reposts everything that has been read since the last time, in one batch for each ring.
    #[inline]
    pub(super) fn refill(&mut self, cx: &mut Context<'_, '_, D>) {
        if !self.queues.datagrams.is_full() {
            let refilled = self.queues.refill_datagrams(cx.device);
            self.check_refill(refilled);
        }
        self.reader.starved = !(self.refill_connections(cx) && self.queues.datagrams.is_full());
    }

    #[inline]
    fn take_in(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        completion: &mut Completion<D::Buffer>,
    ) -> Option<Frame<D::Buffer>> {
        let (is_datagram, status) = (completion.tag == DATAGRAM_RECEIVE, completion.status);
        let (mtu, is_low) = match is_datagram {
            true => (self.carrier.datagram_mtu, self.queues.datagrams.consume()),
            false => self.connection_received(cx, completion.qpn, status),
        };
        if is_low {
            self.refill(cx);
        }
        let mut buffer = completion.buffer.take()?;
        if status == Status::Success {
            let source = is_datagram.then_some(&completion.source);
            match self.translate(cx, &mut buffer, completion.length as usize, source, mtu) {
                Ok(Some(range)) => return Some(Frame { buffer, range }),
                Ok(None) => {}
                Err(loss) => drop(self.counters.lose(loss)),
            }
        } else {
            if status != Status::Flushed {
                self.counters.lose(Loss::ReceiveFailed);
            }
            if is_datagram {
                self.restart_soon();
            }
        }
        self.queues.pools.put(buffer);
        None
    }

    /// Turns what arrived into a frame where it lies. Only a datagram has a `source`.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn translate(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        buffer: &mut [u8],
        length: usize,
        source: Option<&Source>,
        mtu: usize,
    ) -> Result<Option<Range<usize>>, Loss> {
        let counters = &mut self.counters;
        let (count, start, end) = match source {
            Some(_) => (&mut counters.received_datagrams, DATAGRAM_START, length),
            None => (
                &mut counters.received_connected,
                CONNECTED_START,
                CONNECTED_START.saturating_add(length),
            ),
        };
        *count = count.wrapping_add(1);
        let split = buffer.get_mut(..end);
        let split = split.and_then(|bytes| bytes.split_at_mut_checked(start + IPOIB_HEADER));
        let (front, packet) = split.ok_or(Loss::MalformedPacket)?;
        let kind = read::<IpoibHeader>(front, start)
            .ok_or(Loss::MalformedPacket)?
            .kind;

        let mut destination = &self.mac;
        if let Some(source) = source.filter(|source| source.global)
            && let Some([from, to]) = view::<[Gid; 2]>(front, GRH_GIDS)
            && to.is_multicast()
        {
            if *from == self.carrier.binding.gid && source.qpn == self.queues.qpn {
                return Err(Loss::Echo);
            }
            destination = &Mac::BROADCAST;
        }
        let start = start + IPOIB_HEADER - ETHERNET_HEADER;
        let header: &mut EthernetHeader = view_mut(front, start).ok_or(Loss::MalformedPacket)?;
        (header.destination, header.kind) = (*destination, kind);
        header.source = Mac::of_stranger(source);
        let lid = source.map(|source| source.lid);
        let length = self.inbound(cx, &Arrival { lid, mtu }, header, packet)?;
        Ok(length.map(|length| start..start + ETHERNET_HEADER + length))
    }
}
