//! Adds the HCA to a QEMU command.

use std::ffi::OsString;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};

use super::plan::Plan;
use super::{Board, Error, Unsuitable, cpus, doorbells};

/// For the device, its doorbells and `qtest`.
pub(crate) const SOCKETS: usize = 3;

/// The model's ends of the sockets of one virtual machine: what a server needs to take it in.
#[derive(Debug)]
pub struct Plug {
    pub(crate) sockets: [UnixStream; SOCKETS],
    pub(crate) board: Board,
}

/// Turns `words`, a QEMU program and its arguments, into a command whose machine also has an HCA.
///
/// Give the plug to a [`Server`](crate::serve::Server), start the command, and drop it: it holds
/// QEMU's ends of the sockets, and the server sees the machine leave only when they are all closed.
pub fn add_hca(words: &[OsString]) -> Result<(Command, Plug), Error> {
    let (program, arguments) = words.split_first().ok_or(Unsuitable::Empty)?;
    let Plan { board, ram } = Plan::read(arguments)?;
    let (device, their_device) = UnixStream::pair()?;
    let (doorbells, their_doorbells) = UnixStream::pair()?;
    let (qtest, their_qtest) = UnixStream::pair()?;
    let theirs = [their_device, their_doorbells, their_qtest];

    let mut command = Command::new(program);
    command.args(cpus::take_turns(program, arguments)?);
    if let Some(size) = ram {
        let backend = format!("memory-backend-memfd,id=tavor-ram,size={size},share=on");
        command.args(["-object", &backend, "-machine", "memory-backend=tavor-ram"]);
    }
    let [device_fd, doorbells_fd, qtest_fd] = theirs.each_ref().map(AsRawFd::as_raw_fd);
    let (slot, function) = (board.slot, doorbells::FUNCTION);
    command.args([
        "-device",
        // The guest reads the chip's own header, which says that there is no second function.
        &format!("x-pci-proxy-dev,id=tavor-hca,addr={slot:#x},multifunction=on,fd={device_fd}"),
        "-device",
        &format!("x-pci-proxy-dev,id=tavor-doorbells,addr={slot:#x}.{function},fd={doorbells_fd}"),
        "-chardev",
        &format!("socket,id=tavor-interrupts,fd={qtest_fd}"),
        "-object",
        "qtest,id=tavor-qtest,chardev=tavor-interrupts,log=none",
    ]);
    // Only this child inherits the sockets, whatever other threads start meanwhile.
    let inherit = move || {
        Ok(theirs
            .iter()
            .try_for_each(|it| fcntl_setfd(it, FdFlags::empty()))?)
    };
    // SAFETY: the closure makes system calls and nothing else, which is allowed after a fork.
    unsafe { command.pre_exec(inherit) };
    let sockets = [device, doorbells, qtest];
    Ok((command, Plug { sockets, board }))
}
