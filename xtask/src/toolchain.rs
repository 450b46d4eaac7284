//! Building for other targets, with or without their standard library installed.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

/// `cargo SUBCOMMAND --target TARGET`, which builds `library` from source if it is not installed.
pub(crate) fn cargo_for<'a>(
    sh: &'a Shell,
    subcommand: &str,
    target: &str,
    library: &str,
) -> Result<Cmd<'a>> {
    let rustlib = PathBuf::from(cmd!(sh, "rustc --print sysroot").read()?).join("lib/rustlib");
    let cargo = cmd!(sh, "cargo {subcommand} --target {target}");
    if rustlib.join(target).join("lib").exists() {
        return Ok(cargo);
    }
    ensure!(
        rustlib.join("src/rust/library").exists(),
        "Rust has no library for {target}: run `rustup target add {target}` or `rustup component add rust-src`"
    );
    Ok(cargo
        .arg(format!("-Zbuild-std={library}"))
        .env("RUSTC_BOOTSTRAP", "1"))
}
