//! First-in, first-out queues threaded through a table's slots.

use super::cells::{At, Cells};
use super::{Key, Table};

pub(super) const LANES: usize = 3;

/// A slot's place in a queue. The first is its own predecessor, so a queued slot always has one.
#[derive(Clone, Copy)]
pub(super) struct Link {
    previous: Option<At>,
    next: Option<At>,
}

impl Link {
    pub(super) const NONE: Self = Self {
        previous: None,
        next: None,
    };

    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.previous.is_some()
    }
}

/// Values of one [`Table`], in the order in which they were pushed. Every step takes constant time.
///
/// `LANE` is 0, 1 or 2. Any number of queues may share a lane, but a value stands in at most one
/// of them. A queue is only its two ends: to keep one inside a value of the same table, copy it
/// out and store it back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Queue<const LANE: usize>(Ends);

#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    first: Option<At>,
    last: Option<At>,
    len: u16,
}

impl<const LANE: usize> Queue<LANE> {
    /// An empty queue.
    pub const fn new() -> Self {
        const { assert!(LANE < LANES) };
        Self(Ends {
            first: None,
            last: None,
            len: 0,
        })
    }

    /// How many values stand in it, counting any that left the table without leaving the queue.
    #[inline]
    pub const fn len(&self) -> usize {
        self.0.len as usize
    }

    /// Whether its length is 0.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.0.first.is_none()
    }

    /// Whether a value stands in this queue or another of its lane.
    #[inline]
    pub fn is_queued<T>(&self, table: &Table<'_, T>, key: Key) -> bool {
        is_queued(table.cells(), LANE, key) == Some(true)
    }

    /// Adds a value at the back, unless it is already queued in this lane; says whether it did.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn push<T>(&mut self, table: &mut Table<'_, T>, key: Key) -> bool {
        self.0.push(table.cells_mut(), LANE, key)
    }

    /// Takes the value at the front.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn pop<T>(&mut self, table: &mut Table<'_, T>) -> Option<Key> {
        self.0.pop(table.cells_mut(), LANE)
    }

    /// The value at the front.
    #[inline]
    pub fn front<T>(&self, table: &Table<'_, T>) -> Option<Key> {
        advance(table.cells(), LANE, &mut { self.0.first })
    }

    /// Takes a value out of this queue, if it is queued. It must not be in another of this lane.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn remove<T>(&mut self, table: &mut Table<'_, T>, key: Key) -> bool {
        self.0.remove(table.cells_mut(), LANE, key)
    }

    /// The values, from the front.
    #[inline]
    pub fn iter<'t, T>(&self, table: &'t Table<'_, T>) -> impl Iterator<Item = Key> + 't {
        let mut next = self.0.first;
        core::iter::from_fn(move || advance(table.cells(), LANE, &mut next))
    }
}

impl Ends {
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn push(&mut self, cells: &mut dyn Cells, lane: usize, key: Key) -> bool {
        if is_queued(cells, lane, key) != Some(false) {
            return false;
        }
        let last = self.last.replace(key.at);
        if let Some(link) = link(cells, lane, Some(key.at)) {
            link.previous = last.or(Some(key.at));
        }
        match link(cells, lane, last) {
            Some(link) => link.next = Some(key.at),
            None => self.first = Some(key.at),
        }
        self.len = self.len.wrapping_add(1);
        true
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn pop(&mut self, cells: &mut dyn Cells, lane: usize) -> Option<Key> {
        loop {
            let at = self.first?;
            self.unlink(cells, lane, at)?;
            match cells.key(at) {
                Some(key) => return Some(key),
                None => cells.recycle(at),
            }
        }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn remove(&mut self, cells: &mut dyn Cells, lane: usize, key: Key) -> bool {
        cells.named(key).is_some() && self.unlink(cells, lane, key.at).is_some()
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline(always))]
    fn unlink(&mut self, cells: &mut dyn Cells, lane: usize, at: At) -> Option<()> {
        let own = core::mem::replace(link(cells, lane, Some(at))?, Link::NONE);
        let previous = Some(own.previous?).filter(|&previous| previous != at);
        match link(cells, lane, previous) {
            Some(before) => before.next = own.next,
            None => self.first = own.next,
        }
        match link(cells, lane, own.next) {
            Some(after) => after.previous = previous.or(own.next),
            None => self.last = previous,
        }
        self.len = self.len.wrapping_sub(1);
        Some(())
    }
}

#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn link(cells: &mut dyn Cells, lane: usize, at: Option<At>) -> Option<&mut Link> {
    cells.cell_mut(at?)?.links.get_mut(lane)
}

/// `None` if the key is stale.
#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn is_queued(cells: &dyn Cells, lane: usize, key: Key) -> Option<bool> {
    Some(cells.named(key)?.links.get(lane)?.is_queued())
}

/// The first value from `next` on, which is moved past it.
#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn advance(cells: &dyn Cells, lane: usize, next: &mut Option<At>) -> Option<Key> {
    loop {
        let at = (*next)?;
        *next = cells.cell(at)?.links.get(lane)?.next;
        if let Some(key) = cells.key(at) {
            return Some(key);
        }
    }
}
