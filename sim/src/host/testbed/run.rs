//! Taking turns between the hosts and the fabric.

use tavor_ib::{Duration, Instant};

use super::Testbed;
use crate::host::HostError;

/// Idle time passes in jumps that double from this, not in one. A caller that is still busy with
/// what it has, which the testbed cannot see, so gets turns before any protocol's timer runs out.
const FIRST_NAP: Duration = Duration::from_nanos(100);
/// On the wall clock, what a caller waits for may be outside the fabric.
const LONGEST_SLEEP: Duration = Duration::from_millis(5);
const LONGEST_STEP: Duration = Duration::from_secs(1);

impl Testbed {
    /// Steps the fabric, then polls the hosts that have reason to be polled. If nothing happened,
    /// some time passes. Returns the time.
    pub fn step(&mut self) -> Instant {
        self.turn(None)
    }

    /// Runs until `attempt`, which is called before each step, gives a value. Fails once `limit` has
    /// passed on the fabric's clock.
    pub fn wait_for<T>(
        &mut self,
        limit: Duration,
        mut attempt: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, HostError> {
        let mut now = self.now();
        let end = now + limit;
        self.nap = Duration::ZERO;
        loop {
            if let Some(value) = attempt(self) {
                return Ok(value);
            }
            if now >= end {
                // A violation is the likelier cause, so it is the better report.
                self.check()?;
                return Err(HostError::TimedOut(limit));
            }
            now = self.turn(Some(end));
        }
    }

    /// Runs until `done`, which is called before each step, says so. Fails once `limit` has passed
    /// on the fabric's clock.
    pub fn run_until(
        &mut self,
        limit: Duration,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Result<(), HostError> {
        self.wait_for(limit, |testbed| done(testbed).then_some(()))
    }

    /// Runs until `span` has passed on the fabric's clock.
    pub fn run_for(&mut self, span: Duration) {
        let mut now = self.now();
        let end = now + span;
        while now < end {
            now = self.turn(Some(end));
        }
    }

    /// For an event loop that steps the fabric and sleeps by itself: polls the hosts that have
    /// reason to be polled, and says when one next will, unless the fabric runs first.
    pub fn poll_hosts(&mut self) -> Option<Instant> {
        let fabric = self.fabric.lock();
        self.roster.notice_activity(&fabric);
        let now = fabric.now();
        drop(fabric);
        let next = self.roster.poll_due(now);
        // One host's wait for a command runs the fabric, which may give another work.
        let more = self.roster.notice_activity(&self.fabric.lock());
        if more { Some(Instant::ZERO) } else { next }
    }

    /// The fabric goes first and the hosts second, so that the caller then sees what just arrived.
    fn turn(&mut self, end: Option<Instant>) -> Instant {
        let mut fabric = self.fabric.lock();
        let busy = fabric.step() | self.roster.notice_activity(&fabric);
        let now = fabric.now();
        drop(fabric);

        let next = self.roster.poll_due(now);
        if busy {
            self.nap = Duration::ZERO;
            return now;
        }
        let end = end.unwrap_or(now + LONGEST_STEP);
        // Even a host that always asks to be polled at once cannot stop the clock.
        let wake = next.map_or(end, |next| next.min(end)).max(now + FIRST_NAP);
        self.idle(wake)
    }

    /// Lets time pass, but not beyond `wake`.
    fn idle(&mut self, wake: Instant) -> Instant {
        let mut fabric = self.fabric.lock();
        let now = fabric.now();
        let wake = Instant::earliest(fabric.next_deadline(), Some(wake)).unwrap_or(wake);
        let span = (wake - now).min(self.nap);
        self.nap = self.nap.saturating_mul(2).max(FIRST_NAP);
        if fabric.has_virtual_time() {
            if !span.is_zero() {
                fabric.advance(now + span);
            }
            return fabric.now();
        }
        fabric.sleep(span.min(LONGEST_SLEEP));
        now
    }
}
