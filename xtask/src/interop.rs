//! `cargo xtask interop`.

use std::ffi::OsString;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Runs the tests that `arguments` select, one at a time: each guest can keep a core busy.
pub(crate) fn run(sh: &Shell, arguments: &[OsString]) -> Result<()> {
    crate::unikernel::build(sh)?;
    let selection = [
        "-p",
        "tavor-sim",
        "-p",
        "tavor-tests",
        "--features",
        "tavor-tests/unikernel",
    ];
    // Some of the tests start these programs as a user would.
    cmd!(sh, "cargo build {selection...} --bins").run()?;
    let test = cmd!(
        sh,
        "cargo test {selection...} --test interop -- {arguments...}"
    );
    let threads = sh.var_os("RUST_TEST_THREADS").unwrap_or("1".into());
    Ok(test.env("RUST_TEST_THREADS", threads).run()?)
}
