//! Which nodes have work now, and which have timers.

use std::collections::BTreeSet;

use tavor_ib::Instant;

use super::NodeId;

const NEVER: Instant = Instant::from_nanos(u64::MAX);

#[derive(Clone, Copy)]
struct Entry {
    ready: bool,
    /// The node's place in `Agenda::timers`, never later than its real deadline.
    alarm: Instant,
}

/// A transport moves its timer with every packet, so an alarm is only ever brought forward. One
/// that turns out to be early is set again when it comes to the front.
pub(super) struct Agenda {
    entries: Vec<Entry>,
    pub ready: Vec<NodeId>,
    timers: BTreeSet<(Instant, NodeId)>,
    /// The time of the first of `timers`.
    soonest: Instant,
}

impl Default for Agenda {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            ready: Vec::new(),
            timers: BTreeSet::new(),
            soonest: NEVER,
        }
    }
}

impl Agenda {
    pub(super) fn add_node(&mut self) {
        self.entries.push(Entry {
            ready: false,
            alarm: NEVER,
        });
    }

    #[inline]
    pub(super) fn make_ready(&mut self, id: NodeId) {
        if !std::mem::replace(&mut self.entries[id.index()].ready, true) {
            self.ready.push(id);
        }
    }

    /// Notes that a node from `ready` is about to run.
    #[inline]
    pub(super) fn begin(&mut self, id: NodeId) {
        self.entries[id.index()].ready = false;
    }

    #[inline]
    pub(super) fn schedule(&mut self, id: NodeId, deadline: Option<Instant>, now: Instant) {
        match deadline {
            Some(deadline) if deadline <= now => self.make_ready(id),
            Some(deadline) if deadline < self.entries[id.index()].alarm => {
                self.set_alarm(id, deadline);
            }
            _ => {}
        }
    }

    /// Moves a node's alarm to `time`, or clears it.
    #[cold]
    pub(super) fn set_alarm(&mut self, id: NodeId, time: impl Into<Option<Instant>>) {
        let time = time.into().unwrap_or(NEVER);
        let old = std::mem::replace(&mut self.entries[id.index()].alarm, time);
        self.timers.remove(&(old, id));
        if time != NEVER {
            self.timers.insert((time, id));
        }
        self.soonest = self.timers.first().map_or(NEVER, |&(time, _)| time);
    }

    #[inline]
    pub(super) fn first_alarm(&self) -> Option<(Instant, NodeId)> {
        self.timers.first().copied()
    }

    /// Clears and returns an alarm that is due by `now`.
    #[inline]
    pub(super) fn take_due(&mut self, now: Instant) -> Option<NodeId> {
        if now < self.soonest {
            return None;
        }
        let (_, id) = self.first_alarm()?;
        self.set_alarm(id, None);
        Some(id)
    }
}
