//! How a guest is booted, and the QEMU command that does it.

use std::ffi::OsString;
use std::net::IpAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tavor_sim::chip::ChipConfig;

use super::clock;
use super::image::Image;

/// What a share must not cover.
const OWN_FOLDERS: [&str; 6] = ["/", "/boot", "/dev", "/lib", "/proc", "/sys"];
/// Each takes a PCI slot.
const SHARE_LIMIT: usize = 16;

/// The emulator copies strings a byte at a time, which Linux prefers if `erms` or `fsrm` is on, and
/// walks five levels of page table more slowly than four.
const CPU: &str = "max,erms=off,fsrm=off,la57=off";

/// Everything after `panic` only saves time. A starved guest misses the kernel's timer checks.
/// `init_on_alloc` must stay on: `ib_mthca` leaves part of each user region uninitialised.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 hostname=localhost quiet log_buf_len=1M oops=panic panic=-1 mitigations=off \
    cryptomgr.notests no_timer_check tsc=reliable nowatchdog audit=0 apparmor=0";

/// How to boot a guest.
#[derive(Clone, Debug)]
pub struct Boot {
    /// The name of the adapter that it takes. By default, the first free one.
    pub node: Option<String>,
    /// The addresses of `ib0`, each in a /24 or a /64. By default a rig's nth guest has 192.0.2.n
    /// and 2001:db8::n.
    pub addresses: Vec<IpAddr>,
    /// How many CPUs it has: 1 by default. They take turns on one thread of the host.
    pub cpus: u8,
    /// Its RAM in MiB: 1024 by default.
    pub memory: u32,
    /// Host folders that it sees read-only, at their own paths, besides `/usr` and `/etc`.
    pub shares: Vec<PathBuf>,
    /// Parameters for `ib_mthca`, such as `msi_x=0`.
    pub driver_parameters: Vec<String>,
    /// QEMU's kind of machine: `pc` by default.
    pub machine: &'static str,
    /// Changes its card, for example to hide the DDR.
    pub card: fn(&mut ChipConfig),
    /// Whether booting lasts until port 1 is Active and `ib0` can send, which needs a subnet
    /// manager. It does by default.
    pub wait_for_link: bool,
}

impl Default for Boot {
    fn default() -> Self {
        Self {
            node: None,
            addresses: Vec::new(),
            cpus: 1,
            memory: 1024,
            shares: Vec::new(),
            driver_parameters: Vec::new(),
            machine: "pc",
            card: |_| (),
            wait_for_link: true,
        }
    }
}

/// A host folder, and where the guest mounts it.
#[derive(Debug)]
pub(super) struct Share {
    pub(super) tag: String,
    pub(super) folder: PathBuf,
}

impl Boot {
    /// The shares, outer ones first. One named through a link appears under both its names.
    pub(super) fn resolve_shares(&self) -> Result<Vec<Share>> {
        let mut folders = Vec::new();
        for share in &self.shares {
            let refusal = || format!("cannot share {}", share.display());
            let real = share.canonicalize().with_context(refusal)?;
            ensure!(real.is_dir(), "{}: it is not a folder", refusal());
            let typed = path::absolute(share)?;
            let is_own = |folder: &Path| OWN_FOLDERS.iter().any(|own| folder == Path::new(own));
            ensure!(
                !is_own(&real) && !is_own(&typed),
                "{}: the guest needs its own",
                refusal()
            );
            let is_direct = typed.components().all(|part| part != Component::ParentDir);
            folders.extend(
                [Some(real), is_direct.then_some(typed)]
                    .into_iter()
                    .flatten(),
            );
        }
        // Programs are installed there too.
        folders.extend(Some(PathBuf::from("/opt")).filter(|opt| opt.is_dir()));
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        ensure!(
            folders.len() <= SHARE_LIMIT,
            "a guest can have at most {SHARE_LIMIT} shared folders, counting /opt"
        );
        let shares = folders.into_iter().enumerate().map(|(n, folder)| Share {
            tag: format!("share{n}"),
            folder,
        });
        Ok(shares.collect())
    }

    /// QEMU's command, less the HCA. The agent's line is its standard input, and the kernel's
    /// console its standard output. There is no network device.
    pub(super) fn qemu_command(&self, image: &Image, shares: &[Share]) -> Vec<OsString> {
        let options = format!(
            "qemu-system-x86_64 -machine {} -accel tcg -cpu {CPU} -smp {} -m {} -nodefaults -no-user-config \
             -display none -no-reboot -chardev file,id=console,path=/dev/stdout,append=on \
             -serial chardev:console -device virtio-serial-pci,max_ports=2 \
             -chardev socket,id=agent,fd=0 -device virtserialport,chardev=agent,nr=1",
            self.machine, self.cpus, self.memory
        );
        let mut words: Vec<OsString> = options.split(' ').map(OsString::from).collect();
        let arguments = format!("{KERNEL_ARGUMENTS} tsc_early_khz={}", clock::tsc_khz());
        words.extend(["-append".into(), arguments.into()]);
        words.extend(["-kernel".into(), image.kernel.clone().into()]);
        words.extend(["-initrd".into(), image.initramfs.clone().into()]);
        let fixed = [
            ("usr", Path::new("/usr")),
            ("etc", Path::new("/etc")),
            ("modules", &image.modules),
        ];
        let named = shares.iter().map(|share| (&*share.tag, &*share.folder));
        for (tag, folder) in fixed.into_iter().chain(named) {
            let mut option = OsString::from(format!(
                "local,mount_tag={tag},security_model=none,readonly=on,multidevs=remap,path="
            ));
            option.push(double_commas(folder));
            words.extend(["-virtfs".into(), option]);
        }
        words
    }
}

/// A path as the value of a QEMU option.
fn double_commas(path: &Path) -> OsString {
    let parts: Vec<_> = path
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .collect();
    OsString::from_vec(parts.join(&b",,"[..]))
}
