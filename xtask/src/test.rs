//! `cargo xtask test`.

use std::ffi::OsString;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Runs the tests that `arguments` select, or with none every test and example.
pub(crate) fn run(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    cmd!(sh, "cargo test --workspace {arguments...}").run()?;
    if arguments.is_empty() {
        for path in sh.read_dir("sim/examples")? {
            let name = path.file_stem().context("an example has a name")?;
            cmd!(sh, "cargo run --quiet --example {name}").run()?;
        }
    }
    Ok(())
}
