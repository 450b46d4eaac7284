//! Deadlines of a table's values, as a binary heap threaded through its slots.

use tavor_ib::Instant;

use super::cells::{At, Cells};
use super::{Key, Table};

impl<T> Table<'_, T> {
    /// Sets, moves or clears the deadline of a value.
    #[inline]
    pub fn set_deadline(&mut self, key: Key, deadline: Option<Instant>) {
        self.cells_mut().set_deadline(key, deadline);
    }

    /// The deadline of a value.
    #[inline]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        let cell = self.cells().named(key)?;
        cell.rank.map(|_| cell.deadline)
    }

    /// The earliest deadline.
    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        self.cells().next_deadline()
    }

    /// Whether a deadline has come.
    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.cells().due(now).is_some()
    }

    /// Clears the earliest deadline, if it has come, and names its value.
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<Key> {
        let at = self.cells().due(now)?;
        self.cells_mut().expire(at)
    }
}

impl dyn Cells + '_ {
    #[inline]
    fn next_deadline(&self) -> Option<Instant> {
        Some(self.cell(self.cell(At::MIN)?.ranked?)?.deadline)
    }

    #[inline]
    fn due(&self, now: Instant) -> Option<At> {
        let at = self.cell(At::MIN)?.ranked?;
        (self.cell(at)?.deadline <= now).then_some(at)
    }

    fn expire(&mut self, at: At) -> Option<Key> {
        let key = self.key(at)?;
        self.set_deadline(key, None);
        Some(key)
    }

    pub(super) fn set_deadline(&mut self, key: Key, to: Option<Instant>) -> Option<()> {
        let (rank, timed) = (self.named(key)?.rank, self.totals().timed);
        let cell = self.cell_mut(key.at)?;
        if let Some(deadline) = to {
            cell.deadline = deadline;
            let timed = timed.wrapping_add(rank.is_none().into());
            self.totals().timed = timed;
            return settle(self, timed, key.at, rank.or(At::new(timed))?);
        }
        // The heap's last entry fills the hole.
        let hole = cell.rank.take()?;
        let last = self.cell_mut(At::new(timed)?)?.ranked.take()?;
        let timed = timed.wrapping_sub(1);
        self.totals().timed = timed;
        if last == key.at {
            return Some(());
        }
        settle(self, timed, last, hole)
    }
}

/// Moves the hole at `rank` up or down to where the slot `at` belongs, and puts it there.
fn settle(cells: &mut dyn Cells, timed: u16, at: At, mut rank: At) -> Option<()> {
    let deadline = cells.cell(at)?.deadline;
    loop {
        let entry = |rank: u32| {
            let rank = At::new(u16::try_from(rank).ok().filter(|&rank| rank <= timed)?)?;
            let at = cells.cell(rank)?.ranked?;
            Some((cells.cell(at)?.deadline, rank, at))
        };
        let here = u32::from(rank.get());
        let parent = entry(here / 2).filter(|parent| parent.0 > deadline);
        let child = match (entry(here * 2), entry(here * 2 + 1)) {
            (Some(left), Some(right)) if right.0 < left.0 => Some(right),
            (left, _) => left,
        };
        let next = parent.or(child.filter(|child| child.0 < deadline));
        let placed = next.map_or(at, |(_, _, at)| at);
        cells.cell_mut(rank)?.ranked = Some(placed);
        cells.cell_mut(placed)?.rank = Some(rank);
        match next {
            Some((_, vacated, _)) => rank = vacated,
            None => return Some(()),
        }
    }
}
