//! The whole stack on the model, with every host and the fabric in this one thread.

mod ipoib;
mod other;
mod pipe;
mod scale;
mod sdp;
mod verbs;

use std::process::ExitCode;

use anyhow::Result;
use tavor_ib::Duration;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostConfig, HostError, HostId, Program, Testbed};
use tavor_sim::machine::Machine;

/// Each figure is the best of this many rounds, taken in turn with its peer's.
const ROUNDS: usize = 15;
/// On the fabric's clock. A round that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> ExitCode {
    tavor_bench::run(&[
        ("sdp", sdp::rows),
        ("ipoib", ipoib::rows),
        ("scale", scale::rows),
        ("other", other::rows),
    ])
}

/// Two hosts on one switch, with the default settings but for what `adjust` changes.
fn two_hosts<P: Program>(
    boot: fn(Machine, &HostConfig) -> Result<P, HostError>,
    adjust: impl Fn(&mut HostConfig),
) -> Result<(Testbed, [HostId<P>; 2])> {
    let boot = |machine, index| {
        let mut config = HostConfig::numbered(index);
        adjust(&mut config);
        boot(machine, &config)
    };
    Ok(Testbed::with_programs(Fabric::builder().build()?, boot)?)
}

fn gigabits(bytes: usize, seconds: f64) -> f64 {
    bytes as f64 * 8e-9 / seconds
}
