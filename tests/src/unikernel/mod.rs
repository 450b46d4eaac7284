//! The example unikernel in QEMU, on the simulated fabric.

use std::env;
use std::ffi::OsString;
use std::io::{BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::process::{Child, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use defmt_decoder::{DecodeError, Table};
use tavor_sim::qemu::{self, Plug};

use crate::linux::{packages, require};

/// Where the kernel serves.
pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 50));
/// The port of its echo servers.
pub const PORT: u16 = 7;

/// Names the kernel's image, which `cargo xtask` builds.
const IMAGE_VARIABLE: &str = "TAVOR_UNIKERNEL";
const QEMU: &str = "qemu-system-x86_64 -accel tcg -cpu max -m 32 -nodefaults -display none \
                    -no-reboot -serial stdio -device isa-debug-exit,iobase=0xf4 -kernel";
/// QEMU's status when the kernel's `main` returns.
const CLEAN_EXIT: i32 = 0x21;

/// A running kernel, whose log is decoded and printed as it comes. Dropping this ends QEMU.
#[derive(Debug)]
pub struct Unikernel {
    qemu: Child,
    log: Option<JoinHandle<Result<Vec<String>>>>,
}

impl Unikernel {
    /// Starts QEMU, once `attach` has given its card to a server.
    pub fn boot(attach: impl FnOnce(Plug) -> Result<()>) -> Result<Self> {
        require(&[packages::QEMU])?;
        let image = env::var_os(IMAGE_VARIABLE)
            .context("run this through `cargo xtask`, which builds the kernel")?;
        let table =
            Table::parse(&std::fs::read(&image)?)?.context("the kernel has no defmt table")?;
        let words: Vec<_> = QEMU.split(' ').map(OsString::from).chain([image]).collect();
        let (mut command, plug) = qemu::add_hca(&words)?;
        attach(plug)?;
        let mut qemu = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let serial = qemu.stdout.take().expect("it is piped");
        Ok(Self {
            qemu,
            log: Some(thread::spawn(move || decode(&table, serial))),
        })
    }

    /// Whether QEMU has ended.
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.qemu.try_wait(), Ok(None))
    }

    /// Asks the kernel to shut down, which it does within five seconds.
    pub fn ask_to_stop(&mut self) -> Result<()> {
        let serial = self.qemu.stdin.as_mut().expect("it is piped");
        serial
            .write_all(b"\n")
            .context("the kernel has ended already")
    }

    /// Fails unless the kernel has shut down cleanly, having been woken by its card.
    pub fn finish(mut self) -> Result<()> {
        let status = self
            .qemu
            .try_wait()?
            .context("the kernel is still running")?;
        let log = self.log.take().expect("only this takes it").join();
        let log = log.map_err(|_| anyhow!("the log's decoder panicked"))??;
        ensure!(
            status.code() == Some(CLEAN_EXIT),
            "the kernel failed: QEMU's {status}"
        );
        let taken = log
            .iter()
            .find_map(|line| line.strip_prefix("MSI-X interrupts taken: "));
        ensure!(
            taken.is_some_and(|count| count != "0"),
            "the kernel took no MSI-X interrupt"
        );
        Ok(())
    }
}

impl Drop for Unikernel {
    fn drop(&mut self) {
        // It has usually ended by itself.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// Prints each line of the log, and returns their messages.
fn decode(table: &Table, serial: impl Read) -> Result<Vec<String>> {
    let (mut decoder, mut messages) = (table.new_stream_decoder(), Vec::new());
    for byte in BufReader::new(serial).bytes() {
        decoder.received(&[byte?]);
        match decoder.decode() {
            Ok(frame) => {
                println!("kernel | {}", frame.display(false));
                messages.push(frame.display_message().to_string());
            }
            Err(DecodeError::UnexpectedEof) => {}
            Err(malformed) => return Err(malformed).context("the kernel's log"),
        }
    }
    Ok(messages)
}
