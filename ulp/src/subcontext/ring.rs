//! The shared memory of one subcontext.
//!
//! | words | written by | holds |
//! | --- | --- | --- |
//! | 0 to 15 | the owner, once | the layout |
//! | 16 to 31 | the writer | its cursor, the eager tail, the counts of drops |
//! | 32 to 47 | the reader | its cursor, the eager head, the enabled flag |
//! | then | the writer | the slots, each a header and two words of flags; then the eager buffers |

use core::fmt;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use super::Drops;

// Each side's words have a cache line to themselves.
pub(super) const TAIL: usize = 16;
pub(super) const EAGER_TAIL: usize = 17;
pub(super) const DROPS: usize = 18;
pub(super) const HEAD: usize = 32;
pub(super) const EAGER_HEAD: usize = 33;
pub(super) const ENABLED: usize = 34;
const SLOTS: usize = 48;

const MAGIC: u32 = u32::from_le_bytes(*b"TvSc");
/// Sequence numbers run from 1 to this, so zeroed memory holds no entry.
const LAST_SEQUENCE: u16 = 13;

/// A word of shared memory. It is a trait so that a model checker can supply its own.
pub trait Word {
    /// As [`AtomicU32::load`].
    fn load(&self, order: Ordering) -> u32;
    /// As [`AtomicU32::store`].
    fn store(&self, value: u32, order: Ordering);
}

impl Word for AtomicU32 {
    #[inline]
    fn load(&self, order: Ordering) -> u32 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u32, order: Ordering) {
        self.store(value, order);
    }
}

/// How a reader learns of a new entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mode {
    /// The writer's tail has moved.
    Tail,
    /// The next slot has the next sequence number, which saves fetching a second cache line.
    Sequence,
}

/// The shape of a ring. One slot and one buffer always stay unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Layout {
    /// Slots for headers: at least 2, and in sequence mode not a multiple of 13.
    pub slots: u16,
    /// The size of a header: a multiple of 8.
    pub header_bytes: u16,
    /// Eager buffers: 2 to 4096.
    pub buffers: u16,
    /// The size of one: a multiple of 4, and with a header at most 8188.
    pub buffer_bytes: u16,
    /// How the reader learns of a new entry.
    pub mode: Mode,
}

impl Layout {
    /// How many words of shared memory a ring takes.
    pub const fn words(&self) -> usize {
        self.buffer_at(self.buffers)
    }

    /// How many bytes of its own a [`Reader`](super::Reader) needs.
    pub const fn scratch_bytes(&self) -> usize {
        self.header_bytes as usize + self.buffer_bytes as usize
    }

    pub(super) const fn header_words(&self) -> usize {
        self.header_bytes as usize / 4
    }

    pub(super) const fn slot_at(&self, slot: u16) -> usize {
        SLOTS + slot as usize * (self.header_words() + 2)
    }

    pub(super) const fn buffer_at(&self, buffer: u16) -> usize {
        self.slot_at(self.slots) + buffer as usize * (self.buffer_bytes as usize / 4)
    }

    pub(super) const fn buffer_after(&self, buffer: u16) -> u16 {
        after(buffer, self.buffers)
    }

    const fn check(&self) -> Result<(), RingError> {
        let lap_looks_new =
            matches!(self.mode, Mode::Sequence) && self.slots.is_multiple_of(LAST_SEQUENCE);
        if self.slots < 2 || lap_looks_new {
            Err(RingError::Slots)
        } else if self.buffers < 2 || self.buffers > 4096 {
            Err(RingError::Buffers)
        } else if !self.header_bytes.is_multiple_of(8)
            || !self.buffer_bytes.is_multiple_of(4)
            || self.scratch_bytes() > 8188
        {
            Err(RingError::Sizes)
        } else {
            Ok(())
        }
    }

    /// What a formatted ring begins with.
    fn signature(&self) -> [u32; 4] {
        let pair = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);
        [
            MAGIC,
            pair(self.slots, self.header_bytes),
            pair(self.buffers, self.buffer_bytes),
            self.mode as u32,
        ]
    }
}

const fn after(position: u16, count: u16) -> u16 {
    let next = position.wrapping_add(1);
    if next < count { next } else { 0 }
}

/// Why a ring cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RingError {
    /// See [`Layout::slots`].
    #[error("a ring needs at least 2 slots, and in sequence mode not a multiple of 13")]
    Slots,
    /// See [`Layout::buffers`].
    #[error("a ring needs 2 to 4096 eager buffers")]
    Buffers,
    /// See [`Layout::header_bytes`] and [`Layout::buffer_bytes`].
    #[error("a header is a multiple of 8 bytes, a buffer of 4, and the two at most 8188")]
    Sizes,
    /// See [`Layout::words`] and [`Layout::scratch_bytes`].
    #[error("the memory is smaller than the layout needs")]
    TooSmall,
    /// The owner has not formatted it, or did so with another layout.
    #[error("the memory is not formatted with this layout")]
    NotFormatted,
    /// A position in it is out of range.
    #[error("the ring is corrupt")]
    Corrupt,
}

/// A place in the ring of slots, and the sequence number of the entry that belongs there next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    pub(super) slot: u16,
    pub(super) sequence: u16,
}

impl Cursor {
    pub(super) const fn next(self, layout: &Layout) -> Self {
        Self {
            slot: after(self.slot, layout.slots),
            sequence: after(self.sequence.wrapping_sub(1), LAST_SEQUENCE) + 1,
        }
    }
}

/// One side's view of a subcontext's shared memory. It has one writer and one reader at a time.
pub struct Ring<'m, W = AtomicU32> {
    words: &'m [W],
    /// A private copy, so that nothing in shared memory decides what is in range.
    pub(super) layout: Layout,
}

impl<'m, W: Word> Ring<'m, W> {
    /// Makes `words` an empty, enabled ring. The owner does this once, before anybody attaches.
    pub fn format(words: &'m [W], layout: Layout) -> Result<Self, RingError> {
        let ring = Self::view(words, layout)?;
        (0..layout.buffer_at(0)).for_each(|at| ring.store(at, 0, Relaxed));
        let start = Cursor {
            slot: 0,
            sequence: 1,
        };
        ring.store_cursor(TAIL, start);
        ring.store_cursor(HEAD, start);
        ring.store(ENABLED, 1, Relaxed);
        for (at, word) in layout.signature().into_iter().enumerate().rev() {
            ring.store(at, word, Release);
        }
        Ok(ring)
    }

    /// Views a ring that its owner has formatted, changing nothing.
    pub fn attach(words: &'m [W], layout: Layout) -> Result<Self, RingError> {
        let ring = Self::view(words, layout)?;
        let mut signature = layout.signature().into_iter().enumerate();
        let formatted = signature.all(|(at, word)| ring.load(at, Acquire) == word);
        formatted.then_some(ring).ok_or(RingError::NotFormatted)
    }

    fn view(words: &'m [W], layout: Layout) -> Result<Self, RingError> {
        layout.check()?;
        let words = words.get(..layout.words()).ok_or(RingError::TooSmall)?;
        Ok(Self { words, layout })
    }

    /// What the writer says that it has dropped.
    pub fn drops(&self) -> Drops {
        let count = |dropped| self.load(DROPS + dropped as usize, Relaxed);
        Drops::from_fn(count)
    }

    #[inline]
    pub(super) fn load(&self, at: usize, order: Ordering) -> u32 {
        let word = self.words.get(at);
        word.map_or(0, |word| u32::from_le(word.load(order)))
    }

    #[inline]
    pub(super) fn store(&self, at: usize, value: u32, order: Ordering) {
        if let Some(word) = self.words.get(at) {
            word.store(value.to_le(), order);
        }
    }

    /// The cursor at `at`, if it is a possible one.
    #[inline]
    pub(super) fn load_cursor(&self, at: usize) -> Option<Cursor> {
        let word = self.load(at, Acquire);
        let (slot, sequence) = (word as u16, (word >> 16) as u16);
        let possible = slot < self.layout.slots && (1..=LAST_SEQUENCE).contains(&sequence);
        possible.then_some(Cursor { slot, sequence })
    }

    #[inline]
    pub(super) fn store_cursor(&self, at: usize, cursor: Cursor) {
        let word = u32::from(cursor.sequence) << 16 | u32::from(cursor.slot);
        self.store(at, word, Release);
    }

    /// The eager position at `at`, if it is a possible one.
    #[inline]
    pub(super) fn load_buffer(&self, at: usize) -> Option<u16> {
        let buffer = u16::try_from(self.load(at, Acquire)).ok();
        buffer.filter(|&buffer| buffer < self.layout.buffers)
    }

    /// Fills the `count` words from `at` with `bytes` and then zeros.
    #[inline]
    pub(super) fn copy_in(&self, at: usize, count: usize, bytes: &[u8]) {
        let words = self.words.get(at..at + count).unwrap_or_default();
        let (whole, rest) = bytes.as_chunks();
        for (word, chunk) in words.iter().zip(whole) {
            word.store(u32::from_ne_bytes(*chunk), Relaxed);
        }
        let mut last = [0; 4];
        last.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
        for word in words.iter().skip(whole.len()) {
            word.store(u32::from_ne_bytes(core::mem::take(&mut last)), Relaxed);
        }
    }

    /// Fills the whole words of `into` from `at`.
    #[inline]
    pub(super) fn copy_out(&self, at: usize, into: &mut [u8]) {
        let words = self.words.get(at..).unwrap_or_default();
        for (chunk, word) in into.as_chunks_mut().0.iter_mut().zip(words) {
            *chunk = word.load(Relaxed).to_ne_bytes();
        }
    }
}

impl<W> fmt::Debug for Ring<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ring").field(&self.layout).finish()
    }
}
