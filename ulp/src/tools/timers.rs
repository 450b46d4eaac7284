//! Deadlines of a table's values, as a binary heap threaded through its slots.

use tavor_ib::Instant;

use super::cells::{At, Cells};
use super::{Key, Table};

/// The deadline of what has none. Unlike an `Option`, it fits two registers and compares as it is.
pub(crate) const NEVER: Instant = Instant::from_nanos(u64::MAX);

impl<T> Table<'_, T> {
    /// Sets, moves or clears the deadline of a value. The clock's last moment counts as none.
    #[inline]
    pub fn set_deadline(&mut self, key: Key, deadline: Option<Instant>) {
        self.schedule(key, deadline.unwrap_or(NEVER));
    }

    /// The deadline of a value.
    #[inline]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        Some(self.due_at(key)).filter(|&at| at != NEVER)
    }

    /// The earliest deadline.
    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        Some(self.poll_at()).filter(|&at| at != NEVER)
    }

    /// Whether a deadline has come.
    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.totals.timed > 0 && self.poll_at() <= now
    }

    /// Clears the earliest deadline, if it has come, and names its value.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn pop_expired(&mut self, now: Instant) -> Option<Key> {
        (self.poll_at() <= now).then(|| self.cells_mut().expire())?
    }

    /// [`Table::set_deadline`], with [`NEVER`] for none.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn schedule(&mut self, key: Key, deadline: Instant) {
        self.cells_mut().schedule(key, deadline);
    }

    /// [`Table::deadline`], with [`NEVER`] for none.
    #[inline]
    pub(crate) fn due_at(&self, key: Key) -> Instant {
        self.cells().due_at(key)
    }

    /// [`Table::next_deadline`], with [`NEVER`] for none.
    #[inline]
    pub(crate) fn poll_at(&self) -> Instant {
        self.totals.next_deadline
    }
}

impl dyn Cells + '_ {
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn due_at(&self, key: Key) -> Instant {
        let timed = self.named(key).filter(|cell| cell.rank.is_some());
        timed.map_or(NEVER, |cell| cell.deadline)
    }

    fn expire(&mut self) -> Option<Key> {
        let key = self.key(self.ranked(1)?)?;
        self.schedule(key, NEVER);
        Some(key)
    }

    pub(super) fn schedule(&mut self, key: Key, deadline: Instant) -> Option<()> {
        let (rank, timed) = (self.named(key)?.rank, self.totals().timed);
        if deadline == NEVER {
            // The heap's last entry fills the hole.
            let hole = self.cell_mut(key.at)?.rank.take()?;
            let last = self.cell_mut(At::new(timed)?)?.ranked.take()?;
            self.totals().timed = timed - 1;
            if last != key.at {
                self.settle(last, hole);
            }
        } else {
            let timed = timed.wrapping_add(rank.is_none().into());
            self.totals().timed = timed;
            self.cell_mut(key.at)?.deadline = deadline;
            self.settle(key.at, rank.or(At::new(timed))?);
        }
        self.totals().next_deadline = self.deadline_of_rank(1);
        Some(())
    }

    /// Moves the hole at `hole` up or down to where the slot `at` belongs, and puts it there.
    fn settle(&mut self, at: At, mut hole: At) -> Option<()> {
        let deadline = self.cell(at)?.deadline;
        loop {
            let here = u32::from(hole.get());
            let (parent, left) = (here / 2, here * 2);
            let child =
                left + u32::from(self.deadline_of_rank(left + 1) < self.deadline_of_rank(left));
            let next = if parent > 0 && self.deadline_of_rank(parent) > deadline {
                parent
            } else if self.deadline_of_rank(child) < deadline {
                child
            } else {
                0
            };
            let placed = self.ranked(next).unwrap_or(at);
            self.cell_mut(hole)?.ranked = Some(placed);
            self.cell_mut(placed)?.rank = Some(hole);
            hole = At::new(next as u16)?;
        }
    }

    /// The slot of that rank. Ranks count from 1.
    fn ranked(&self, rank: u32) -> Option<At> {
        self.cell(At::new(rank.try_into().ok()?)?)?.ranked
    }

    fn deadline_of_rank(&self, rank: u32) -> Instant {
        let cell = self.ranked(rank).and_then(|at| self.cell(at));
        cell.map_or(NEVER, |cell| cell.deadline)
    }
}
