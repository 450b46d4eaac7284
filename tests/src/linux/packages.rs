//! The Debian packages that guests and their suites need.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A Debian package, and a file by which to know that it is installed.
#[derive(Clone, Copy, Debug)]
pub struct Package {
    /// Its name, for `apt-get install`.
    pub name: &'static str,
    /// The absolute path of one of its files.
    pub file: &'static str,
}

impl Package {
    /// The package `name`, which installs `file`.
    pub const fn new(name: &'static str, file: &'static str) -> Self {
        Self { name, file }
    }
}

/// The emulator of a PC.
pub(crate) const QEMU: Package = Package::new("qemu-system-x86", "/usr/bin/qemu-system-x86_64");

/// What every guest needs.
pub(super) const BOOT: &[Package] = &[
    QEMU,
    // The dynamically linked `busybox` package installs the same program, but not this file.
    Package::new(
        "busybox-static",
        "/var/lib/dpkg/info/busybox-static.md5sums",
    ),
    Package::new("cpio", "/bin/cpio"),
    Package::new("kmod", "/sbin/modprobe"),
    Package::new("xz-utils", "/usr/bin/xz"),
    Package::new("iproute2", "/bin/ip"),
];

/// The InfiniBand and IP tools that the suites run in guests.
pub(super) const TOOLS: &[Package] = &[
    Package::new("iputils-ping", "/bin/ping"),
    Package::new("ibverbs-providers", "/etc/libibverbs.d/mthca.driver"),
    Package::new("ibverbs-utils", "/usr/bin/ibv_devinfo"),
    Package::new("rdmacm-utils", "/usr/bin/rping"),
    Package::new("infiniband-diags", "/usr/sbin/ibnetdiscover"),
    Package::new("opensm", "/usr/sbin/opensm"),
    Package::new("perftest", "/usr/bin/ib_write_bw"),
    Package::new("iperf3", "/usr/bin/iperf3"),
];

/// Fails with the command that installs whichever of `packages` are missing.
pub fn require(packages: &[Package]) -> Result<()> {
    let missing: Vec<_> = packages
        .iter()
        .filter(|package| !Path::new(package.file).exists())
        .map(|package| package.name)
        .collect();
    ensure!(
        missing.is_empty(),
        "packages are missing; install them with: sudo apt-get install {}",
        missing.join(" ")
    );
    Ok(())
}

/// Runs a program on the host and returns what it printed.
pub(super) fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::piped())
        .output()
        .with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy_owned(output.stdout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_missing_packages_are_named() {
        let packages = [
            Package::new("absent", "/nonexistent/a"),
            Package::new("present", "/"),
            Package::new("gone", "/nonexistent/b"),
        ];
        let message = require(&packages).unwrap_err().to_string();
        assert!(message.ends_with("sudo apt-get install absent gone"));
    }
}
