//! What the benchmark programs share: how a figure is timed, and how it is printed.

mod row;
mod timing;

use std::process::ExitCode;

use anyhow::{Context, Result};
pub use row::Row;
pub use timing::{best_of, cpu_seconds};

/// A group's name, and what measures it.
pub type Group = (&'static str, fn() -> Result<Vec<Row>>);

/// Runs the one of `groups` that the first argument names. A second, `--json`, picks that format.
pub fn run(groups: &[Group]) -> ExitCode {
    let attempt = || {
        let mut arguments = std::env::args().skip(1);
        let name = arguments.next().context("name a group")?;
        let json = arguments.next().is_some_and(|flag| flag == "--json");
        let group = groups.iter().find(|group| group.0 == name);
        let (_, measure) = group.with_context(|| format!("there is no group {name}"))?;
        row::print(&name, &measure()?, json).map_err(anyhow::Error::from)
    };
    attempt().map_or_else(
        |error: anyhow::Error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
