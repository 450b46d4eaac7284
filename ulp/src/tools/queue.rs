//! First-in, first-out queues threaded through a table's slots.

use super::table::{At, Cells};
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
pub struct Queue<const LANE: usize> {
    first: Option<At>,
    last: Option<At>,
    len: u16,
}

impl<const LANE: usize> Queue<LANE> {
    /// An empty queue.
    pub const fn new() -> Self {
        const { assert!(LANE < LANES) };
        Self {
            first: None,
            last: None,
            len: 0,
        }
    }

    /// How many values stand in it, counting any that left the table without leaving the queue.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether its length is 0.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Whether a value stands in this queue or another of its lane.
    #[inline]
    pub fn is_queued<T>(&self, table: &Table<'_, T>, key: Key) -> bool {
        let link = table.get(key).and(Self::link_at(table, key.at));
        link.is_some_and(|link| link.is_queued())
    }

    /// Adds a value at the back, unless it is already queued in this lane; says whether it did.
    #[inline]
    pub fn push<T>(&mut self, table: &mut Table<'_, T>, key: Key) -> bool {
        if table.get(key).is_none() || self.is_queued(table, key) {
            return false;
        }
        let last = self.last.replace(key.at);
        if let Some(link) = Self::link(table, Some(key.at)) {
            link.previous = last.or(Some(key.at));
        }
        match Self::link(table, last) {
            Some(link) => link.next = Some(key.at),
            None => self.first = Some(key.at),
        }
        self.len = self.len.wrapping_add(1);
        true
    }

    /// Takes the value at the front.
    #[inline]
    pub fn pop<T>(&mut self, table: &mut Table<'_, T>) -> Option<Key> {
        loop {
            let at = self.first?;
            self.unlink(table, at)?;
            match table.slot(at)?.occupant(at) {
                Some((key, _)) => return Some(key),
                None => table.recycle(at),
            }
        }
    }

    /// The value at the front.
    #[inline]
    pub fn front<T>(&self, table: &Table<'_, T>) -> Option<Key> {
        self.iter(table).next()
    }

    /// Takes a value out of this queue, if it is queued. It must not be in another of this lane.
    #[inline]
    pub fn remove<T>(&mut self, table: &mut Table<'_, T>, key: Key) -> bool {
        table.get(key).is_some() && self.unlink(table, key.at).is_some()
    }

    /// The values, from the front.
    pub fn iter<'t, T>(&self, table: &'t Table<'_, T>) -> impl Iterator<Item = Key> + 't {
        core::iter::successors(self.first, move |&at| Self::link_at(table, at)?.next)
            .filter_map(move |at| Some(table.slot(at)?.occupant(at)?.0))
    }

    #[inline]
    fn unlink<T>(&mut self, table: &mut Table<'_, T>, at: At) -> Option<()> {
        let link = core::mem::replace(Self::link(table, Some(at))?, Link::NONE);
        let previous = Some(link.previous?).filter(|&previous| previous != at);
        match Self::link(table, previous) {
            Some(before) => before.next = link.next,
            None => self.first = link.next,
        }
        match Self::link(table, link.next) {
            Some(after) => after.previous = previous.or(link.next),
            None => self.last = previous,
        }
        self.len = self.len.wrapping_sub(1);
        Some(())
    }

    #[inline]
    fn link<'t, T>(table: &'t mut Table<'_, T>, at: Option<At>) -> Option<&'t mut Link> {
        table.slots.cell(at?)?.links.get_mut(LANE)
    }

    #[inline]
    fn link_at<T>(table: &Table<'_, T>, at: At) -> Option<Link> {
        table.slot(at)?.cell.links.get(LANE).copied()
    }
}
