//! Packets that wait: for a neighbour, a path, a group, a connection or room in a queue.
//!
//! Each next hop's packets leave in order, and none waits behind another's. While there is no room
//! the IP stack is held back, and only if that lasts are packets dropped to make some.

use core::mem;
use core::num::NonZeroU16;

use tavor_ib::verbs::{Buffer, Control};
use tavor_ib::{Duration, Instant};

use super::Loss;
use super::buffers::SEND_PACKET;
use super::engine::Engine;
use super::filter::Heading;
use super::way::Need;
use super::wire::EtherType;
use super::wire::ip::Layout;
use super::wire::split::Progress;
use crate::Context;
use crate::ip::Ip;
use crate::mad::Span;
use crate::tools::{NEVER, Queue, Slot, Store, Table};

/// How long the IP stack is held back while nothing moves.
const PATIENCE: Span = Span::of(Duration::from_millis(200));
/// After that, how many packets may wait for one next hop until the queue has emptied.
const SHARE: usize = 3;
/// While a connection may be resending, it is held back this many times as long.
const STRIKES_TO_SHED: u8 = 5;
/// After this many, the connections that hold the buffers are closed.
const STRIKES_TO_CLOSE: u8 = 15;

/// What the IP stack wants room for. A buffer and a slot are kept back for the interface itself.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    /// A frame of any length.
    Frame,
    /// The copy of a frame whose fragments then come free.
    Gathered,
    /// The answer to a frame. It may take the last buffer, and be dropped if it has to wait: two
    /// hosts that would not read until they could write would wait for each other.
    #[cfg(any(feature = "smoltcp", feature = "embassy"))]
    Reply,
}

/// A packet on its way out. It owns its buffer until that is posted or goes back to its pool.
pub(super) struct Outgoing<B> {
    pub(super) buffer: B,
    pub(super) heading: Heading,
    pub(super) progress: Progress,
}

impl<B: Buffer> Outgoing<B> {
    /// A broadcast, until its heading is changed.
    #[inline]
    pub(super) fn new(
        buffer: B,
        kind: EtherType,
        length: usize,
        segment_size: Option<NonZeroU16>,
    ) -> Self {
        Self {
            buffer,
            heading: Heading::new(kind, length),
            progress: Progress::new(segment_size),
        }
    }

    /// The packet and its layout, if it is IP.
    pub(super) fn ip(&mut self) -> Option<(&mut [u8], Layout)> {
        let packet = self.buffer.get_mut(SEND_PACKET..)?;
        let layout = Layout::parse(self.heading.kind, packet, self.heading.length)?;
        Some((packet, layout))
    }
}

pub(super) struct Pending<'s, B> {
    pub(super) table: Table<'s, Outgoing<B>>,
    queue: Queue<0>,
    /// When the lack of room will have lasted too long.
    pub(super) deadline: Instant,
    strikes: u8,
    shedding: bool,
    /// Whether the IP stack has been told to wait, and not yet been woken.
    refused: bool,
    /// What names the fragments of the next packet that is cut.
    pub(super) identifier: u32,
}

impl<'s, B> Pending<'s, B> {
    pub(super) fn new(slots: Store<'s, Slot<Outgoing<B>>>, identifier: u32) -> Self {
        Self {
            table: Table::new(slots),
            queue: Queue::new(),
            deadline: NEVER,
            strikes: 0,
            shedding: false,
            refused: false,
            identifier,
        }
    }

    /// Whether a packet waits for `next_hop`.
    pub(super) fn holds(&self, next_hop: &Ip) -> bool {
        let mut packets = self.table.values().take(self.table.len());
        packets.any(|packet| packet.heading.next_hop == *next_hop)
    }

    /// How many packets, up to `most`, a new one for `next_hop` would wait behind.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn ahead(&self, next_hop: &Ip, most: usize) -> usize {
        if self.queue.is_empty() {
            return 0;
        }
        let packets = (self.queue.iter(&self.table)).filter_map(|key| self.table.get(key));
        let ahead = packets.filter(|packet| packet.heading.next_hop == *next_hop);
        ahead.take(most).count()
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn awaits_room(&self) -> bool {
        self.refused || !self.queue.is_empty()
    }

    /// Says that a packet has been posted.
    #[inline]
    pub(super) fn moved(&mut self) {
        (self.deadline, self.strikes) = (NEVER, 0);
    }
}

impl<D: Control> Engine<'_, D> {
    #[inline]
    fn has_room(&self) -> bool {
        self.has_room_for(Claim::Frame)
    }

    #[inline]
    fn has_room_for(&self, claim: Claim) -> bool {
        let (buffers, slots) = (self.queues.pools.send_room(), &self.pending.table);
        let may_wait = slots.len() + 1 < slots.capacity();
        match claim {
            Claim::Frame => buffers > 1 && may_wait,
            Claim::Gathered => buffers > 0 && may_wait,
            #[cfg(any(feature = "smoltcp", feature = "embassy"))]
            Claim::Reply => buffers > 0,
        }
    }

    /// Whether the IP stack may send. If not, it is woken when it may.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn may_send(&mut self, cx: &mut Context<'_, '_, D>, claim: Claim) -> bool {
        if self.has_room_for(claim) || self.reap_sends(cx) && self.has_room_for(claim) {
            return true;
        }
        self.due |= !mem::replace(&mut self.pending.refused, true);
        false
    }

    /// Queues a packet, or drops it if it may not wait. What a packet that `is_new` needs is
    /// started by the next poll.
    #[inline(never)]
    pub(super) fn hold(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        packet: Outgoing<D::Buffer>,
        need: Need,
        is_new: bool,
    ) -> Result<(), Loss> {
        let pending = &mut self.pending;
        // The last buffer must come free again, or a packet that is being cut could not go on.
        let is_last = is_new && self.queues.pools.is_last(&packet.buffer);
        self.due |= is_new && !is_last;
        let is_shed = pending.shedding
            && need != Need::Room
            && pending.ahead(&packet.heading.next_hop, SHARE) == SHARE;
        if is_last || is_shed || pending.table.is_full() {
            return self.discard(packet.buffer, Loss::Congested);
        }
        if let Some(key) = pending.table.insert_with(|_| packet) {
            pending.queue.push(&mut pending.table, key);
            if !is_new {
                self.provide(cx, key, need);
            }
        }
        Ok(())
    }

    /// Sends what can go now, in order, and starts whatever the rest waits for.
    pub(super) fn resume(&mut self, cx: &mut Context<'_, '_, D>) {
        let mut waiting = mem::take(&mut self.pending.queue);
        while let Some(key) = waiting.pop(&mut self.pending.table)
            && let Some(packet) = self.pending.table.remove(key)
        {
            // Whatever becomes of it has been counted.
            let _ = self.dispatch(cx, packet, false);
        }
    }

    /// Wakes an IP stack that waits for room, or makes room if it has waited too long.
    #[inline]
    pub(super) fn watch_congestion(&mut self, cx: &mut Context<'_, '_, D>) {
        if self.has_room() || self.wait_for_room(cx) {
            self.pending.moved();
            self.pending.shedding &= !self.pending.queue.is_empty();
            if mem::take(&mut self.pending.refused) {
                self.waker.wake();
            }
        }
    }

    /// Says whether there is room now.
    #[cold]
    fn wait_for_room(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let is_due = self.pending.deadline <= cx.now;
        if is_due {
            self.shed(cx);
        }
        if is_due || self.pending.deadline == NEVER {
            self.pending.deadline = cx.now + PATIENCE;
        }
        self.has_room()
    }

    fn shed(&mut self, cx: &mut Context<'_, '_, D>) {
        let strikes = self.pending.strikes.saturating_add(1);
        self.pending.strikes = strikes;
        if strikes < STRIKES_TO_SHED && self.connections.is_sending() {
            return;
        }
        self.pending.shedding = true;
        self.connections.mark_stuck();
        self.resume(cx);
        while !self.has_room()
            && let Some(key) = self.pending.queue.pop(&mut self.pending.table)
            && let Some(packet) = self.pending.table.remove(key)
        {
            let _ = self.discard(packet.buffer, Loss::Congested);
        }
        if strikes >= STRIKES_TO_CLOSE {
            self.close_connections(cx, true);
        }
    }
}
