//! `cargo xtask soak`.

use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tavor_tests::soak::{Scenario, Tally};

/// A seed that has run for this long never will end.
const HANG: Duration = Duration::from_secs(120);
/// More failures than this say nothing new.
const MOST_FAILURES: usize = 20;

/// Runs hosts through seeded faults, and checks all that they do
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// The seeds from A up to but not including B, or just one
    #[arg(long, value_name = "A..B", default_value = "0..1000", value_parser = seeds)]
    seeds: Range<u64>,
    /// Write the packets of a single seed to this file, for Wireshark
    #[arg(long, value_name = "PCAP")]
    capture: Option<PathBuf>,
}

fn seeds(text: &str) -> Result<Range<u64>> {
    let number = |text: &str| {
        text.trim()
            .parse::<u64>()
            .context("expected A..B, such as 0..1000")
    };
    let range = match text.split_once("..") {
        Some((start, end)) => number(start)?..number(end)?,
        None => number(text)?..number(text)?.saturating_add(1),
    };
    ensure!(
        !range.is_empty(),
        "that is no seed at all: B is not included"
    );
    Ok(range)
}

fn report(seed: u64, what: &str) {
    let scenario = Scenario::new(seed);
    eprintln!("seed {seed} {what}. It is:\n{scenario}Replay it: cargo xtask soak --seeds {seed}\n");
}

/// Runs one seed, on a thread of its own so that neither a panic nor a hang goes unreported.
fn attempt(seed: u64, capture: Option<PathBuf>) -> Option<Tally> {
    let (sender, receiver) = channel();
    let run = move || sender.send(Scenario::new(seed).run(capture.as_deref()));
    thread::Builder::new()
        .name(format!("seed {seed}"))
        .spawn(run)
        .expect("a thread starts");
    match receiver.recv_timeout(HANG) {
        Ok(tally) => return Some(tally),
        Err(RecvTimeoutError::Disconnected) => report(seed, "failed"),
        Err(RecvTimeoutError::Timeout) => {
            report(seed, "hangs");
            std::process::exit(1);
        }
    }
    None
}

fn main() -> Result<()> {
    let Options { seeds, capture } = Options::parse();
    ensure!(
        capture.is_none() || seeds.end - seeds.start == 1,
        "--capture needs a single seed"
    );
    let (start, left) = (Instant::now(), Mutex::new(seeds));
    let results = Mutex::new((0, Tally::default(), Vec::new()));
    let work = || {
        while let Some(seed) = { left.lock().unwrap().next() } {
            let tally = attempt(seed, capture.clone());
            let (clean, total, failed) = &mut *results.lock().unwrap();
            *total += tally.unwrap_or_default();
            *clean += u64::from(tally.is_some());
            failed.extend(tally.is_none().then_some(seed));
            if failed.len() >= MOST_FAILURES {
                break;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });
    let (
        clean,
        Tally {
            succeeded,
            failed,
            lost,
        },
        mut bad_seeds,
    ) = results.into_inner()?;
    println!("clean seeds: {clean}, in {:.0?}", start.elapsed());
    println!(
        "jobs among faults: {succeeded} succeeded, {failed} were told of an error, {lost} went down with their host"
    );
    bad_seeds.sort_unstable();
    ensure!(bad_seeds.is_empty(), "these seeds failed: {bad_seeds:?}");
    Ok(())
}
