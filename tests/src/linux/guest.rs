//! A running Linux guest.

use std::fs::File;
use std::io::{Read, Seek};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tavor_sim::{qemu, serve};

use super::boot::Share;
use super::channel::Channel;
use super::image::Image;
use super::{Boot, Command, Job, Output, PATIENCE, warnings};

/// Stock Debian in QEMU, whose only network device is the simulated HCA, `mthca0`. Dropping it
/// kills QEMU, and shows any errors from its console.
#[derive(Debug)]
pub struct Guest {
    qemu: Child,
    channel: Arc<Channel>,
    /// What QEMU and the kernel's console have printed.
    log: File,
    node: String,
    boot: Boot,
    shares: Vec<Share>,
}

impl Guest {
    /// Starts a guest on the fabric that is served at `socket`, without waiting for it.
    pub(super) fn launch(socket: &Path, boot: &Boot) -> Result<Self> {
        let shares = boot.resolve_shares()?;
        let image = Image::prepare()?;
        let (mut command, plug) = qemu::add_hca(&boot.qemu_command(&image, &shares))?;
        let node = serve::join(socket, plug, boot.node.as_deref())?;
        let (line, their_line) = UnixStream::pair()?;
        line.set_write_timeout(Some(PATIENCE))?;
        let log = tempfile::Builder::new()
            .append(true)
            .tempfile()?
            .into_file();
        let channel = Channel::new(line)?;
        let qemu = command
            .stdin(OwnedFd::from(their_line))
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()
            .context("cannot start QEMU")?;
        Ok(Self {
            qemu,
            channel,
            log,
            node,
            boot: boot.clone(),
            shares,
        })
    }

    /// Waits for the guest to boot, and brings it to the state that its [`Boot`] describes.
    pub(super) fn set_up(&self) -> Result<()> {
        const MOUNT: &str =
            r#"mkdir -p "$2"; /boot/busybox mount -t 9p -o ro,cache=mmap,msize=512000 "$1" "$2""#;

        let booted = self.channel.wait_until_ready(PATIENCE);
        booted.context("the guest did not boot")?;
        for Share { tag, folder } in &self.shares {
            let words = ["sh", "-ec", MOUNT, "sh", tag].map(Path::new);
            self.run(Command::exec(words.into_iter().chain([&**folder])))?;
        }
        self.load_driver(&self.boot.driver_parameters)?;
        if self.boot.wait_for_link {
            self.wait_for_link()?;
        }
        Ok(())
    }

    /// Whether `path` lies in one of its shared folders.
    pub(super) fn sees(&self, path: &Path) -> bool {
        self.shares
            .iter()
            .any(|share| path.starts_with(&share.folder))
    }

    /// The name of its adapter in the fabric.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The first address of its `ib0`.
    pub fn address(&self) -> IpAddr {
        self.boot.addresses[0]
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub fn run(&self, command: impl Into<Command>) -> Result<String> {
        self.spawn(command)?.success()
    }

    /// Runs a command that may fail.
    pub fn output(&self, command: impl Into<Command>) -> Result<Output> {
        self.spawn(command)?.wait()
    }

    /// Starts a command and leaves it running.
    pub fn spawn(&self, command: impl Into<Command>) -> Result<Job> {
        self.channel.start(command.into())
    }

    /// Repeats a shell condition in the guest until it holds.
    pub fn wait_until(&self, condition: &str) -> Result<()> {
        self.run(repeat_until(condition)).map(drop)
    }

    /// Waits until something in the guest listens on a TCP port.
    pub fn wait_for_listener(&self, port: u16) -> Result<()> {
        self.wait_until(&listens_on(port))
    }

    /// Runs a ping-pong or perftest program in `server`, and then here as its client. Both must
    /// succeed. Returns what the server and then the client printed.
    pub fn exchange(&self, server: &Self, tool: &str) -> Result<String> {
        const RENDEZVOUS_PORT: u16 = 18515;

        let serving = server.spawn(tool)?;
        let listening = server.spawn(repeat_until(&listens_on(RENDEZVOUS_PORT)))?;
        listening.wait_unless(&serving)?;
        ensure!(
            !serving.is_finished(),
            "the server `{tool}` ended early:\n{}",
            serving.output().text()
        );
        let report = self
            .run(format!("{tool} {}", server.address()))
            .with_context(|| format!("the server printed: {}", serving.output().text()))?;
        Ok(serving.success()? + &report)
    }

    /// Waits until port 1 is Active and `ib0` has joined its broadcast group.
    pub fn wait_for_link(&self) -> Result<()> {
        self.wait_until("read state </sys/class/net/ib0/operstate && [ $state = up ]")
            .context("ib0 did not come up; is a subnet manager running?")
    }

    /// Loads `ib_mthca` with `parameters` and the modules above it, and configures `ib0`. Booting
    /// does this, so it is for use after `rmmod ib_mthca`.
    pub fn load_driver(&self, parameters: &[impl AsRef<str>]) -> Result<()> {
        let parameters = parameters.iter().map(AsRef::as_ref);
        // The driver sleeps for a second after its reset, which leaves time to load the rest.
        self.run("modprobe ib_uverbs")?;
        let driver = self.spawn(Command::exec(
            ["modprobe", "ib_mthca"].into_iter().chain(parameters),
        ))?;
        self.run("modprobe --all ib_umad ib_ipoib rdma_ucm")?;
        driver.success()?;

        let addresses = self.boot.addresses.iter().map(|address| match address {
            IpAddr::V4(address) => format!("address add {address}/24 broadcast + dev ib0\n"),
            IpAddr::V6(address) => format!("address add {address}/64 dev ib0 nodad\n"),
        });
        let batch: String = addresses.chain(["link set ib0 up\n".into()]).collect();
        let configured = self.run(Command::exec(["ip", "-batch", "-"]).input(batch));
        configured.map(drop).with_context(|| {
            let log = self.kernel_warnings(&[]).unwrap_or_default().join("\n");
            format!("cannot configure ib0; the kernel says:\n{log}")
        })
    }

    /// The kernel's warnings and errors so far, but for the harmless ones and any that contain one
    /// of `expected`.
    pub(super) fn kernel_warnings(&self, expected: &[&str]) -> Result<Vec<String>> {
        let log = self.run(Command::exec([
            "/boot/busybox",
            "dmesg",
            "-r",
            "-s",
            "4194304",
        ]))?;
        Ok(warnings::unexpected(&log, expected))
    }

    /// What QEMU and the kernel's console have printed: only errors, and a panic if there was one.
    fn console(&self) -> String {
        let (mut log, mut bytes) = (&self.log, Vec::new());
        log.rewind().and_then(|()| log.read_to_end(&mut bytes)).ok();
        String::from_utf8_lossy_owned(bytes)
    }
}

fn repeat_until(condition: &str) -> String {
    format!("until {condition}; do sleep 0.1; done")
}

fn listens_on(port: u16) -> String {
    format!("grep -q ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6")
}

impl Drop for Guest {
    fn drop(&mut self) {
        for line in self
            .console()
            .lines()
            .filter(|line| !warnings::is_harmless(line))
        {
            eprintln!("{line}");
        }
        self.qemu.kill().and_then(|()| self.qemu.wait()).ok();
    }
}
