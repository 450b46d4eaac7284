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
    /// The most buffers in a request.
    pub(super) segments: u8,
    /// The most bytes in an inline request.
    pub(super) inline: u16,
}

impl Shape {
    /// A ring whose WQEs have room for `bytes`, at or after the address `after`.
    pub(super) fn new(depth: u32, bytes: usize, segments: u8, after: u32) -> Self {
        let stride = (bytes as u32).max(64).next_power_of_two();
        Self {
            depth,
            offset: after.saturating_add(stride - 1) & !(stride - 1),
            shift: stride.trailing_zeros() as u8,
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
        let bytes = self.depth.saturating_mul(1 << self.shift);
        self.offset.saturating_add(bytes)
    }

    pub(super) fn record_bytes(&self) -> usize {
        let slots = Records::<Slot>::bytes(self.depth.max(1) as usize);
        slots.saturating_add(Records::<Extra>::bytes(self.extras()))
    }

    fn extras_each(&self) -> usize {
        self.segments.saturating_sub(1).into()
    }

    fn extras(&self) -> usize {
        self.extras_each().saturating_mul(self.depth as usize)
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

    /// An empty ring. A shared one holds one request fewer than its depth.
    ///
    /// # Safety
    ///
    /// `memory` is page-aligned and reaches [`Shape::end`], `carver` has [`Shape::record_bytes`]
    /// to give, and both outlive the ring.
    pub(super) unsafe fn new(
        shape: Shape,
        shared: bool,
        memory: NonNull<u8>,
        carver: &mut Carver,
    ) -> Self {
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
        let mut ring = Self {
            shape,
            shared,
            slots,
            extras: carver.take(shape.extras(), |_| Cell::new(None)),
            ..Self::VACANT
        };
        ring.rewind();
        ring
    }

    /// Starts again from the first slot. None holds a buffer.
    fn rewind(&mut self) {
        self.head = SlotRef(self.slots);
        self.tail = self.head;
        self.undrained = None;
        for slot in self.slots() {
            slot.set_state(State::Free);
            self.last = slot.wqe;
            if self.shared {
                self.tail = slot;
            }
        }
        if self.shared {
            self.tail.set_state(State::Spare);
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

    /// Where the buffers of `slot` after its first are kept, last first.
    pub(super) fn extras(&self, slot: SlotRef) -> &[Extra] {
        let each = self.shape.extras_each();
        let first = self.index(slot.address()) as usize * each;
        self.extras.get(first..first + each).unwrap_or_default()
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
        if slot.note.get().kind.is_inbound() {
            for cell in [&slot.buffer].into_iter().chain(self.extras(slot)) {
                let buffer = cell.take();
                cell.set(buffer.inspect(|buffer| buffer.sync_for_cpu(0..usize::MAX, bus)));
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
        let state = State::Undrained;
        slot.note.update(|note| Note { state, ..note });
        slot.next_undrained.set(None);
        self.undrained = Some(match self.undrained {
            Some((oldest, newest)) => {
                newest.next_undrained.set(Some(slot));
                (oldest, slot)
            }
            None => (slot, slot),
        });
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
            self.extras(slot).get(usize::from(extras))?.take()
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

    /// Passes `reclaim` the buffers of a request that the card will not touch again.
    pub(super) fn reclaim(
        &self,
        slot: SlotRef,
        bus: &impl Mapping,
        reclaim: &mut dyn FnMut(Buffer, Tag),
    ) {
        self.sync_for_cpu(slot, bus);
        while let Some(buffer) = self.take_buffer(slot) {
            reclaim(buffer, slot.tag.get());
        }
    }

    /// Passes `reclaim` every buffer, once the card has forgotten the queue. A shared queue is
    /// good for nothing afterwards.
    pub(super) fn clear(&mut self, bus: &impl Mapping, reclaim: &mut dyn FnMut(Buffer, Tag)) {
        for slot in self.slots() {
            self.reclaim(slot, bus, reclaim);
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
