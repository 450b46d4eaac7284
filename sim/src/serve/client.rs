//! Reaching a server from another process or thread.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::listener::is_trusted;
use super::request::{GRANTED, IS_MANAGED, JOIN, REFUSED};
use super::{Error, Request};
use crate::qemu::{Plug, SOCKETS};

/// A server answers within a step of its fabric, unless it has been stopped.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Puts a virtual machine's HCA in the fabric that is served at `socket`, in the place with this
/// name or else the first free one. Returns the place's name.
pub fn join(socket: &Path, plug: Plug, place: Option<&str>) -> Result<String, Error> {
    let words = [
        Some(JOIN.into()),
        Some(plug.board.to_string()),
        place.map(str::to_owned),
    ];
    let words: Vec<_> = words.into_iter().flatten().collect();
    call(socket, &words, &plug.sockets.each_ref().map(AsFd::as_fd))
}

/// Whether the built-in subnet manager runs the fabric that is served at `socket`, so that a machine
/// can count on its ports coming up.
pub fn is_managed(socket: &Path) -> Result<bool, Error> {
    Ok(call(socket, &[IS_MANAGED.into()], &[])? == "true")
}

/// Asks the server at `socket`, and returns its answer.
pub fn ask(socket: &Path, request: &Request) -> Result<String, Error> {
    call(socket, &request.words(), &[])
}

fn call(path: &Path, words: &[String], descriptors: &[BorrowedFd<'_>]) -> Result<String, Error> {
    let unreachable = |error| Error::Unreachable(path.into(), error);
    let socket = UnixStream::connect(path).map_err(unreachable)?;
    if !is_trusted(&socket).map_err(unreachable)? {
        return Err(Error::Foreign(path.into()));
    }
    let answer = exchange(socket, words, descriptors).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => unreachable(ErrorKind::TimedOut.into()),
        _ => unreachable(error),
    })?;
    match (answer.strip_prefix(GRANTED), answer.strip_prefix(REFUSED)) {
        (Some(text), _) => Ok(text.into()),
        (_, Some(reason)) => Err(Error::Refused(reason.into())),
        _ => Err(unreachable(io::Error::other("it gave no answer"))),
    }
}

fn exchange(
    mut socket: UnixStream,
    words: &[String],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<String> {
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
    let request = (words.join("\0") + "\0").into_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    let sent = net::sendmsg(
        &socket,
        &[IoSlice::new(&request)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    socket.write_all(&request[sent..])?;
    socket.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    Ok(answer)
}
