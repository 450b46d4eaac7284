//! Random choices.

use fastrand::Rng;
use tavor_ib::Duration;

/// A number from 1 to `most`, each order of magnitude being as likely.
pub(super) fn any_scale(random: &mut Rng, most: usize) -> usize {
    let bits = random.u32(0..=most.bit_width());
    random.usize(1..=most.min(1 << bits))
}

pub(super) fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// A span from a microsecond to `longest`, each order of magnitude being as likely.
pub(super) fn span(random: &mut Rng, longest: Duration) -> Duration {
    Duration::from_micros(any_scale(random, longest.as_micros() as usize) as u64)
}
