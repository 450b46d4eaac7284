//! The fabric of a command-line program: a server, and the peers that its options ask for.

use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use anyhow::Result;

use super::{Event, Server};
use crate::fabric::{FabricOptions, SharedFabric};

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

/// A served fabric that reports to standard error.
#[derive(Debug)]
pub struct Session {
    /// The server, for machines to join.
    pub server: Server,
    fabric: SharedFabric,
}

impl Session {
    /// Builds the fabric. Machines that come and go are reported only if `announce` is set.
    pub fn start(options: &FabricOptions, trace: bool, announce: bool) -> Result<Self> {
        let fabric = SharedFabric::from(options.builder()?.build()?);
        let mut server = Server::new(fabric.clone(), move |node, event| {
            if announce || !matches!(event, Event::Joined | Event::Left) {
                // The machines go on even if nobody reads the report any more.
                io::stderr()
                    .write_all(format!("{}: {event}\n", node.escape_debug()).as_bytes())
                    .ok();
            }
        })?;
        server.set_trace(trace);
        Ok(Self { server, fabric })
    }

    /// Takes one turn of the server. Returns whether one of `watched` is readable.
    pub fn turn(&mut self, watched: &[BorrowedFd<'_>]) -> Result<bool> {
        Ok(self.server.turn(None, watched)?)
    }

    /// Unplugs the machines, and completes the capture if there is one.
    pub fn finish(self) -> Result<()> {
        drop(self.server);
        Ok(self.fabric.lock().finish_capture()?)
    }
}
