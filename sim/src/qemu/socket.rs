//! Unix stream sockets that carry descriptors, used without ever blocking or raising `SIGPIPE`.

use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};

/// The most that one read takes, so that no peer holds up the others.
const CHUNK: usize = 1024;

/// What a socket has delivered and nobody has used yet.
#[derive(Debug, Default)]
pub(crate) struct Inbox {
    pub(crate) bytes: Vec<u8>,
    pub(crate) descriptors: Vec<OwnedFd>,
}

impl Inbox {
    /// Reads once. Returns false at the end of the stream.
    pub(crate) fn receive(&mut self, socket: &UnixStream) -> io::Result<bool> {
        let mut chunk = [0; CHUNK];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let length = match net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut chunk)],
            &mut control,
            flags,
        ) {
            Ok(received) => received.bytes,
            Err(Errno::AGAIN) => return Ok(true),
            Err(error) => return Err(error.into()),
        };
        self.bytes.extend(&chunk[..length]);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        Ok(length != 0)
    }
}

/// Sends as much of `bytes` as fits, and returns how much that was.
pub(crate) fn send_some(socket: &UnixStream, bytes: &[u8]) -> io::Result<usize> {
    match net::send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
        Err(Errno::AGAIN) => Ok(0),
        sent => Ok(sent?),
    }
}

/// Sends a message for which a peer that follows the protocol always has room.
pub(super) fn send_whole(socket: &UnixStream, message: &[u8]) -> io::Result<()> {
    if send_some(socket, message)? < message.len() {
        return Err(io::Error::new(
            ErrorKind::WouldBlock,
            "it does not read what it is sent",
        ));
    }
    Ok(())
}
