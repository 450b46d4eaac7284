//! `tavor-sim qemu`.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Error, Result};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tavor_sim::qemu;
use tavor_sim::serve::{self, Session, SessionOptions, Signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionOptions,
    /// QEMU and its arguments
    #[arg(last = true, required = true, value_name = "QEMU-COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(
    Args {
        session: options,
        command,
    }: Args,
) -> Result<ExitCode> {
    let (mut command, plug) = qemu::add_hca(&command)?;
    if let Some(socket) = &options.socket {
        serve::join(socket, plug, options.node.as_deref())?;
        // The server does the rest, so this process can become QEMU.
        let error = command.exec();
        return Err(not_started(&command, error));
    }
    let mut session = Session::for_one(&options)?;
    session.server.attach(plug, options.node.as_deref())?;
    let status = supervise(&mut session, command)?;
    session.finish()?;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Runs the fabric for as long as QEMU lives, and passes signals on to it.
fn supervise(session: &mut Session, mut command: Command) -> Result<ExitStatus> {
    let mut signals = Signals::catch(&[Signal::CHILD])?;
    // Should we be killed outright, QEMU must not run on with a dead device.
    // SAFETY: the closure makes one system call and nothing else, which is allowed after a fork.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    let mut child = command
        .spawn()
        .map_err(|error| not_started(&command, error))?;
    drop(command);

    let (mut status, mut asked_to_end) = (None, false);
    loop {
        if session.turn(&[signals.as_fd()])? {
            for signal in signals.take().filter(|&signal| signal != Signal::CHILD) {
                asked_to_end = true;
                if status.is_none() {
                    kill_process(Pid::from_child(&child), signal)?;
                }
            }
            status = child.try_wait()?;
        }
        // With `-daemonize`, the machine outlives the process that we started.
        match status {
            Some(status) if asked_to_end || session.server.machines() == 0 => return Ok(status),
            _ => {}
        }
    }
}

fn not_started(command: &Command, error: io::Error) -> Error {
    let hint = match error.kind() {
        ErrorKind::NotFound => " (on Debian: sudo apt-get install qemu-system-x86)",
        _ => "",
    };
    Error::new(error).context(format!(
        "cannot start {}{hint}",
        command.get_program().display()
    ))
}
