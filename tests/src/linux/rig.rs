//! A served fabric for a test to boot guests on.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, anyhow, ensure};
use tavor_sim::chip::{Chip, ChipConfig};
use tavor_sim::fabric::{Builder, SharedFabric};
use tavor_sim::serve::{Event, Listener, Server, ServerThread};
use tempfile::TempDir;

use super::{Boot, Guest, PATIENCE, packages};

/// If set, the guests' chips print their trace.
const TRACE_VARIABLE: &str = "TAVOR_TRACE";

/// A fabric on the wall clock, served by a thread of its own.
#[derive(Debug)]
pub struct Rig {
    server: ServerThread,
    fabric: SharedFabric,
    folder: TempDir,
    /// How to change the card of each guest that is about to join.
    cards: Sender<fn(&mut ChipConfig)>,
    complaints: Receiver<String>,
    expected_warnings: Vec<&'static str>,
    booted: u8,
}

impl Rig {
    /// Builds a fabric and serves it.
    pub fn new(fabric: Builder) -> Result<Self> {
        Self::on(fabric.build()?.into())
    }

    /// Serves a fabric that may have hosts on it already.
    pub fn on(fabric: SharedFabric) -> Result<Self> {
        packages::require(&[packages::BOOT, packages::TOOLS].concat())?;
        let (complain, complaints) = mpsc::channel();
        let mut server = Server::new(fabric.clone(), move |node, event| {
            let line = format!("{node}: {event}");
            eprintln!("{line}");
            if matches!(event, Event::Violation(_) | Event::Expelled(_)) {
                complain.send(line).ok();
            }
        })?;
        server.set_trace(env::var_os(TRACE_VARIABLE).is_some());
        let (cards, next_card) = mpsc::channel::<fn(&mut ChipConfig)>();
        server.configure_chips(move |config| {
            if let Some(change) = next_card.try_iter().last() {
                change(config);
            }
        });
        let folder = tempfile::tempdir()?;
        server.listen(Listener::bind(&folder.path().join("socket"))?);
        Ok(Self {
            server: server.spawn()?,
            fabric,
            folder,
            cards,
            complaints,
            expected_warnings: Vec::new(),
            booted: 0,
        })
    }

    /// The fabric, for hosts on our stack and for faults. While it is locked, the guests stand still.
    pub fn fabric(&self) -> &SharedFabric {
        &self.fabric
    }

    /// The server's socket, for other virtual machines to join.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// Boots guests, all at once.
    pub fn boot<const N: usize>(&mut self, mut boots: [Boot; N]) -> Result<[Guest; N]> {
        let mut guests = Vec::new();
        for boot in &mut boots {
            self.booted += 1;
            if boot.addresses.is_empty() {
                boot.addresses = vec![
                    Ipv4Addr::new(192, 0, 2, self.booted).into(),
                    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.booted.into()).into(),
                ];
            }
            self.cards
                .send(boot.card)
                .map_err(|_| anyhow!("the server has stopped"))?;
            guests.push(Guest::launch(&self.socket(), boot)?);
        }
        thread::scope(|scope| {
            let booting: Vec<_> = guests
                .iter()
                .map(|guest| scope.spawn(|| guest.set_up()))
                .collect();
            booting
                .into_iter()
                .try_for_each(|thread| thread.join().expect("booting does not panic"))
        })?;
        Ok(guests.try_into().expect("each boot made a guest"))
    }

    /// Calls `done` until it returns true, with short sleeps between, for at most [`PATIENCE`].
    pub fn wait_until(&self, what: &str, mut done: impl FnMut() -> bool) -> Result<()> {
        let start = Instant::now();
        while !done() {
            ensure!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Lets the guests' kernels print warnings that contain `part`. Say why where you call this.
    pub fn expect_warning(&mut self, part: &'static str) {
        self.expected_warnings.push(part);
    }

    /// Ends the guests and the server. Fails if a kernel printed a warning that was not expected, or
    /// if any driver on the fabric broke the chip's contract.
    pub fn finish(mut self, guests: impl IntoIterator<Item = Guest>) -> Result<()> {
        let mut complaints = Vec::new();
        // All stay up meanwhile: a kernel may well warn when its peer vanishes.
        let guests: Vec<_> = guests.into_iter().collect();
        for guest in &guests {
            let warnings = guest.kernel_warnings(&self.expected_warnings)?;
            complaints.extend(
                warnings
                    .iter()
                    .map(|line| format!("{}: kernel: {line}", guest.node())),
            );
        }
        drop(guests);
        self.server.stop()?;
        complaints.extend(self.complaints.try_iter());

        let mut fabric = self.fabric.lock();
        for node in fabric.nodes() {
            let violations = fabric.node::<Chip>(node).map_or(&[][..], Chip::violations);
            let name = fabric.name(node).unwrap_or_default();
            complaints.extend(
                violations
                    .iter()
                    .map(|broken| format!("{name}: {}", Event::Violation(broken))),
            );
        }
        fabric.finish_capture()?;
        ensure!(
            complaints.is_empty(),
            "the run was not clean:\n{}",
            complaints.join("\n")
        );
        Ok(())
    }
}
