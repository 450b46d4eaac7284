//! Adds the HCA to a QEMU command.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};

use super::plan::Plan;
use super::{Board, Error, Unsuitable, cpus};

/// The model's ends of the sockets of one virtual machine: what a server needs to take it in.
#[derive(Debug)]
pub struct Plug {
    pub(crate) device: UnixStream,
    pub(crate) interrupts: UnixStream,
    pub(crate) board: Board,
}

/// Turns `words`, a QEMU program and its arguments, into a command whose machine also has an HCA.
///
/// Give the plug to a [`Server`](crate::serve::Server), start the command, and drop it: it holds
/// QEMU's ends of the sockets, and the server sees the machine leave only when they are all closed.
pub fn add_hca(words: &[OsString]) -> Result<(Command, Plug), Error> {
    let (program, arguments) = words.split_first().ok_or(Unsuitable::Empty)?;
    let Plan { board, slot, ram } = Plan::read(arguments)?;
    let (device, their_device) = UnixStream::pair()?;
    let (interrupts, their_interrupts) = UnixStream::pair()?;

    let mut command = Command::new(program);
    command.args(cpus::take_turns(program, arguments)?);
    if let Some(size) = ram {
        let backend = format!("memory-backend-memfd,id=tavor-ram,size={size},share=on");
        command.args(["-object", &backend, "-machine", "memory-backend=tavor-ram"]);
    }
    let (device_fd, interrupts_fd) = (their_device.as_raw_fd(), their_interrupts.as_raw_fd());
    command.args([
        "-device",
        &format!("x-pci-proxy-dev,id=tavor-hca,addr={slot:#x},fd={device_fd}"),
        "-chardev",
        &format!("socket,id=tavor-interrupts,fd={interrupts_fd}"),
        "-object",
        "qtest,id=tavor-qtest,chardev=tavor-interrupts,log=none",
    ]);
    // Only this child inherits the sockets, whatever other threads start meanwhile.
    // SAFETY: the closure makes two system calls and nothing else, which is allowed after a fork.
    unsafe {
        command.pre_exec(move || {
            fcntl_setfd(&their_device, FdFlags::empty())?;
            Ok(fcntl_setfd(&their_interrupts, FdFlags::empty())?)
        });
    }
    let plug = Plug {
        device,
        interrupts,
        board,
    };
    Ok((command, plug))
}
