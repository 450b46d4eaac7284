//! A ring of 32-byte entries that the card fills: a completion queue or an event queue.

use core::ptr::NonNull;

use crate::hw::queue::Cqe;
use crate::platform::Mapping;

/// The bytes in an entry.
pub(crate) const STRIDE: u32 = Cqe::SIZE as u32;

/// The software's end of the ring.
#[derive(Debug)]
pub(crate) struct Entries {
    base: NonNull<u8>,
    /// The ring's bytes, less 1.
    mask: u32,
    /// The bytes consumed so far. It wraps.
    consumed: u32,
}

/// One entry. The card may change it at any moment, so it is only ever copied.
#[derive(Clone, Copy)]
pub(crate) struct Entry(NonNull<u32>);

impl Entries {
    /// What a record holds while it has no queue. Nothing may be done with it.
    pub(crate) const VACANT: Self = Self {
        base: NonNull::dangling(),
        mask: 0,
        consumed: 0,
    };

    /// Gives every entry to the card.
    ///
    /// # Safety
    ///
    /// `base` is aligned memory for `size` entries, a power of two, that the card can reach and
    /// that outlives this value and each [`Entry`] from it.
    pub(crate) unsafe fn new(base: NonNull<u8>, size: u32, bus: &impl Mapping) -> Self {
        let bytes = size * STRIDE;
        // SAFETY: the caller vouches for these bytes. Only the owner byte of each entry matters.
        unsafe {
            base.write_bytes(Cqe::CARD_OWNED, bytes as usize);
            bus.sync_for_card(base, bytes as usize);
        }
        Self {
            base,
            mask: bytes - 1,
            consumed: 0,
        }
    }

    pub(crate) fn size(&self) -> u32 {
        self.mask / STRIDE + 1
    }

    /// A count of what has been consumed, in units of [`STRIDE`].
    #[inline(always)]
    pub(crate) fn consumed(&self) -> u32 {
        self.consumed
    }

    /// The consumer index.
    pub(crate) fn index(&self) -> u32 {
        (self.consumed & self.mask) / STRIDE
    }

    /// Moves the consumer index, modulo the size.
    pub(crate) fn seek(&mut self, index: u32) {
        self.consumed = index.wrapping_mul(STRIDE);
    }

    /// The entry `ahead` of the consumer index, whoever owns it.
    #[inline(always)]
    pub(crate) fn at(&self, ahead: u32) -> Entry {
        let offset = self.consumed.wrapping_add(ahead.wrapping_mul(STRIDE)) & self.mask;
        // SAFETY: the mask keeps the offset within the ring.
        Entry(unsafe { self.base.add(offset as usize) }.cast())
    }

    /// That entry and its last word, if the card has finished writing it.
    #[inline(always)]
    pub(crate) fn filled(&self, ahead: u32, bus: &impl Mapping) -> Option<(Entry, u32)> {
        let entry = self.at(ahead);
        // SAFETY: the entry is within the ring, and every store to it was written out.
        unsafe { bus.sync_for_cpu(entry.0.cast(), Cqe::SIZE) };
        let last = entry.word::<7>();
        if last & u32::from(Cqe::CARD_OWNED) != 0 {
            return None;
        }
        bus.load_barrier();
        Some((entry, last))
    }

    /// How many entries wait. The card leaves one empty, which bounds this.
    pub(crate) fn waiting(&self, bus: &impl Mapping) -> u32 {
        let most = self.size() - 1;
        (0..most)
            .find(|&ahead| self.filled(ahead, bus).is_none())
            .unwrap_or(most)
    }

    /// Gives `front`, the entry at the consumer index, back to the card.
    #[inline(always)]
    pub(crate) fn pop(&mut self, front: Entry, bus: &impl Mapping) {
        // SAFETY: the byte is within the entry.
        unsafe {
            let owner = front.0.cast::<u8>().add(Cqe::OWNER_OFFSET);
            owner.write_volatile(Cqe::CARD_OWNED);
            bus.sync_for_card(front.0.cast(), Cqe::SIZE);
        }
        self.consumed = self.consumed.wrapping_add(STRIDE);
    }
}

// SAFETY: it is the only way to its ring from this side of the bus.
unsafe impl Send for Entries {}

impl Entry {
    #[inline(always)]
    pub(crate) fn word<const INDEX: usize>(self) -> u32 {
        const { assert!(INDEX < 8) };
        // SAFETY: the word is within the entry.
        u32::from_be(unsafe { self.0.add(INDEX).read_volatile() })
    }

    pub(crate) fn words(self) -> [u32; 8] {
        // SAFETY: an entry is eight aligned words.
        unsafe { self.0.cast::<[u32; 8]>().read_volatile() }.map(u32::from_be)
    }

    /// Replaces an entry that the card counts as unconsumed, and so will not write.
    pub(crate) fn replace(self, words: [u32; 8], bus: &impl Mapping) {
        // SAFETY: an entry is eight aligned words.
        unsafe {
            self.0.cast().write_volatile(words.map(u32::to_be));
            bus.sync_for_card(self.0.cast(), Cqe::SIZE);
        }
    }
}
