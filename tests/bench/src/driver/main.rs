//! The driver's data path beside libmthca's, both on rings in ordinary memory.

mod agreement;
mod card;
mod counts;
mod doorbells;
mod firmware;
mod operations;
mod ours;
mod peer;
mod side;
mod time;

use std::process::ExitCode;

fn main() -> ExitCode {
    tavor_bench::run(&[
        ("driver", counts::rows),
        ("driver-time", time::rows),
        ("doorbells", doorbells::rows),
        ("check", counts::check),
        ("record", counts::record),
        (counts::UNDER_CALLGRIND, counts::run_each),
    ])
}
