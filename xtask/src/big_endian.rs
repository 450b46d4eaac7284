//! `cargo xtask big-endian`: the layouts and the whole stack on a big-endian, 32-bit CPU.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::toolchain;

const TARGET: &str = "powerpc-unknown-linux-gnu";
const LINKER: &str = "powerpc-linux-gnu-gcc";
const EMULATOR: &str = "qemu-ppc-static";
const PACKAGES: &str = "-p tavor-ib -p tavor-hca -p tavor-ulp -p tavor-tests";
/// The layouts and the whole stack, then every kind of work request. Emulating more takes minutes.
const RUNS: [&str; 2] = [
    "--lib --test machine -- --skip search::",
    "--test driver posting::",
];

pub(crate) fn run(sh: &Shell) -> Result<()> {
    ensure!(
        [LINKER, EMULATOR]
            .iter()
            .all(|tool| cmd!(sh, "{tool} --version").read().is_ok()),
        "packages are missing; install them with: sudo apt-get install gcc-powerpc-linux-gnu libc6-dev-powerpc-cross qemu-user-static"
    );
    let setting = |name| format!("CARGO_TARGET_POWERPC_UNKNOWN_LINUX_GNU_{name}");
    for tests in RUNS {
        toolchain::cargo_for(sh, "test", TARGET, "std")?
            .args(PACKAGES.split(' ').chain(tests.split(' ')))
            // Optimising for one run would take longer than it saves.
            .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
            .env(setting("LINKER"), LINKER)
            .env(
                setting("RUNNER"),
                format!("{EMULATOR} -L /usr/powerpc-linux-gnu"),
            )
            .run()?;
    }
    Ok(())
}
