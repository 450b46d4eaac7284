//! The fabric of a command-line program: a server, and the peers that its options ask for.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Event, Server};
use crate::capture::Output;
use crate::fabric::{Fabric, FabricError, FabricOptions};
use crate::host::{HostConfig, Peer, Testbed};
use crate::machine::MachineConfig;

/// The options of a command that runs one virtual machine: which fabric it joins, and where.
#[derive(Clone, Debug, clap::Args)]
pub struct SessionOptions {
    /// Join the fabric of the `tavor-sim serve` at this socket, and make none
    #[arg(long, value_name = "PATH", conflicts_with_all = ["fabric", "trace"])]
    pub socket: Option<PathBuf>,
    /// Take the adapter with this name, description or GUID, not the first free one
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// Print the chip's commands, doorbells and completions
    #[arg(long)]
    pub trace: bool,
    /// The fabric to make when there is no socket.
    #[command(flatten)]
    pub fabric: FabricOptions,
}

/// A served fabric with its peers, which reports to standard error.
#[derive(Debug)]
pub struct Session {
    /// The server, for machines to join.
    pub server: Server,
    peers: Testbed,
    /// The capture, until the first turn. A command that cannot start so replaces no older one.
    staged: Option<Output>,
    /// Why the capture ended early, if it did.
    capture: Result<(), FabricError>,
}

impl Session {
    /// A fabric for any number of machines, whose coming and going is reported too.
    pub fn for_many(options: &FabricOptions, trace: bool) -> Result<Self> {
        Self::new(options, None, trace, true)
    }

    /// A fabric for the one machine that `options` describe.
    pub fn for_one(options: &SessionOptions) -> Result<Self> {
        Self::new(
            &options.fabric,
            options.node.as_deref(),
            options.trace,
            false,
        )
    }

    fn new(
        options: &FabricOptions,
        reserved: Option<&str>,
        trace: bool,
        announce: bool,
    ) -> Result<Self> {
        let mut fabric = options.builder()?.build()?;
        let staged = options.capture.as_deref().map(Output::create).transpose()?;
        if let Some(capture) = &staged {
            fabric.capture_to(capture.handle()?)?;
        }
        let peers = boot_peers(fabric, options, reserved)?;
        let mut server = Server::new(peers.shared_fabric().clone(), move |node, event| {
            if announce || !matches!(event, Event::Joined | Event::Left) {
                report(&format!("{}: {event}\n", node.escape_debug()));
            }
        })?;
        server.set_trace(trace);
        Ok(Self {
            server,
            peers,
            staged,
            capture: Ok(()),
        })
    }

    /// Runs the peers, and takes one turn of the server. Returns whether one of `watched` is readable.
    pub fn turn(&mut self, watched: &[BorrowedFd<'_>]) -> Result<bool> {
        self.staged.take().map(Output::commit).transpose()?;
        if self.peers.fabric().capture_failed() {
            self.capture = self.peers.fabric().finish_capture();
            report("the capture could not be written, and has ended; the fabric goes on\n");
        }
        let timeout = self.peers.poll_hosts().map(|due| due - self.peers.now());
        Ok(self.server.turn(timeout, watched)?)
    }

    /// Unplugs the machines, stops the peers, and completes the capture if there is one.
    pub fn finish(self) -> Result<()> {
        drop(self.server);
        self.peers.finish()?;
        Ok(self.capture?)
    }
}

/// The machines go on even if nobody reads the report any more.
fn report(line: &str) {
    io::stderr().write_all(line.as_bytes()).ok();
}

/// Boots the peers, still in virtual time, where a card's reset takes none.
/// They take the last places, but not `reserved`.
fn boot_peers(fabric: Fabric, options: &FabricOptions, reserved: Option<&str>) -> Result<Testbed> {
    let reserved = reserved.map(|name| fabric.find(name)).transpose()?;
    let places = fabric
        .places()
        .iter()
        .filter(|place| Some(place.node) != reserved);
    let mut names: Vec<_> = places.map(|place| place.name.clone()).collect();
    let mut peers = Testbed::new(fabric);
    for (count, &address) in options.peers.iter().enumerate() {
        ensure!(
            !options.peers[..count].contains(&address),
            "two peers have the address {address}"
        );
        let place = names
            .pop()
            .with_context(|| format!("no adapter is free for the peer {address}"))?;
        let machine = peers.machine(&MachineConfig {
            place: Some(place),
            ..MachineConfig::default()
        })?;
        let peer = Peer::boot(machine, &HostConfig::at(address));
        peers.add(peer.with_context(|| format!("cannot start the peer {address}"))?);
    }
    Ok(peers)
}
