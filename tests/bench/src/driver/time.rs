//! Time per operation.

use std::time::Instant;

use anyhow::Result;
use tavor_bench::Row;

use crate::operations::{COUNTED, Operation, Rig};
use crate::ours::Ours;
use crate::peer::Peer;
use crate::side::{DEPTH, Side};

/// A round takes microseconds, too few for the thread's own clock, so the median of many is taken.
const ROUNDS: usize = 2000;
/// The drivers take turns of this many rounds, so that each has the caches for most of its own.
const TURN: usize = 20;

pub fn rows() -> Result<Vec<Row>> {
    let mixed = (Operation::PollMixed, "poll over 64 QPs, 16 a call", 0.0);
    let mut rows = Vec::new();
    for (operation, name, _) in COUNTED.into_iter().chain([mixed]) {
        let (mut ours, mut peer) = (Rig::<Ours>::new(operation)?, Rig::<Peer>::new(operation)?);
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS / TURN {
            turn(&mut ours, &mut times[0])?;
            turn(&mut peer, &mut times[1])?;
        }
        let medians = times.map(|mut times| {
            times.sort_unstable();
            times[ROUNDS / 2] as f64 / DEPTH as f64
        });
        rows.push(Row::cost(name, "ns", medians).target(1.5));
    }
    rows.push(Row::mean(&rows).target(3.0));
    Ok(rows)
}

fn turn(rig: &mut Rig<impl Side>, nanoseconds: &mut Vec<u128>) -> Result<()> {
    (0..TURN).try_for_each(|_| {
        rig.round(|work| {
            let start = Instant::now();
            work();
            nanoseconds.push(start.elapsed().as_nanos());
        })
    })
}
