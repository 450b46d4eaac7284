//! Time as the caller tells it, and InfiniBand's encodings of time.

use core::ops::{Add, AddAssign, Sub};
pub use core::time::Duration;

use crate::id::identifier;

/// A moment on the caller's monotonic clock, in nanoseconds from any origin.
///
/// Arithmetic saturates, so it never panics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Instant(u64);

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// The moment `nanos` nanoseconds after the origin.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The sooner of two deadlines, where `None` is never.
    #[inline]
    pub fn earliest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        let whole = span.as_secs().saturating_mul(1_000_000_000);
        let nanos = whole.saturating_add(span.subsec_nanos().into());
        Self(self.0.saturating_add(nanos))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

identifier! {
    /// A span of 4.096 µs × 2ⁿ, held as n. As an acknowledgement timeout, 0 means never.
    Timeout(u8: 5), "{}"
}

impl Timeout {
    /// The span that this stands for.
    #[inline]
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(4096 << (self.0 & 31))
    }
}

identifier! {
    /// How long a sender waits after "receiver not ready". Code 1 is the shortest, 0 the longest.
    RnrTimer(u8: 5), "{}"
}

impl RnrTimer {
    /// The wait that this stands for.
    pub const fn duration(self) -> Duration {
        // In units of 10 µs the codes run 1, 2, 3, 4, 6, 8, 12, …, with 0 standing for 32.
        let units: u64 = match self.0 & 31 {
            0 => 1 << 16,
            1 => 1,
            code => (2 + code as u64 % 2) << (code / 2 - 1),
        };
        Duration::from_micros(10 * units)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coded_spans_match_the_architecture() {
        let micros = [0, 1, 2, 3, 5, 12, 23, 31].map(|c| RnrTimer::new(c).duration().as_micros());
        assert_eq!(micros, [655_360, 10, 20, 30, 60, 640, 30_720, 491_520]);
        assert_eq!(Timeout::new(14).duration().as_millis(), 67);
    }

    #[test]
    fn arithmetic_saturates() {
        let end = Instant::from_nanos(5) + Duration::MAX;
        assert_eq!(end.as_nanos(), u64::MAX);
        assert_eq!(Instant::ZERO - end, Duration::ZERO);
    }
}
