//! `cargo xtask unikernel`.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{root, toolchain};

const TARGET: &str = "x86_64-unknown-none";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    build(sh)?;
    let program = "--package tavor-tests --features unikernel --bin tavor-unikernel".split(' ');
    Ok(cmd!(sh, "cargo run {program...}").run()?)
}

/// Builds the kernel, and tells later commands where its image is.
pub(crate) fn build(sh: &Shell) -> Result<()> {
    cargo(sh, "build", &["--release"])?;
    let image = root()
        .join("target/unikernel")
        .join(TARGET)
        .join("release/tavor-unikernel");
    sh.set_var("TAVOR_UNIKERNEL", image);
    Ok(())
}

/// Runs cargo in the kernel's own folder, whose settings it needs.
pub(crate) fn cargo(sh: &Shell, subcommand: &str, arguments: &[&str]) -> Result<()> {
    let _inside = sh.push_dir("examples/unikernel");
    let cargo = toolchain::cargo_for(sh, subcommand, TARGET, "core")?;
    Ok(cargo
        .env("CARGO_TARGET_DIR", root().join("target/unikernel"))
        .args(arguments)
        .run()?)
}
