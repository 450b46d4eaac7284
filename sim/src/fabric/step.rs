//! Running the fabric.

use tavor_ib::{Duration, Instant};

use super::clock::Clock;
use super::network::BURST;
use super::{Context, Fabric, NodeId};

/// The virtual time that a step takes, besides a nanosecond for each byte of its longest burst,
/// which is the data rate of a 4X SDR link.
const STEP_NANOS: u64 = 200;

impl Fabric {
    /// Runs every node that has work once, in an order that the seed picks, and delivers the packets
    /// that they send. Nodes whose timers are due go last. Returns whether anything happened.
    pub fn step(&mut self) -> bool {
        self.network.now = self.now();
        let mut busy = self.has_work();
        let mut longest_burst = self.deliver_sent();
        longest_burst = longest_burst.max(self.run_ready());

        let mut timers = self
            .timeline
            .first_time()
            .is_some_and(|time| time <= self.network.now);
        if timers {
            self.run_timeline();
        }
        while let Some(id) = self.agenda.take_due(self.network.now) {
            let deadline = self.deadline_of(id);
            timers |= deadline.is_some_and(|deadline| deadline <= self.network.now);
            self.agenda.schedule(id, deadline, self.network.now);
        }
        if timers {
            busy = true;
            longest_burst = longest_burst.max(self.deliver_sent());
            longest_burst = longest_burst.max(self.run_ready());
        }

        if busy && self.has_virtual_time() {
            let nanos = self
                .network
                .now
                .as_nanos()
                .saturating_add(STEP_NANOS + longest_burst);
            self.network.now = Instant::from_nanos(nanos);
        } else if busy && !self.has_work() {
            // Someone may be reading the capture as it grows, or end this process with a signal.
            self.flush_capture();
        }
        busy
    }

    /// Steps until only timers are left.
    pub fn run_until_idle(&mut self) {
        while self.step() {}
    }

    /// Takes one step, first letting time pass until the next deadline if nothing is due, but not
    /// beyond `limit`. Returns whether anything happened. On the wall clock this sleeps.
    pub fn advance(&mut self, limit: Instant) -> bool {
        if !self.has_work() {
            let until = self
                .next_deadline()
                .map_or(limit, |deadline| deadline.min(limit));
            match self.clock {
                Clock::Virtual => self.network.now = self.network.now.max(until),
                Clock::Wall { .. } => std::thread::sleep(until - self.now()),
            }
        }
        self.step()
    }

    /// Runs until the clock reaches `end`, taking at least one step.
    pub fn run_until(&mut self, end: Instant) {
        self.advance(end);
        while self.now() < end {
            self.advance(end);
        }
    }

    /// Runs until `span` has passed.
    pub fn run_for(&mut self, span: Duration) {
        self.run_until(self.now() + span);
    }

    /// Whether a step would do something, leaving timers aside.
    #[inline]
    pub fn has_work(&self) -> bool {
        let network = &self.network;
        !(self.agenda.ready.is_empty() && network.sent.is_empty() && network.requests.is_empty())
    }

    /// When a step is next needed: now if there is work, and `None` if not even a timer is set.
    pub fn next_deadline(&mut self) -> Option<Instant> {
        if self.has_work() {
            return Some(self.network.now);
        }
        Instant::earliest(self.next_timer(), self.timeline.first_time())
    }

    fn next_timer(&mut self) -> Option<Instant> {
        loop {
            let (alarm, id) = self.agenda.first_alarm()?;
            match self.deadline_of(id) {
                Some(deadline) if deadline <= alarm => return Some(alarm),
                deadline => self.agenda.set_alarm(id, deadline),
            }
        }
    }

    /// How long an event loop may sleep before its next step. `None` is for ever.
    pub fn timeout(&mut self) -> Option<Duration> {
        self.next_deadline().map(|deadline| deadline - self.now())
    }

    /// Makes time follow the wall clock from now on. Runs then no longer repeat exactly.
    pub fn use_wall_clock(&mut self) {
        self.clock = Clock::Wall {
            then: self.now(),
            since: std::time::Instant::now(),
        };
    }

    /// Whether time moves only as the fabric is stepped.
    #[inline]
    pub fn has_virtual_time(&self) -> bool {
        matches!(self.clock, Clock::Virtual)
    }

    fn deadline_of(&self, id: NodeId) -> Option<Instant> {
        self.slots[id.index()].node.deadline()
    }

    /// Runs the nodes that are ready now, and returns the bytes in the longest burst.
    #[inline]
    fn run_ready(&mut self) -> u64 {
        let count = self.agenda.ready.len();
        if count > 1 {
            self.network.random.shuffle(&mut self.agenda.ready);
        }
        let mut longest_burst = 0;
        for turn in 0..count {
            let id = self.agenda.ready[turn];
            self.agenda.begin(id);
            let cx = Context {
                network: &mut self.network,
                node: id,
            };
            let deadline = self.slots[id.index()].node.run(cx);
            self.agenda.schedule(id, deadline, self.network.now);
            // Sometimes the next node runs first, so that packets cross on the wire.
            let may_wait = turn + 1 < count && self.network.queued() < BURST / 2;
            if !(may_wait && self.network.random.bool()) {
                longest_burst = longest_burst.max(self.deliver_sent());
            }
        }
        self.agenda.ready.drain(..count);
        longest_burst
    }
}
