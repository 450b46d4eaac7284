//! `cargo xtask memcheck`: the tests that use several threads or processes, under valgrind.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// Valgrind runs one thread at a time, so without fair turns one that polls starves the others.
const VALGRIND: &str = "valgrind --quiet --error-exitcode=1 --fair-sched=yes --trace-children=yes \
    --leak-check=full";
/// Cargo's arguments, and more of valgrind's.
const RUNS: [(&str, &str); 3] = [
    (
        "test --workspace --test machine --test cm --test fabric -- threads:: subcontexts:: wall_clock::",
        "",
    ),
    // Loom switches between small stacks, which must not be taken for frames of one.
    (
        "test --workspace --test portable interleavings::",
        "--max-stackframe=16000",
    ),
    ("run --example subcontexts", ""),
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    ensure!(
        cmd!(sh, "valgrind --version").read().is_ok(),
        "valgrind is missing; install it with: sudo apt-get install valgrind"
    );
    let suppressions = crate::root().join("xtask/memcheck.supp");
    let suppressions = format!("--suppressions={}", suppressions.display());
    for (arguments, options) in RUNS {
        let runner = [VALGRIND, options]
            .into_iter()
            .flat_map(str::split_whitespace);
        let runner: Vec<_> = runner.chain([&*suppressions]).collect();
        let runner = format!("target.'cfg(unix)'.runner={runner:?}");
        let arguments = arguments.split_whitespace();
        cmd!(sh, "cargo --config {runner} {arguments...}")
            .quiet()
            .run()?;
    }
    Ok(())
}
