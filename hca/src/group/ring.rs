//! One work queue: a send queue, a receive queue or a shared receive queue.
//!
//! Slots are linked in the order of posting, so neither posting nor completing computes an index.
//! A queue is full when the slot at its head is not free.

use core::cell::Cell;
use core::ptr::NonNull;

use tavor_ib::verbs::Tag;

use super::slot::{Note, Slot, SlotRef, State, Wqe};
use crate::Buffer;
use crate::hw::queue::{Link, WqeAddress};
use crate::platform::Mapping;
use crate::records::{Carver, Records};

type Extra = Cell<Option<Buffer>>;

/// The size and place of a ring.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) depth: u32,
    /// The address of its first WQE.
    pub(super) offset: u32,
    /// The logarithm of the bytes from one WQE to the next.
    pub(super) shift: u8,
    /// The most buffers in a request, at least 1.
    pub(super) segments: u8,
    /// The most bytes in an inline request.
    pub(super) inline: u16,
}

impl Shape {
    /// A ring whose WQEs have room for `bytes`, at or after the address `after`. Sizes far beyond
    /// any card's are cut down, so that nothing overflows.
    #[inline(never)]
    pub(super) fn new(depth: u32, bytes: usize, segments: u8, after: u32) -> Self {
        let shift = (bytes.clamp(64, 1 << 12) - 1).bit_width();
        let mask = (1 << shift) - 1;
        Self {
            depth: depth.min(1 << 17),
            offset: (after + mask) & !mask,
            shift: shift as u8,
            segments,
            inline: 0,
        }
    }

    #[inline(always)]
    pub(super) fn stride(&self) -> usize {
        1 << self.shift
    }

    /// The address after its last WQE.
    pub(super) fn end(&self) -> u32 {
        self.offset + (self.depth << self.shift)
    }

    #[inline(never)]
    pub(super) fn record_bytes(&self) -> usize {
        Records::<Slot>::bytes(self.depth.max(1) as usize) + Records::<Extra>::bytes(self.extras())
    }

    fn extras_each(&self) -> usize {
        usize::from(self.segments) - 1
    }

    fn extras(&self) -> usize {
        self.extras_each() * self.depth as usize
    }
}

pub(super) struct Ring {
    /// The next slot to post.
    pub(super) head: SlotRef,
    /// The WQE posted last, which will link to it.
    pub(super) last: Wqe,
    /// The oldest request; on a shared queue, the spare slot that ends the free list.
    pub(super) tail: SlotRef,
    pub(super) shape: Shape,
    /// Whether requests end in any order.
    shared: bool,
    slots: NonNull<Slot>,
    extras: Records<Extra>,
    /// The oldest and newest of the slots that wait to be drained.
    undrained: Option<(SlotRef, SlotRef)>,
}

// SAFETY: it is the only way to its slots, and to its WQEs from this side of the bus.
unsafe impl Send for Ring {}

impl Ring {
    /// What a record holds while it has no queue. Nothing may be done with it.
    pub(super) const VACANT: Self = Self {
        head: SlotRef(NonNull::dangling()),
        last: Wqe(NonNull::dangling()),
        tail: SlotRef(NonNull::dangling()),
        shape: Shape {
            depth: 0,
            offset: 0,
            shift: 0,
            segments: 0,
            inline: 0,
        },
        shared: false,
        slots: NonNull::dangling(),
        extras: Records::EMPTY,
        undrained: None,
    };

    /// Makes this an empty ring of its shape. A shared one holds one request fewer than its depth.
    ///
    /// # Safety
    ///
    /// `memory` is page-aligned and reaches [`Shape::end`], `carver` has [`Shape::record_bytes`]
    /// to give, and both outlive the ring.
    pub(super) unsafe fn furnish(
        &mut self,
        shared: bool,
        memory: NonNull<u8>,
        carver: &mut Carver,
    ) {
        let shape = &self.shape;
        let slots = carver.next::<Slot>();
        let count = shape.depth.max(1) as usize;
        carver.take(count, |index| {
            let address = shape.offset + ((index as u32) << shape.shift);
            let next = if index + 1 == count { 0 } else { index + 1 };
            // SAFETY: the next slot is within the table, and the WQE within the memory.
            let (next, wqe) = unsafe { (slots.add(next), memory.add(address as usize)) };
            Slot {
                tag: Cell::default(),
                buffer: Cell::new(None),
                next: Cell::new(SlotRef(next)),
                next_undrained: Cell::new(None),
                wqe: Wqe(wqe),
                address: address.into(),
                length: Cell::new(0),
                note: Cell::new(Note::idle(State::Spare)),
            }
        });
        self.extras = carver.take(shape.extras(), |_| Cell::new(None));
        (self.shared, self.slots) = (shared, slots);
        self.rewind();
    }

    /// Starts again from the first slot. None holds a buffer.
    fn rewind(&mut self) {
        let mut last = SlotRef(self.slots);
        (self.head, self.tail, self.undrained) = (last, last, None);
        for slot in self.slots() {
            slot.set_state(State::Free);
            last = slot;
        }
        self.last = last.wqe;
        if self.shared {
            last.set_state(State::Spare);
            self.tail = last;
        }
    }

    fn slot(&self, index: u32) -> Option<SlotRef> {
        // SAFETY: the table has `depth` slots.
        (index < self.shape.depth).then(|| SlotRef(unsafe { self.slots.add(index as usize) }))
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = SlotRef> + use<> {
        let slots = self.slots;
        // SAFETY: the table has `depth` slots.
        (0..self.shape.depth as usize).map(move |index| SlotRef(unsafe { slots.add(index) }))
    }

    fn index(&self, address: WqeAddress) -> u32 {
        address.get().wrapping_sub(self.shape.offset) >> self.shape.shift
    }

    /// The request that the card calls `address`, if it has one by that name.
    pub(super) fn posted(&self, address: WqeAddress) -> Option<SlotRef> {
        let slot = self.slot(self.index(address))?;
        (slot.address() == address && slot.is_posted()).then_some(slot)
    }

    /// Where `slot` keeps a buffer after its first. They are numbered from the last.
    #[inline(always)]
    pub(super) fn extra(&self, slot: SlotRef, number: usize) -> Option<&Extra> {
        let first = self.index(slot.address()) as usize * self.shape.extras_each();
        self.extras.get(first + number)
    }

    /// Ends the unsignalled requests before `slot`, which the card has passed. If any before it is
    /// signalled, the card is lying and nothing changes.
    pub(super) fn retire_before(&mut self, slot: SlotRef, bus: &impl Mapping) -> Option<()> {
        if self.shared {
            return Some(());
        }
        let mut earlier = self.tail;
        while earlier != slot {
            (earlier.state() == State::Unsignalled).then_some(())?;
            earlier = earlier.next.get();
        }
        while self.tail != slot {
            self.sync_for_cpu(self.tail, bus);
            self.finish(self.tail, bus);
        }
        Some(())
    }

    /// The request after `slot`, if a failure that may cross `doorbells` more doorbells covers it.
    pub(super) fn flushed_after(&self, slot: SlotRef, doorbells: &mut u16) -> Option<SlotRef> {
        let next = slot.next.get();
        if self.shared || next == self.tail || !next.is_posted() {
            return None;
        }
        *doorbells = doorbells.checked_sub(next.note.get().doorbell.into())?;
        Some(next)
    }

    /// Readies the buffers of `slot` for the CPU, if the card may have written them.
    pub(super) fn sync_for_cpu(&self, slot: SlotRef, bus: &impl Mapping) {
        let sync = |cell: &Extra| {
            let buffer = cell.take();
            cell.set(buffer.inspect(|buffer| buffer.sync_for_cpu(0..usize::MAX, bus)));
        };
        let Note { kind, extras, .. } = slot.note.get();
        if kind.is_inbound() {
            sync(&slot.buffer);
            for number in 0..extras.into() {
                if let Some(cell) = self.extra(slot, number) {
                    sync(cell);
                }
            }
        }
    }

    /// Ends a request, which on a queue that is not shared is the oldest.
    pub(super) fn finish(&mut self, slot: SlotRef, bus: &impl Mapping) {
        if !self.shared {
            self.tail = slot.next.get();
        }
        if !Self::holds_buffers(slot) {
            return self.free(slot, bus);
        }
        slot.keep_undrained();
        slot.next_undrained.set(None);
        self.undrained = Some(match self.undrained {
            Some((oldest, newest)) => {
                newest.next_undrained.set(Some(slot));
                (oldest, slot)
            }
            None => (slot, slot),
        });
    }

    /// Ends the request at `address` of a shared queue, if there is one, whose completion nobody
    /// will see. It is the next to be drained.
    pub(super) fn abandon(&mut self, address: WqeAddress, bus: &impl Mapping) {
        if let Some(slot) = self.posted(address) {
            self.sync_for_cpu(slot, bus);
            slot.keep_undrained();
            slot.next_undrained.set(self.next_to_drain());
            self.undrained = Some((slot, self.undrained.map_or(slot, |(_, newest)| newest)));
        }
    }

    pub(super) fn next_to_drain(&self) -> Option<SlotRef> {
        self.undrained.map(|(oldest, _)| oldest)
    }

    fn holds_buffers(slot: SlotRef) -> bool {
        let buffer = slot.buffer.take();
        let holds = buffer.is_some() || slot.note.get().extras != 0;
        slot.buffer.set(buffer);
        holds
    }

    fn free(&mut self, slot: SlotRef, bus: &impl Mapping) {
        if !self.shared {
            return slot.set_state(State::Free);
        }
        // The card needs a valid link in every posted WQE, so the list always ends in a spare.
        slot.set_state(State::Spare);
        let [target, _] = receive_link(slot).encode();
        self.tail.wqe.aim_link(target, bus);
        self.tail.next.set(slot);
        self.tail.set_state(State::Free);
        self.tail = slot;
    }

    /// Takes the next buffer of `slot`, in the order that they were posted.
    fn take_buffer(&self, slot: SlotRef) -> Option<Buffer> {
        slot.buffer.take().or_else(|| {
            let extras = slot.note.get().extras.checked_sub(1)?;
            slot.note.update(|note| Note { extras, ..note });
            self.extra(slot, extras.into())?.take()
        })
    }

    /// Takes the oldest buffer that no completion has returned.
    pub(super) fn drain(&mut self, bus: &impl Mapping) -> Option<(Buffer, Tag)> {
        let (oldest, newest) = self.undrained?;
        let buffer = self.take_buffer(oldest);
        if !Self::holds_buffers(oldest) {
            self.undrained = oldest.next_undrained.get().map(|next| (next, newest));
            self.free(oldest, bus);
        }
        Some((buffer?, oldest.tag.get()))
    }

    /// Passes `reclaim` every buffer, once the card has forgotten the queue. A shared queue is
    /// good for nothing afterwards.
    pub(super) fn clear(&mut self, bus: &impl Mapping, reclaim: &mut dyn FnMut(Buffer, Tag)) {
        for slot in self.slots() {
            self.sync_for_cpu(slot, bus);
            while let Some(buffer) = self.take_buffer(slot) {
                reclaim(buffer, slot.tag.get());
            }
        }
        self.rewind();
    }
}

/// The link to a receive WQE, before it is posted.
#[inline(always)]
pub(super) fn receive_link(to: SlotRef) -> Link {
    Link {
        address: to.address(),
        opcode: Link::RECEIVE,
        ..Link::default()
    }
}
