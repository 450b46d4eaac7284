//! What a table keeps about each slot, whatever the slot holds.
//!
//! Code that needs only this takes `dyn Cells`. Built for size, it then exists once for all tables;
//! built for speed, what is inlined is specialised for each.

use core::num::NonZeroU16;

use tavor_ib::Instant;

use super::NEVER;
use super::index::{Chain, INDEXES};
use super::queue::{LANES, Link};

/// A slot's position, counted from 1 so that unused storage is all zeros.
pub(super) type At = NonZeroU16;

/// Names a value in a [`Table`](super::Table) until that value is removed, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Key {
    pub(super) at: At,
    pub(super) generation: u32,
}

impl Key {
    /// The key in 48 bits, which leaves the top 16 of a tag or token free.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.at.get() as u64) << 32 | self.generation as u64
    }

    /// The key in the low 48 bits of `bits`.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        let (at, generation) = (At::new((bits >> 32) as u16)?, bits as u32);
        Some(Self { at, generation })
    }

    /// The slot's position, from 0.
    #[inline]
    pub const fn position(self) -> usize {
        self.at.get() as usize - 1
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    /// Counts insertions and removals, so it is odd while the slot is occupied.
    pub(super) generation: u32,
    pub(super) next_free: Option<At>,
    pub(super) deadline: Instant,
    /// Where this slot stands in the heap of deadlines.
    pub(super) rank: Option<At>,
    /// The slot whose rank is this slot's position: the heap itself.
    pub(super) ranked: Option<At>,
    pub(super) links: [Link; LANES],
    pub(super) chains: [Chain; INDEXES],
}

impl Cell {
    pub(super) const EMPTY: Self = Self {
        generation: 0,
        next_free: None,
        deadline: Instant::ZERO,
        rank: None,
        ranked: None,
        links: [Link::NONE; LANES],
        chains: [Chain::NONE; INDEXES],
    };

    /// Makes this, the cell after `cleared` others, free and the one before the next.
    #[inline(never)]
    pub(super) fn clear(&mut self, cleared: &mut u16, capacity: u16) {
        *cleared = cleared.saturating_add(1);
        *self = Self::EMPTY;
        if *cleared < capacity {
            self.next_free = At::new(*cleared + 1);
        }
    }

    #[inline]
    const fn is_occupied(&self) -> bool {
        self.generation & 1 == 1
    }
}

/// What a table keeps about its slots as a whole.
pub(super) struct Totals {
    /// The earliest deadline, or [`NEVER`].
    pub(super) next_deadline: Instant,
    pub(super) capacity: u16,
    pub(super) len: u16,
    /// How many values have a deadline.
    pub(super) timed: u16,
    pub(super) free: Option<At>,
}

impl Totals {
    /// Those of so many cells that have been cleared.
    #[inline]
    pub(super) fn new(capacity: u16) -> Self {
        Self {
            next_deadline: NEVER,
            capacity,
            len: 0,
            timed: 0,
            free: At::new(capacity.min(1)),
        }
    }
}

pub(super) trait Cells {
    fn cell(&self, at: At) -> Option<&Cell>;
    fn cell_mut(&mut self, at: At) -> Option<&mut Cell>;
    fn totals(&mut self) -> &mut Totals;
}

impl dyn Cells + '_ {
    /// The key of the value at `at`.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn key(&self, at: At) -> Option<Key> {
        let generation = self.cell(at).filter(|cell| cell.is_occupied())?.generation;
        Some(Key { at, generation })
    }

    /// The cell of the value that `key` names.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn named(&self, key: Key) -> Option<&Cell> {
        let cell = self.cell(key.at);
        cell.filter(|cell| cell.is_occupied() && cell.generation == key.generation)
    }

    /// Takes a free slot.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn occupy(&mut self) -> Option<Key> {
        let at = self.totals().free?;
        let cell = self.cell_mut(at)?;
        cell.generation |= 1;
        let (next_free, generation) = (cell.next_free.take(), cell.generation);
        let totals = self.totals();
        (totals.free, totals.len) = (next_free, totals.len.wrapping_add(1));
        Some(Key { at, generation })
    }

    /// Makes `key` stale, and ends its deadline and index entries.
    pub(super) fn vacate(&mut self, key: Key) -> Option<()> {
        self.named(key)?;
        self.schedule(key, NEVER);
        self.unindex_all(key);
        let cell = self.cell_mut(key.at)?;
        cell.generation = cell.generation.wrapping_add(1);
        let totals = self.totals();
        totals.len = totals.len.wrapping_sub(1);
        self.recycle(key.at);
        Some(())
    }

    /// Frees a vacant slot, once no queue runs through it.
    pub(super) fn recycle(&mut self, at: At) {
        let free = self.totals().free;
        if let Some(cell) = self.cell_mut(at)
            && !cell.links.iter().any(Link::is_queued)
        {
            cell.next_free = free;
            self.totals().free = Some(at);
        }
    }
}
