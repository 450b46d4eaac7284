//! Timing on a machine that has other work.

use std::time::Duration;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

/// The seconds of this thread's processor time, the kernel's share included, that `work` takes.
pub fn cpu_seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let start = now()?;
    work()?;
    Ok((now()? - start).as_secs_f64())
}

/// Runs the contenders in turn, `rounds` times each, and gives each one's least [`cpu_seconds`].
pub fn best_of<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> Result<()>; N],
) -> Result<[f64; N]> {
    let mut best = [f64::INFINITY; N];
    for _ in 0..rounds {
        for (best, contender) in best.iter_mut().zip(&mut contenders) {
            *best = best.min(cpu_seconds(contender)?);
        }
    }
    Ok(best)
}
