//! `cargo xtask big-endian`: the layouts and the whole stack on a big-endian, 32-bit CPU.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::toolchain;

const TARGET: &str = "powerpc-unknown-linux-gnu";
const LINKER: &str = "powerpc-linux-gnu-gcc";
const EMULATOR: &str = "qemu-ppc-static";
const TESTS: &str =
    "-p tavor-ib -p tavor-hca -p tavor-ulp -p tavor-tests --lib --test machine --test driver";

pub(crate) fn run(sh: &Shell) -> Result<()> {
    ensure!(
        [LINKER, EMULATOR]
            .iter()
            .all(|tool| cmd!(sh, "{tool} --version").read().is_ok()),
        "packages are missing; install them with: sudo apt-get install gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user-static"
    );
    let setting = |name| format!("CARGO_TARGET_POWERPC_UNKNOWN_LINUX_GNU_{name}");
    toolchain::cargo_for(sh, "test", TARGET, "std")?
        .args(TESTS.split(' '))
        .env(setting("LINKER"), LINKER)
        .env(
            setting("RUNNER"),
            format!("{EMULATOR} -L /usr/powerpc-linux-gnu"),
        )
        .run()?;
    Ok(())
}
