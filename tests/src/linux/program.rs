//! `cargo xtask linux`: one command in a guest of its own.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::Result;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use tavor_sim::serve::{self, Listener, Session, SessionOptions, Signals};

use super::{Boot, Command, Guest};

const DEFAULT_PEER: [u8; 4] = [192, 0, 2, 100];

/// Boots stock Debian on the model and runs COMMAND there, with its output and exit status.
///
/// The host's programs and each shared folder appear read-only at their own paths. Everything else
/// is scratch. Unless --socket or --peer says otherwise, a peer is at 192.0.2.100.
#[derive(Debug, clap::Parser)]
#[command(name = "linux", bin_name = "cargo xtask linux")]
pub struct Program {
    #[command(flatten)]
    session: SessionOptions,
    /// An address for ib0, in a /24 or a /64; may be repeated
    #[arg(long = "address", value_name = "IP", default_value = "192.0.2.1")]
    addresses: Vec<IpAddr>,
    /// How many CPUs the guest has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// The guest's RAM, which also holds its scratch files
    #[arg(long, value_name = "MIB", default_value_t = Boot::default().memory, value_parser = clap::value_parser!(u32).range(256..))]
    memory: u32,
    /// A host folder for the guest to see; may be repeated
    #[arg(long = "share", value_name = "DIR")]
    shares: Vec<PathBuf>,
    /// The program and its arguments; no shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Program {
    /// Returns the command's exit status.
    pub fn run(mut self) -> Result<u8> {
        if let Some(socket) = &self.session.socket {
            return self.run_at(socket);
        }
        let fabric = &mut self.session.fabric;
        if fabric.peers.is_empty() && !self.addresses.contains(&DEFAULT_PEER.into()) {
            fabric.peers.push(DEFAULT_PEER.into());
        }
        let mut signals = Signals::catch(&[])?;
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("socket");
        let mut session = Session::for_one(&self.session)?;
        session.server.listen(Listener::bind(&socket)?);

        let (ended, running) = io::pipe()?;
        let guest = thread::spawn(move || {
            let _running = running;
            self.run_at(&socket)
        });
        while !session.turn(&[ended.as_fd(), signals.as_fd()])? {}
        session.finish()?;
        match signals.take().next() {
            // The guest powers off when it loses the line to this process.
            Some(signal) => Ok(128 + signal.as_raw() as u8),
            None => guest.join().expect("the guest's thread does not panic"),
        }
    }

    fn run_at(&self, socket: &Path) -> Result<u8> {
        let boot = Boot {
            node: self.session.node.clone(),
            addresses: self.addresses.clone(),
            cpus: self.cpus,
            memory: self.memory,
            shares: self.shares.clone(),
            wait_for_link: serve::is_managed(socket)?,
            ..Boot::default()
        };
        let guest = Guest::launch(socket, &boot)?;
        guest.set_up()?;

        let mut command = Command::exec(&self.command).attached();
        if let Some(here) = env::current_dir().ok().filter(|here| guest.sees(here)) {
            command = command.folder(here);
        }
        let job = guest.spawn(command)?;
        let feeder = job.clone();
        // This thread may block on the terminal for ever, so nothing waits for it.
        thread::spawn(move || match io::stdin() {
            // Reading the terminal would stop a job that runs in the background.
            input if input.is_terminal() && tcgetpgrp(&input) != Ok(getpgrp()) => {
                feeder.feed(io::empty())
            }
            input => feeder.feed(input),
        });
        Ok(job.wait()?.status.unwrap_or(u8::MAX))
    }
}
