//! Traps: notices that a node repeats until its manager represses them.

use std::ops::RangeInclusive;

use tavor_ib::mad::subnet::Smp;
use tavor_ib::mad::{Attribute, Method, Notice, TransactionId};
use tavor_ib::{Instant, PortNumber, Timeout};

use super::{Agent, Datagram};

/// A manager that has missed this many is taken to be gone, so that the fabric can fall idle. Its
/// successor begins with a sweep, and needs no trap.
const ATTEMPTS: u8 = 20;
/// The wait between attempts doubles from 17 ms to 4 s, but is at least the subnet's timeout.
const INTERVALS: RangeInclusive<u8> = 12..=20;

#[derive(Debug, Default)]
pub(super) struct Traps {
    /// At most one for each port and trap number.
    pending: Vec<Trap>,
    raised: u32,
}

#[derive(Debug)]
struct Trap {
    port: PortNumber,
    notice: Notice,
    transaction: TransactionId,
    due: Instant,
    attempts: u8,
}

impl Traps {
    /// Compares only the low half of the ID: Linux uses the high half for itself.
    pub(super) fn repress(&mut self, transaction: TransactionId) {
        self.pending
            .retain(|trap| trap.transaction.0 as u32 != transaction.0 as u32);
    }
}

impl Agent {
    /// Queues a trap from `port`, in place of an earlier one with the same number. A port that has
    /// no manager yet tells nobody.
    pub fn raise(&mut self, port: PortNumber, notice: Notice) {
        if !self
            .port(port)
            .is_some_and(|port| port.info.manager_lid.get().is_unicast())
        {
            return;
        }
        let traps = &mut self.traps;
        traps
            .pending
            .retain(|trap| (trap.port, trap.notice.number) != (port, notice.number));
        // A new ID, so that a late repress of the earlier trap cannot cancel this one.
        traps.raised = traps.raised.wrapping_add(1);
        traps.pending.push(Trap {
            port,
            notice,
            transaction: TransactionId(traps.raised.into()),
            due: Instant::ZERO,
            attempts: 0,
        });
    }

    /// When [`Agent::poll_trap`] next has something, which may be in the past.
    #[inline]
    pub fn trap_at(&self) -> Option<Instant> {
        self.traps.pending.iter().map(|trap| trap.due).min()
    }

    /// A trap that is due, addressed to the manager, and the port that it is from.
    pub fn poll_trap(&mut self, now: Instant) -> Option<(PortNumber, Datagram)> {
        let slot = self.traps.pending.iter().position(|trap| trap.due <= now)?;
        let info = self.port(self.traps.pending[slot].port)?.info;
        let trap = &mut self.traps.pending[slot];
        let mut smp = Smp::new(Method::TRAP, Notice::ID, 0, trap.transaction);
        smp.management_key = info.management_key;
        smp.write(&trap.notice);
        let datagram = Datagram {
            service_level: info.control.manager_service_level(),
            ..Datagram::subnet(info.lid.get(), info.manager_lid.get(), &smp)
        };

        let port = trap.port;
        let interval = Timeout::new((INTERVALS.start() + trap.attempts).min(*INTERVALS.end()));
        trap.due = now + interval.max(info.timing.subnet_timeout()).duration();
        trap.attempts += 1;
        if trap.attempts == ATTEMPTS {
            self.traps.pending.remove(slot);
        }
        Some((port, datagram))
    }
}
