//! Spans of time in InfiniBand's own unit, which need no 64-bit multiplication or division.

use core::ops::Add;

use tavor_ib::{Duration, Instant};

/// A multiple of 4.096 µs, up to about 4.9 hours.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub(crate) u32);

impl Span {
    const NANOS: u64 = 4096;

    /// The shortest span that is no shorter than `duration`, or else the longest.
    #[inline(never)]
    pub(crate) const fn of(duration: Duration) -> Self {
        if duration.as_secs() > 17_000 {
            return Self(u32::MAX);
        }
        let nanos = duration.as_secs() * 1_000_000_000 + duration.subsec_nanos() as u64;
        Self(nanos.div_ceil(Self::NANOS) as u32)
    }
}

impl Add<Span> for Instant {
    type Output = Self;

    #[inline(never)]
    fn add(self, span: Span) -> Self {
        let nanos = u64::from(span.0).wrapping_mul(Span::NANOS);
        Self::from_nanos(self.as_nanos().saturating_add(nanos))
    }
}
