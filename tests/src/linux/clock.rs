//! The rate of the time-stamp counter, which an emulated CPU takes straight from the host's.
//!
//! Linux measures it at boot, but on a busy host can be out by half, and then so is every guest timer.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// The rate in kHz.
pub(super) fn tsc_khz() -> u128 {
    let (start, first) = sample();
    sleep(Duration::from_millis(50));
    let (end, last) = sample();
    u128::from(last.wrapping_sub(first)) * 1_000_000 / (end - start).as_nanos()
}

/// The clock and the counter at one moment: of several tries, the one that was least interrupted.
fn sample() -> (Instant, u64) {
    let tries = (0..16).map(|_| (Instant::now(), counter(), Instant::now()));
    let best = tries.min_by_key(|&(before, _, after)| after - before);
    let (before, count, _) = best.expect("there were tries");
    (before, count)
}

#[cfg(target_arch = "x86_64")]
fn counter() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Guests run the host's programs, so none boots here. To Linux, a rate of 0 means unknown.
#[cfg(not(target_arch = "x86_64"))]
fn counter() -> u64 {
    0
}
