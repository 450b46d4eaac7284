//! `cargo xtask package`: the crates as a user gets them, outside the checkout.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::root;

const CRATES: [&str; 4] = ["tavor-ib", "tavor-hca", "tavor-ulp", "tavor-sim"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

const FIRMWARE_MANIFEST: &str = r#"
[package]
name = "firmware"
edition = "2024"

[lib]
path = "lib.rs"
crate-type = ["staticlib"]

[dependencies]
tavor-hca = "*"
tavor-ib = "*"
tavor-ulp = "*"

[profile.dev]
panic = "abort"
"#;

/// With `std` it would have two panic handlers, and with `alloc` no allocator, and not build.
const FIRMWARE: &str = r#"
#![no_std]

use tavor_hca::{Device, platform::Platform};

pub fn poll<P: Platform>(stack: &mut tavor_ulp::Stack<Device<P>>, now: tavor_ib::Instant) -> bool {
    stack.poll(now)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
"#;

pub(crate) fn run(sh: &Shell) -> Result<()> {
    let (root, outside) = (root(), sh.create_temp_dir()?);
    let target = root.join("target/outside");
    // Unoptimised, since this is about what the packages hold.
    sh.set_var("CARGO_TARGET_DIR", &target);
    sh.set_var("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    let packages = CRATES.into_iter().flat_map(|name| ["--package", name]);
    cmd!(sh, "cargo package --no-verify {packages...}").run()?;
    sh.change_dir(outside.path());

    let repository = format!("file://{}", root.display());
    cmd!(
        sh,
        "cargo install --debug --locked --root from-git --git {repository} tavor-sim"
    )
    .run()?;
    cmd!(sh, "from-git/bin/tavor-sim demo").run()?;

    let mut patches = String::from("[patch.crates-io]\n");
    for name in CRATES {
        cmd!(sh, "tar -xzf {target}/package/{name}-{VERSION}.crate").run()?;
        if name != "tavor-sim" {
            patches += &format!("{name}.path = \"{name}-{VERSION}\"\n");
        }
    }
    sh.write_file(".cargo/config.toml", patches)?;
    cmd!(
        sh,
        "cargo install --debug --root from-package --path tavor-sim-{VERSION}"
    )
    .run()?;
    cmd!(sh, "from-package/bin/tavor-sim demo").run()?;

    sh.write_file("firmware/Cargo.toml", FIRMWARE_MANIFEST)?;
    sh.write_file("firmware/lib.rs", FIRMWARE)?;
    Ok(cmd!(sh, "cargo build --manifest-path firmware/Cargo.toml").run()?)
}
