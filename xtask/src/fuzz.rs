//! `cargo xtask fuzz` and `cargo xtask soak`.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// Runs one of the test crate's programs. The profile is that of the tests, which checks for
/// overflow and is likely to have been built already.
pub(crate) fn run(program: &str, arguments: &[OsString]) -> Result<ExitCode> {
    let status = Command::new("cargo")
        .args(["run", "--package", "tavor-tests", "--bin", program])
        .arg("--manifest-path")
        .arg(crate::root().join("Cargo.toml"))
        .arg("--")
        .args(arguments)
        .status()
        .context("cannot start cargo")?;
    Ok(ExitCode::from(u8::from(!status.success())))
}
