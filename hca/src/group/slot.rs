//! The driver's own record of one work request, and the WQE that goes with it.

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

use tavor_ib::verbs::{Operation, Tag};
use zerocopy::big_endian::U32;

use crate::Buffer;
use crate::hw::queue::WqeAddress;
use crate::platform::Mapping;

/// All that is known of a request. Nothing is ever read back from its WQE.
pub(super) struct Slot {
    pub(super) tag: Cell<Tag>,
    /// Its first buffer. The ring keeps the others.
    pub(super) buffer: Cell<Option<Buffer>>,
    /// The slot that is posted after this one.
    pub(super) next: Cell<SlotRef>,
    /// While it is [`State::Undrained`], the next that is.
    pub(super) next_undrained: Cell<Option<SlotRef>>,
    pub(super) wqe: Wqe,
    /// The card's name for `wqe`.
    pub(super) address: U32,
    /// The bytes that it sends, or has room for.
    pub(super) length: Cell<u32>,
    pub(super) note: Cell<Note>,
}

/// The small facts about a request, which one store records.
#[derive(Clone, Copy)]
#[repr(C, align(4))]
pub(super) struct Note {
    pub(super) state: State,
    /// How many buffers it still has after the first.
    pub(super) extras: u8,
    pub(super) kind: Kind,
    /// Whether it was posted with a doorbell of its own.
    pub(super) doorbell: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    Free,
    /// The card has it and will report it, and it has one buffer or none: the usual case.
    Plain,
    /// The same, with more buffers.
    Signalled,
    /// The card has it, and will report it only if it fails.
    Unsignalled,
    /// It is over, but holds buffers that no completion has returned.
    Undrained,
    /// Never to be posted as it stands: the end of a shared queue's free list, or of no queue.
    Spare,
}

/// In the order of [`Operation`], which makes converting free.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    Bind,
    Receive,
}

impl Kind {
    #[inline(always)]
    pub(super) fn operation(self) -> Operation {
        match self {
            Self::Send => Operation::Send,
            Self::Write => Operation::Write,
            Self::Read => Operation::Read,
            Self::CompareSwap => Operation::CompareSwap,
            Self::FetchAdd => Operation::FetchAdd,
            Self::Bind => Operation::Bind,
            Self::Receive => Operation::Receive,
        }
    }

    /// Whether the card writes the request's buffers.
    #[inline(always)]
    pub(super) fn is_inbound(self) -> bool {
        !matches!(self, Self::Send | Self::Write | Self::Bind)
    }
}

impl Note {
    #[inline(always)]
    pub(super) fn posted(kind: Kind, signal: bool, extras: u8, doorbell: bool) -> Self {
        let state = match (signal, extras) {
            (true, 0) => State::Plain,
            (true, _) => State::Signalled,
            (false, _) => State::Unsignalled,
        };
        Self {
            state,
            extras,
            kind,
            doorbell,
        }
    }

    pub(super) const fn idle(state: State) -> Self {
        Self {
            state,
            extras: 0,
            kind: Kind::Send,
            doorbell: false,
        }
    }
}

impl Slot {
    #[inline(always)]
    pub(super) fn state(&self) -> State {
        // SAFETY: nothing is writing the note. Reading one byte of it saves an instruction or two.
        unsafe { (*self.note.as_ptr()).state }
    }

    #[inline(always)]
    pub(super) fn set_state(&self, state: State) {
        self.note.set(Note::idle(state));
    }

    pub(super) fn keep_undrained(&self) {
        let state = State::Undrained;
        self.note.update(|note| Note { state, ..note });
    }

    pub(super) fn is_posted(&self) -> bool {
        matches!(
            self.state(),
            State::Plain | State::Signalled | State::Unsignalled
        )
    }

    #[inline(always)]
    pub(super) fn address(&self) -> WqeAddress {
        let address = self.address.get();
        // SAFETY: a ring's offset and stride are multiples of 64.
        unsafe { core::hint::assert_unchecked(address.is_multiple_of(64)) };
        WqeAddress::new(address)
    }
}

/// A slot of a live ring. None outlasts the borrow of the group that it came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SlotRef(pub(super) NonNull<Slot>);

impl Deref for SlotRef {
    type Target = Slot;

    #[inline(always)]
    fn deref(&self) -> &Slot {
        // SAFETY: a live ring's slots are initialised, and are only ever shared.
        unsafe { self.0.as_ref() }
    }
}

/// The memory of one WQE: at least 64 bytes, aligned to 64. The card reads it and never writes it.
#[derive(Clone, Copy)]
pub(super) struct Wqe(pub(super) NonNull<u8>);

/// Layouts have no alignment of their own, and some CPUs would store them a byte at a time.
#[repr(C, align(4))]
struct Aligned<T>(T);

impl Wqe {
    /// Stores part of a WQE that the card does not own.
    ///
    /// # Safety
    ///
    /// `offset` is a multiple of 4, and the value ends within the ring's stride.
    #[inline(always)]
    pub(super) unsafe fn put<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.add(offset).cast().write(Aligned(value)) };
    }

    /// The same, from a value in memory, for which [`Self::put`] would link in `memmove`.
    ///
    /// # Safety
    ///
    /// As for [`Self::put`].
    #[inline(always)]
    pub(super) unsafe fn copy<T: Copy>(self, offset: usize, value: &T) {
        // SAFETY: nothing refers to a WQE, and the caller vouches for the rest.
        unsafe {
            self.0
                .add(offset)
                .cast::<T>()
                .copy_from_nonoverlapping(value.into(), 1);
        }
    }

    /// Lets the card see the first `length` bytes.
    ///
    /// # Safety
    ///
    /// They are within the ring's stride.
    #[inline(always)]
    pub(super) unsafe fn publish(self, length: usize, bus: &impl Mapping) {
        // SAFETY: passed on to the caller.
        unsafe { bus.sync_for_card(self.0, length) };
    }

    /// Stores the first word of the link, which says where the next WQE is.
    #[inline(always)]
    pub(super) fn aim_link(self, word: U32, bus: &impl Mapping) {
        self.store_link(0, word, bus);
    }

    /// Stores the second, after everything else: the card may follow the link at once.
    #[inline(always)]
    pub(super) fn open_link(self, word: U32, bus: &impl Mapping) {
        bus.store_barrier();
        self.store_link(4, word, bus);
    }

    #[inline(always)]
    fn store_link(self, offset: usize, word: U32, bus: &impl Mapping) {
        // SAFETY: both words are within any WQE.
        unsafe {
            let at = self.0.add(offset);
            at.cast()
                .write_volatile(u32::from_ne_bytes(word.to_bytes()));
            bus.sync_for_card(at, 4);
        }
    }
}
