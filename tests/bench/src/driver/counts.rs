//! Instructions per operation, counted by callgrind, and the record of ours that guards them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tavor_bench::Row;

use crate::agreement;
use crate::operations::{COUNTED, Operation, Rig};
use crate::ours::Ours;
use crate::peer::Peer;
use crate::side::{DEPTH, Side};

/// The argument with which this program runs itself under callgrind.
pub const UNDER_CALLGRIND: &str = "under-callgrind";
const UNIT: &str = "instructions";
const GROWTH_PERCENT: f64 = 5.0;

pub fn rows() -> Result<Vec<Row>> {
    agreement::check()?;
    let row = |((_, name, target), counts)| Row::cost(name, UNIT, counts).target(target);
    let mut rows: Vec<_> = COUNTED.into_iter().zip(count()?).map(row).collect();
    rows.push(Row::mean(&rows).target(2.25));
    Ok(rows)
}

/// Our counts beside the recorded ones. Fails if any has grown, or if the drivers disagree.
pub fn check() -> Result<Vec<Row>> {
    agreement::check()?;
    let path = record_path();
    let advice = "`cargo xtask bench --record` records the present counts";
    let record = fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}; {advice}", path.display()))?;
    let (mut rows, mut grown) = (Vec::new(), String::new());
    for ((_, name, _), [now, _]) in COUNTED.into_iter().zip(count()?) {
        let figure = |line: &str| line.strip_prefix(name)?.trim().parse::<f64>().ok();
        let before = (record.lines().find_map(figure))
            .with_context(|| format!("{} has no count for {name}; {advice}", path.display()))?;
        if now > before * (1.0 + GROWTH_PERCENT / 100.0) {
            grown += &format!("  {name}: {now:.1}, from {before:.1}\n");
        }
        rows.push(Row::cost(name, UNIT, [now, before]));
    }
    ensure!(
        grown.is_empty(),
        "instruction counts grew by more than {GROWTH_PERCENT}%:\n{grown}If that is meant, {advice}"
    );
    Ok(rows)
}

pub fn record() -> Result<Vec<Row>> {
    let (mut rows, mut text) = (Vec::new(), String::new());
    for ((_, name, _), [ours, _]) in COUNTED.into_iter().zip(count()?) {
        text += &format!("{name:<28}{ours:6.1}\n");
        rows.push(Row::alone(name, UNIT, ours));
    }
    fs::write(record_path(), text)?;
    Ok(rows)
}

fn record_path() -> PathBuf {
    let name = format!("counts-{}.txt", std::env::consts::ARCH);
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// Ours and the peer's, for each of [`COUNTED`].
fn count() -> Result<Vec<[f64; 2]>> {
    let folder = tempfile::tempdir()?;
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=counts", "--quiet"])
        .args(["--toggle-collect=counted", "--dump-after=counted"])
        .arg(std::env::current_exe()?)
        .arg(UNDER_CALLGRIND)
        .current_dir(&folder)
        .output()
        .context("cannot start valgrind: sudo apt-get install valgrind")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "callgrind failed:\n{complaint}");
    let per_request = |dump: usize| -> Result<f64> {
        let text = fs::read_to_string(folder.path().join(format!("counts.{dump}")))?;
        let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
        Ok(total.context("callgrind gave no total")?.parse::<f64>()? / DEPTH as f64)
    };
    (0..COUNTED.len())
        .map(|index| Ok([per_request(2 * index + 1)?, per_request(2 * index + 2)?]))
        .collect()
}

/// Calls [`counted`] for each operation on each driver.
pub fn run_each() -> Result<Vec<Row>> {
    fn run<S: Side>(operation: Operation) -> Result<()> {
        let mut rig = Rig::<S>::new(operation)?;
        // The first round binds the library's symbols.
        rig.round(|work| work())?;
        rig.round(counted)
    }
    for (operation, ..) in COUNTED {
        run::<Ours>(operation)?;
        run::<Peer>(operation)?;
    }
    Ok(Vec::new())
}

/// Callgrind counts inside this, and writes a file each time that it returns.
#[unsafe(no_mangle)]
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // A tail call would leave no return.
    std::hint::black_box(());
}
