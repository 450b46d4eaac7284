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
pub(crate) const CONFIG_READ: u32 = 3;
pub(crate) const BAR_WRITE: u32 = 4;

pub(crate) struct StandIn {
    pub(crate) device: UnixStream,
    _interrupts: UnixStream,
}

impl StandIn {
    /// Joins at the place `name`, or the first free one, and returns the server's answer too.
    pub(crate) fn join(socket: &Path, name: Option<&str>) -> (Self, String) {
        let (device, their_device) = UnixStream::pair().unwrap();
        let (_interrupts, their_interrupts) = UnixStream::pair().unwrap();
        device
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        let request = name.map_or("join\0pc\0".into(), |name| format!("join\0pc\0{name}\0"));
        let mut server = UnixStream::connect(socket).unwrap();
        send(
            &server,
            request.as_bytes(),
            &[their_device.as_fd(), their_interrupts.as_fd()],
        );
        server.shutdown(Shutdown::Write).unwrap();
        let answer = io::read_to_string(&mut server).unwrap();
        (
            Self {
                device,
                _interrupts,
            },
            answer,
        )
    }

    /// The vendor and device ids, asked for a byte at a time.
    pub(crate) fn ids(&mut self) -> u64 {
        for byte in read_ids() {
            self.device.write_all(&[byte]).unwrap();
        }
        let mut reply = [0; 24];
        self.device.read_exact(&mut reply).unwrap();
        u64::from_ne_bytes(*reply.last_chunk().unwrap())
    }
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
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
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
