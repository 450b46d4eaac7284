//! A ring of 32-byte entries that the card fills: a completion queue or an event queue.

use core::ptr::NonNull;

use crate::hw::queue::Cqe;
use crate::platform::Mapping;

/// The software's end of the ring.
#[derive(Debug)]
pub(crate) struct Entries {
    base: NonNull<u8>,
    end: NonNull<u8>,
    /// The entry at the consumer index.
    front: Entry,
    /// How many have been consumed since the card was last told.
    pub(crate) unreported: u32,
}

/// One entry. The card may change it at any moment, so it is only ever copied.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry(NonNull<u32>);

impl Entries {
    /// What a record holds while it has no queue. Nothing may be done with it.
    pub(crate) const VACANT: Self = Self {
        base: NonNull::dangling(),
        end: NonNull::dangling(),
        front: Entry(NonNull::dangling()),
        unreported: 0,
    };

    /// Gives every entry to the card.
    ///
    /// # Safety
    ///
    /// `base` is aligned memory for `size` entries, a power of two, that the card can reach and
    /// that outlives this value and each [`Entry`] from it.
    pub(crate) unsafe fn new(base: NonNull<u8>, size: u32, bus: &impl Mapping) -> Self {
        let bytes = size as usize * Cqe::SIZE;
        // SAFETY: the caller vouches for these bytes. Only the owner byte of each entry matters.
        let end = unsafe {
            base.write_bytes(Cqe::CARD_OWNED, bytes);
            bus.sync_for_card(base, bytes);
            base.add(bytes)
        };
        Self {
            base,
            end,
            front: Entry(base.cast()),
            unreported: 0,
        }
    }

    fn index_of(&self, place: NonNull<u8>) -> u32 {
        ((place.addr().get() - self.base.addr().get()) / Cqe::SIZE) as u32
    }

    /// Where the ring is, which tells it from any other.
    pub(crate) fn identity(&self) -> usize {
        self.base.addr().get()
    }

    pub(crate) fn size(&self) -> u32 {
        self.index_of(self.end)
    }

    /// The consumer index.
    pub(crate) fn index(&self) -> u32 {
        self.index_of(self.front.0.cast())
    }

    /// Moves the consumer index, modulo the size.
    pub(crate) fn seek(&mut self, index: u32) {
        self.front = self.at(index.wrapping_sub(self.index()));
    }

    /// The entry `ahead` of the consumer index, whoever owns it.
    pub(crate) fn at(&self, ahead: u32) -> Entry {
        let index = self.index().wrapping_add(ahead) & (self.size() - 1);
        // SAFETY: the mask keeps the index within the ring.
        Entry(unsafe { self.base.add(index as usize * Cqe::SIZE) }.cast())
    }

    /// The entry at the consumer index, whoever owns it.
    #[inline(always)]
    pub(crate) fn front(&self) -> Entry {
        self.front
    }

    /// The oldest entry and its last word, if the card has written one.
    #[inline(always)]
    pub(crate) fn oldest(&self, bus: &impl Mapping) -> Option<(Entry, [u8; 4])> {
        self.front.filled(bus).map(|last| (self.front, last))
    }

    /// How many entries wait. The card leaves one empty, which bounds this.
    pub(crate) fn waiting(&self, bus: &impl Mapping) -> u32 {
        let mut ahead = 0;
        while ahead + 1 < self.size() && self.at(ahead).filled(bus).is_some() {
            ahead += 1;
        }
        ahead
    }

    /// Gives the entry at the consumer index back to the card.
    #[inline]
    pub(crate) fn pop(&mut self, bus: &impl Mapping) {
        let front = self.front.0.cast::<u8>();
        // SAFETY: the entry is within the ring.
        let next = unsafe {
            front.add(Cqe::OWNER_OFFSET).write_volatile(Cqe::CARD_OWNED);
            bus.sync_for_card(front, Cqe::SIZE);
            front.add(Cqe::SIZE)
        };
        self.front = Entry(next.cast());
        self.unreported = self.unreported.wrapping_add(1);
        if next == self.end {
            core::hint::cold_path();
            self.front = Entry(self.base.cast());
        }
    }
}

// SAFETY: it is the only way to its ring from this side of the bus.
unsafe impl Send for Entries {}

impl Entry {
    /// Its last word, if the card has finished writing it.
    #[inline(always)]
    pub(crate) fn filled(self, bus: &impl Mapping) -> Option<[u8; 4]> {
        // SAFETY: the entry is within its ring, and every store to it was written out.
        unsafe { bus.sync_for_cpu(self.0.cast(), Cqe::SIZE) };
        let last = self.word::<7>().to_be_bytes();
        if last[3] & Cqe::CARD_OWNED != 0 {
            return None;
        }
        bus.load_barrier();
        Some(last)
    }

    #[inline(always)]
    pub(crate) fn word<const INDEX: usize>(self) -> u32 {
        const { assert!(INDEX < 8) };
        // SAFETY: the word is within the entry.
        u32::from_be(unsafe { self.0.add(INDEX).read_volatile() })
    }

    #[inline(never)]
    pub(crate) fn words(self) -> [u32; 8] {
        // SAFETY: an entry is eight aligned words.
        core::array::from_fn(|index| u32::from_be(unsafe { self.0.add(index).read_volatile() }))
    }

    /// Replaces an entry that the card counts as unconsumed, and so will not write.
    pub(crate) fn replace(self, words: &[u32; 8], bus: &impl Mapping) {
        // SAFETY: an entry is eight aligned words.
        unsafe {
            for (index, word) in words.iter().enumerate() {
                self.0.add(index).write_volatile(word.to_be());
            }
            bus.sync_for_card(self.0.cast(), Cqe::SIZE);
        }
    }
}
