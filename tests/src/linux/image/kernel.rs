//! Fetches and unpacks Debian's stock kernel, without installing it.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::linux::packages::output;

/// The uncompressed kernel, within the unpacked folder.
pub(super) const IMAGE: &str = "vmlinux";
/// The modules, within the unpacked folder.
pub(super) const MODULES: &str = "lib/modules";

const NO_KERNEL: &str =
    "cannot fetch Debian's kernel; this needs Debian 12 on x86-64, after: sudo apt-get update";

/// Fills `folder` with the kernel that `linux-image-amd64` stands for.
pub(super) fn unpack(folder: &Path) -> Result<()> {
    let relations = output(
        Command::new("apt-cache")
            .args(["depends", "linux-image-amd64"])
            .env("LC_ALL", "C"),
    )
    .context(NO_KERNEL)?;
    let release = relations
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
        .context(NO_KERNEL)?;

    eprintln!("Fetching Debian's kernel {release}");
    let download = tempfile::tempdir_in(folder)?;
    output(
        Command::new("apt-get")
            .args(["download", &format!("linux-image-{release}")])
            .current_dir(&download),
    )
    .context(NO_KERNEL)?;
    let package = fs::read_dir(&download)?.next().context(NO_KERNEL)??;
    output(
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&package.path(), folder]),
    )?;
    output(
        Command::new("/sbin/depmod")
            .arg("--basedir")
            .arg(folder)
            .arg(release),
    )?;
    decompress(
        &folder.join(format!("boot/vmlinuz-{release}")),
        &folder.join(IMAGE),
    )
}

/// The release of the kernel unpacked in `folder`.
pub(super) fn release(folder: &Path) -> Result<std::ffi::OsString> {
    let entry = fs::read_dir(folder.join(MODULES))?.next();
    Ok(entry
        .context("the cached kernel has no modules")??
        .file_name())
}

/// Takes the ELF kernel out of a bzImage. An emulated CPU would spend most of each boot on that.
fn decompress(compressed: &Path, plain: &Path) -> Result<()> {
    // Offsets in the x86 boot protocol's setup header.
    const SETUP_SECTORS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;

    let image = fs::read(compressed)?;
    let offset = image
        .get(PAYLOAD_OFFSET..)
        .and_then(<[u8]>::first_chunk)
        .context("the kernel image is cut short")?;
    let start =
        (u64::from(image[SETUP_SECTORS]) + 1) * 512 + u64::from(u32::from_le_bytes(*offset));
    let mut payload = File::open(compressed)?;
    payload.seek(SeekFrom::Start(start))?;
    output(
        Command::new("xz")
            .args(["--decompress", "--single-stream"])
            .stdin(payload)
            .stdout(File::create(plain)?),
    )?;
    Ok(())
}
