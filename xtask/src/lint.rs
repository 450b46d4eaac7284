//! `cargo xtask lint`.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{toolchain, unikernel};

const ULP_FEATURES: [&str; 8] = [
    "mad", "sa", "cm", "ipoib", "sdp", "smoltcp", "embassy", "defmt",
];
const STRICT: [&str; 3] = ["--", "--deny", "warnings"];
const FOOTPRINT: &str = "tests/footprint/Cargo.toml";
/// The workspaces besides the main one that build for the host.
const OTHERS: [&str; 3] = [
    "tests/bench/Cargo.toml",
    "tests/fuzz/Cargo.toml",
    "tests/verbs/Cargo.toml",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also run clippy on the separate workspaces, which need other targets and Debian's packages
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    for manifest in ["Cargo.toml", "examples/unikernel/Cargo.toml", FOOTPRINT]
        .iter()
        .chain(&OTHERS)
    {
        cmd!(sh, "cargo fmt --all --check --manifest-path {manifest}").run()?;
    }
    cmd!(
        sh,
        "cargo clippy --workspace --all-targets --features tavor-tests/unikernel {STRICT...}"
    )
    .run()?;
    cmd!(
        sh,
        "cargo check --workspace --features tavor-tests/unikernel"
    )
    .run()?;
    cmd!(
        sh,
        "cargo clippy -p tavor-hca -p tavor-ulp --all-features {STRICT...}"
    )
    .run()?;
    for feature in ULP_FEATURES {
        cmd!(
            sh,
            "cargo clippy -p tavor-ulp --no-default-features --features {feature} {STRICT...}"
        )
        .run()?;
    }
    cmd!(
        sh,
        "cargo doc --workspace --no-deps --lib --features tavor-tests/unikernel"
    )
    .env("RUSTDOCFLAGS", "--deny warnings")
    .run()?;

    let tree = cmd!(
        sh,
        "cargo tree -p tavor-ulp --all-features --edges normal,build"
    )
    .read()?;
    ensure!(
        !tree.contains("tavor-hca"),
        "tavor-ulp must not depend on the driver:\n{tree}"
    );

    if args.all {
        for manifest in OTHERS {
            cmd!(sh, "cargo clippy --all-targets --manifest-path {manifest} --target-dir target {STRICT...}").run()?;
        }
        toolchain::cargo_for(sh, "clippy", crate::cross::SMALLEST, "core")?
            .args([
                "--release",
                "--manifest-path",
                FOOTPRINT,
                "--target-dir",
                "target/bare",
            ])
            .args(STRICT)
            .run()?;
        unikernel::cargo(sh, "clippy", &[&["--release"][..], &STRICT].concat())?;
    }
    Ok(())
}
