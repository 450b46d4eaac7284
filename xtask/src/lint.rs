//! `cargo xtask lint`.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const ULP_FEATURES: [&str; 8] = [
    "mad", "sa", "cm", "ipoib", "sdp", "smoltcp", "embassy", "defmt",
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(
        sh,
        "cargo clippy --workspace --all-targets -- --deny warnings"
    )
    .run()?;
    cmd!(sh, "cargo check --workspace").run()?;
    cmd!(
        sh,
        "cargo clippy -p tavor-hca -p tavor-ulp --all-features -- --deny warnings"
    )
    .run()?;
    for feature in ULP_FEATURES {
        let alone = ["--no-default-features", "--features", feature];
        cmd!(
            sh,
            "cargo clippy -p tavor-ulp {alone...} -- --deny warnings"
        )
        .run()?;
    }
    cmd!(sh, "cargo doc --workspace --no-deps --lib")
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
    Ok(())
}
