//! Virtual time or the wall clock.

use tavor_ib::Instant;

#[derive(Clone, Copy, Debug)]
pub(super) enum Clock {
    /// Time moves only as the fabric is stepped.
    Virtual,
    /// Time was `then` at `since`, and has followed the wall clock from there.
    Wall {
        then: Instant,
        since: std::time::Instant,
    },
}

impl Clock {
    /// The time, given that it was `last` at the latest step.
    #[inline]
    pub(super) fn read(self, last: Instant) -> Instant {
        match self {
            Self::Virtual => last,
            Self::Wall { then, since } => then + since.elapsed(),
        }
    }
}
