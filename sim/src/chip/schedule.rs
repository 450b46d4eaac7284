//! Which queue pairs have work, so that no step looks at the others.

use std::collections::{BTreeSet, VecDeque};

use tavor_ib::{Instant, PortNumber, Qpn};

use crate::fabric::Cargo;

#[derive(Default)]
pub(super) struct Schedule {
    /// Those with packets to send, in turn.
    pub ready: VecDeque<Qpn>,
    /// Those that owe an ACK or NAK. One covers a whole burst, and none waits its turn.
    pub owing: Vec<Qpn>,
    /// Packets that a port has sent to itself.
    pub looped: VecDeque<(PortNumber, Cargo)>,
    alarms: BTreeSet<(Instant, Qpn)>,
    soonest: Option<Instant>,
}

impl Schedule {
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !(self.ready.is_empty() && self.owing.is_empty())
    }

    #[inline]
    pub(super) fn next_alarm(&self) -> Option<Instant> {
        self.soonest
    }

    #[cold]
    pub(super) fn move_alarm(&mut self, qpn: Qpn, from: Option<Instant>, to: Option<Instant>) {
        if let Some(from) = from {
            self.alarms.remove(&(from, qpn));
        }
        self.alarms.extend(to.map(|to| (to, qpn)));
        self.soonest = self.alarms.first().map(|&(time, _)| time);
    }

    /// Clears and returns an alarm that is due.
    #[inline]
    pub(super) fn take_due(&mut self, now: Instant) -> Option<Qpn> {
        self.soonest.filter(|&soonest| soonest <= now)?;
        let &(time, qpn) = self.alarms.first()?;
        self.move_alarm(qpn, Some(time), None);
        Some(qpn)
    }
}
