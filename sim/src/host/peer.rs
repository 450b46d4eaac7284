//! A host that echoes.

use std::ops::{Deref, DerefMut};

use smoltcp::iface::SocketHandle;
use smoltcp::socket::{tcp, udp};
use tavor_ib::Instant;
use tavor_ulp::sdp::{self, ListenerId, SocketId};

use super::{Host, HostConfig, HostError, IpHost, Program};
use crate::machine::Machine;

/// How many TCP connections are served, or SDP connections await that, at once.
const CONNECTIONS: u16 = 16;
/// A client that vanished gives up its socket after this long.
const ABANDONED: smoltcp::time::Duration = smoltcp::time::Duration::from_secs(120);

/// An [`IpHost`], which it dereferences to, that answers ping and echoes TCP, UDP and SDP.
#[derive(Debug)]
pub struct Peer {
    host: IpHost,
    tcp: Vec<SocketHandle>,
    udp: SocketHandle,
    sdp: ListenerId,
    chunk: Box<[u8]>,
}

impl Peer {
    /// The port of all three servers.
    pub const PORT: u16 = 7;

    /// As [`IpHost::boot`], and starts the servers.
    pub fn boot(machine: Machine, config: &HostConfig) -> Result<Self, HostError> {
        let mut host = IpHost::boot(machine, config)?;
        let mut peer = Self {
            tcp: (0..CONNECTIONS).map(|_| host.add_tcp()).collect(),
            udp: host.add_udp(),
            sdp: host.stack.sdp().listen(Self::PORT, CONNECTIONS)?,
            chunk: vec![0; 1 << 16].into(),
            host,
        };
        peer.echo_ip();
        Ok(peer)
    }

    /// Says whether there may be something to send.
    fn echo_ip(&mut self) -> bool {
        let sockets = &mut self.host.sockets;
        let mut moved = echo_udp(sockets.get_mut(self.udp), &mut self.chunk);
        for &handle in &self.tcp {
            moved |= echo_tcp(sockets.get_mut(handle), &mut self.chunk);
        }
        moved
    }

    fn echo_sdp(&mut self) {
        while self.host.stack.sdp().accept(self.sdp).is_ok() {}
        while let Some(id) = self.host.stack.sdp().next_ready() {
            if self.relay(id) != Err(sdp::Error::WouldBlock) {
                // It has no lent buffer and is still open, so closing cannot fail.
                let _ = self.host.stack.socket(id).close();
            }
        }
    }

    /// Echoes until the stream ends, fails or would block.
    fn relay(&mut self, id: SocketId) -> Result<(), sdp::Error> {
        let mut socket = self.host.stack.socket(id);
        loop {
            // Bytes are consumed only once they are written back, so none waits here.
            let peeked = socket.peek(&mut self.chunk)?;
            if peeked == 0 {
                return Ok(());
            }
            let written = socket.write(&self.chunk[..peeked])?;
            socket.read_with(|_| written)?;
        }
    }
}

fn echo_udp(socket: &mut udp::Socket<'_>, chunk: &mut [u8]) -> bool {
    if !socket.is_open() {
        socket
            .bind(Peer::PORT)
            .expect("the socket is closed and the port is not 0");
    }
    let mut moved = false;
    while let Ok((length, from)) = socket.recv_slice(chunk) {
        // As anywhere in UDP, a datagram with no room is dropped.
        moved |= socket.send_slice(&chunk[..length], from.endpoint).is_ok();
    }
    moved
}

fn echo_tcp(socket: &mut tcp::Socket<'_>, chunk: &mut [u8]) -> bool {
    if !socket.is_open() {
        socket
            .listen(Peer::PORT)
            .expect("the socket is closed and the port is not 0");
        socket.set_nagle_enabled(false);
        socket.set_timeout(Some(ABANDONED));
        socket.set_keep_alive(Some(ABANDONED / 4));
    }
    let mut moved = false;
    while socket.can_recv() && socket.can_send() {
        let room = (socket.send_capacity() - socket.send_queue()).min(chunk.len());
        let length = socket
            .recv_slice(&mut chunk[..room])
            .expect("it can receive");
        socket.send_slice(&chunk[..length]).expect("it can send");
        moved = true;
    }
    if socket.state() == tcp::State::CloseWait && !socket.can_recv() {
        socket.close();
        moved = true;
    }
    moved
}

impl Program for Peer {
    fn machine(&self) -> &Machine {
        self.host.machine()
    }

    fn poll(&mut self, now: Instant) {
        self.host.poll(now);
        self.echo_sdp();
        if self.echo_ip() {
            self.host.exchange_frames(now);
            self.echo_ip();
        }
    }

    fn poll_at(&mut self, now: Instant) -> Option<Instant> {
        self.host.poll_at(now)
    }

    fn is_up(&mut self) -> bool {
        self.host.is_up()
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        Box::new(self.host).shut_down()
    }
}

impl Deref for Peer {
    type Target = IpHost;

    fn deref(&self) -> &IpHost {
        &self.host
    }
}

impl DerefMut for Peer {
    fn deref_mut(&mut self) -> &mut IpHost {
        &mut self.host
    }
}

impl AsMut<Host> for Peer {
    fn as_mut(&mut self) -> &mut Host {
        self
    }
}
