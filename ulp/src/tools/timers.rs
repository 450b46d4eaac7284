//! Deadlines of a table's values, as a binary heap threaded through its slots.

use tavor_ib::Instant;

use super::table::{At, Cells};
use super::{Key, Table};

impl<T> Table<'_, T> {
    /// Sets, moves or clears the deadline of a value.
    pub fn set_deadline(&mut self, key: Key, deadline: Option<Instant>) {
        if self.get(key).is_some() && self.deadline(key) != deadline {
            reschedule(&mut self.slots, &mut self.timed, key.at, deadline);
        }
    }

    /// The deadline of a value.
    #[inline]
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        self.get(key)?;
        let cell = &self.slot(key.at)?.cell;
        cell.rank.map(|_| cell.deadline)
    }

    /// The earliest deadline.
    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        Some(self.slot(self.earliest()?)?.cell.deadline)
    }

    /// Whether a deadline has come.
    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.next_deadline().is_some_and(|deadline| deadline <= now)
    }

    /// Clears the earliest deadline, if it has come, and names its value.
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<Key> {
        let at = self.earliest().filter(|_| self.is_due(now))?;
        reschedule(&mut self.slots, &mut self.timed, at, None);
        Some(self.slot(at)?.occupant(at)?.0)
    }

    #[inline]
    fn earliest(&self) -> Option<At> {
        self.slots.first()?.cell.ranked
    }
}

fn reschedule(cells: &mut dyn Cells, timed: &mut u16, at: At, to: Option<Instant>) -> Option<()> {
    let cell = cells.cell(at)?;
    let rank = cell.rank.take();
    if let Some(deadline) = to {
        cell.deadline = deadline;
        *timed = timed.wrapping_add(rank.is_none().into());
        return settle(cells, *timed, at, rank.or(At::new(*timed))?);
    }
    // The heap's last entry fills the hole.
    let hole = rank?;
    let last = cells.cell(At::new(*timed)?)?.ranked.take()?;
    *timed = timed.wrapping_sub(1);
    if last == at {
        return Some(());
    }
    settle(cells, *timed, last, hole)
}

/// Moves the hole at `rank` up or down to where the slot `at` belongs, and puts it there.
fn settle(cells: &mut dyn Cells, timed: u16, at: At, mut rank: At) -> Option<()> {
    let deadline = cells.cell(at)?.deadline;
    loop {
        let mut entry = |rank: u32| {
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
        cells.cell(rank)?.ranked = Some(placed);
        cells.cell(placed)?.rank = Some(rank);
        match next {
            Some((_, vacated, _)) => rank = vacated,
            None => return Some(()),
        }
    }
}
