//! QEMU's side of the sockets, written from the protocol and not with the server's own code.

use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

pub(crate) const RAM_MAP: u32 = 0;
pub(crate) const CONFIG_WRITE: u32 = 2;
pub(crate) const CONFIG_READ: u32 = 3;
pub(crate) const BAR_WRITE: u32 = 4;
pub(crate) const RESET: u32 = 7;

pub(crate) struct StandIn {
    pub(crate) device: UnixStream,
    pub(crate) doorbells: UnixStream,
    _qtest: UnixStream,
}

impl StandIn {
    /// Joins at the place `name`, or the first free one, and returns the server's answer too.
    pub(crate) fn join(socket: &Path, name: Option<&str>) -> (Self, String) {
        let pairs = [(); 3].map(|()| UnixStream::pair().unwrap());
        let request = name.map_or("join\0pc:22\0".into(), |name| {
            format!("join\0pc:22\0{name}\0")
        });
        let mut server = UnixStream::connect(socket).unwrap();
        send(
            &server,
            request.as_bytes(),
            &pairs.each_ref().map(|it| it.1.as_fd()),
        );
        server.shutdown(Shutdown::Write).unwrap();
        let answer = io::read_to_string(&mut server).unwrap();
        let [device, doorbells, _qtest] = pairs.map(|(ours, _)| {
            ours.set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            ours
        });
        (
            Self {
                device,
                doorbells,
                _qtest,
            },
            answer,
        )
    }

    /// The vendor and device ids, asked for a byte at a time.
    pub(crate) fn ids(&mut self) -> u64 {
        for byte in read_ids() {
            self.device.write_all(&[byte]).unwrap();
        }
        reply(&self.device)
    }
}

pub(crate) fn reply(mut socket: &UnixStream) -> u64 {
    let mut reply = [0; 24];
    socket.read_exact(&mut reply).unwrap();
    u64::from_ne_bytes(*reply.last_chunk().unwrap())
}

/// Makes a configuration access of one word, and returns the reply.
pub(crate) fn configure(mut socket: &UnixStream, command: u32, offset: u32, value: u32) -> u64 {
    let access = [offset, value, 4].map(u32::to_ne_bytes);
    socket
        .write_all(&message(command, access.as_flattened()))
        .unwrap();
    reply(socket)
}

pub(crate) fn message(command: u32, payload: &[u8]) -> Vec<u8> {
    let command = command.to_ne_bytes();
    [
        &command[..],
        &[0; 4],
        &(payload.len() as u64).to_ne_bytes(),
        payload,
    ]
    .concat()
}

pub(crate) fn read_ids() -> Vec<u8> {
    message(
        CONFIG_READ,
        [0u32, 0, 4].map(u32::to_ne_bytes).as_flattened(),
    )
}

fn send(socket: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    net::sendmsg(
        socket,
        &[IoSlice::new(bytes)],
        &mut control,
        SendFlags::empty(),
    )
    .unwrap();
}
