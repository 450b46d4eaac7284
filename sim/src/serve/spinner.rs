//! Staying awake for a moment between a guest's accesses.
//!
//! Waking a thread takes a guest's CPU longer than a doorbell, and delays the answer to any other access.
//! But spinning helps only while the guest has a core of its own, so each spin that finds nothing
//! doubles the number of chances that are then passed over.

use std::time::{Duration, Instant};

/// Longer than an emulated guest takes between the doorbells of a stream.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const LONGEST_REST: u32 = 256;

#[derive(Default)]
pub(super) struct Spinner {
    /// How many chances the last failure cost, and how many of those are still to come.
    rest: u32,
    resting: u32,
}

impl Spinner {
    /// Calls `look` until it says that it found something, and says whether it did. It does not
    /// begin if it is resting, or could overrun `limit`.
    pub(super) fn spin(&mut self, limit: Option<Duration>, mut look: impl FnMut() -> bool) -> bool {
        if limit.is_some_and(|limit| limit < LONGEST_SPIN) {
            return false;
        }
        if self.resting > 0 {
            self.resting -= 1;
            return false;
        }
        let start = Instant::now();
        while start.elapsed() < LONGEST_SPIN {
            if look() {
                self.rest /= 2;
                return true;
            }
        }
        self.resting = self.rest;
        self.rest = (2 * self.rest).clamp(1, LONGEST_REST);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spins_that_find_nothing_become_rare() {
        let mut spinner = Spinner::default();
        let spun = (0..10_000).filter(|_| {
            let resting = spinner.resting > 0;
            assert!(!spinner.spin(None, || {
                assert!(!resting);
                false
            }));
            !resting
        });
        assert!((30..60).contains(&spun.count()));
    }
}
