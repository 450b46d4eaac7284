//! SDP on the model beside Linux's TCP on loopback.

use anyhow::Result;
use tavor_bench::{Row, best_of};

use crate::pipe::{Sdp, Tcp, Traffic, streamer};
use crate::{ROUNDS, gigabits};

/// Each row's name, the bytes in a write and the bytes in a round.
const STREAMS: [(&str, usize, usize); 4] = [
    ("stream of 64 B writes", 64, 1 << 20),
    ("stream of 2 KiB writes", 2 << 10, 16 << 20),
    ("stream of 64 KiB writes", 64 << 10, 32 << 20),
    ("stream of 1 MiB writes", 1 << 20, 32 << 20),
];
const TRIPS: usize = 2000;

pub fn rows() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (name, size, total) in STREAMS {
        let mut sdp = streamer(Sdp::new(|_| ())?, size, total);
        let mut nagle = streamer(Tcp::new(false)?, size, total);
        let mut no_delay = streamer(Tcp::new(true)?, size, total);
        let [ours, nagle, no_delay] = best_of(ROUNDS, [&mut sdp, &mut nagle, &mut no_delay])?;
        let rates = [ours, nagle.min(no_delay)].map(|seconds| gigabits(total, seconds));
        rows.push(Row::rate(name, "Gb/s", rates).target(2.0));
    }
    let (mut sdp, mut tcp) = (Sdp::new(|_| ())?, Tcp::new(true)?);
    let [mut ours, mut peer] = [64; 2].map(Traffic::new);
    let mut ours = || ours.round_trips(&mut sdp, TRIPS);
    let mut peer = || peer.round_trips(&mut tcp, TRIPS);
    let each = best_of(ROUNDS, [&mut ours, &mut peer])?.map(|it| it * 1e6 / TRIPS as f64);
    rows.push(Row::cost("64 B round trip", "us", each).target(10.0));
    Ok(rows)
}
