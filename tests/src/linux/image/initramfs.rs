//! Builds the guest's first file system: busybox, the agent, and the modules that reach the host.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::kernel;
use crate::linux::packages::output;

/// The archive, within the built folder.
pub(super) const ARCHIVE: &str = "initramfs.cpio";

const INIT: &str = include_str!("init.sh");
const AGENT: [(&str, &str); 2] = [
    ("main.rs", include_str!("agent/main.rs")),
    ("wire.rs", include_str!("agent/wire.rs")),
];
const MODULES: [&str; 4] = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p"];

/// A name that changes with the contents, so that checkouts can share a cache.
pub(super) fn name() -> String {
    let mut hasher = DefaultHasher::new();
    (INIT, AGENT, MODULES).hash(&mut hasher);
    format!("initramfs-{:016x}", hasher.finish())
}

/// Leaves [`ARCHIVE`] in `folder`, for the kernel unpacked at `kernel`.
pub(super) fn build(kernel: &Path, folder: &Path) -> Result<()> {
    let root = tempfile::tempdir_in(folder)?;
    let boot = root.path().join("boot");
    fs::create_dir(&boot)?;
    let init = root.path().join("init");
    fs::write(&init, INIT)?;
    fs::set_permissions(&init, Permissions::from_mode(0o755))?;
    fs::copy("/bin/busybox", boot.join("busybox"))?;
    copy_modules(kernel, &boot)?;
    compile_agent(folder, &boot.join("agent"))?;

    let list = folder.join("contents");
    output(
        Command::new("find")
            .args([".", "-mindepth", "1"])
            .current_dir(&root)
            .stdout(File::create(&list)?),
    )?;
    output(
        Command::new("cpio")
            .args(["--create", "--format=newc", "--owner=0:0"])
            .current_dir(&root)
            .stdin(File::open(&list)?)
            .stdout(File::create(folder.join(ARCHIVE))?),
    )?;
    Ok(())
}

/// Copies [`MODULES`] and what they depend on, numbered in the order of loading.
fn copy_modules(kernel: &Path, boot: &Path) -> Result<()> {
    let plan = output(
        Command::new("/sbin/modprobe")
            .args(["--config=/dev/null", "--show-depends", "--dirname"])
            .arg(kernel)
            .arg("--set-version")
            .arg(kernel::release(kernel)?)
            .arg("--all")
            .args(MODULES),
    )?;
    let mut copied = Vec::new();
    for module in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
        if !copied.contains(&module) {
            fs::copy(
                module.trim_end(),
                boot.join(format!("{:02}.ko", copied.len())),
            )?;
            copied.push(module);
        }
    }
    Ok(())
}

/// The agent needs only `std`, so the compiler builds it directly, whatever cargo is busy with.
fn compile_agent(sources: &Path, program: &Path) -> Result<()> {
    for (name, text) in AGENT {
        fs::write(sources.join(name), text)?;
    }
    output(
        Command::new("rustc")
            .args(["--edition=2024", "-Copt-level=1", "-Cpanic=abort"])
            .args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols", "-o"])
            .arg(program)
            .arg(sources.join("main.rs")),
    )?;
    Ok(())
}
