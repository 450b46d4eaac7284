//! Making sockets, and finding those that are ready.

use core::net::SocketAddr;
use core::task::{self, Poll};

use tavor_ib::verbs::Control;

use super::connection::End;
use super::{Error, Sdp, Socket, pending};
use crate::Context;
use crate::ip::Ip;
use crate::tools::Key;

/// How an IPv6 address begins that stands for an IPv4 one.
const IPV4_MAPPED: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// Names a socket until it is closed, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use = "a socket keeps its slot until it is closed"]
pub struct SocketId(pub(super) Key);

impl SocketId {
    /// The socket's slot, from 0: an index for the caller's own table of open sockets.
    pub const fn slot(self) -> usize {
        self.0.position()
    }
}

/// Names a listener until it is closed, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use = "a listener keeps its port until it is closed"]
pub struct ListenerId(Key);

/// All of a stack's sockets. No call waits: polling the stack makes things happen.
#[derive(Debug)]
pub struct Sockets<'a, 's, D: Control> {
    pub(super) sdp: &'a mut Sdp<'s, D>,
    pub(super) cx: Context<'a, 's, D>,
}

impl<'a, 's, D: Control> Sockets<'a, 's, D> {
    #[inline]
    pub(crate) fn new(sdp: &'a mut Sdp<'s, D>, cx: Context<'a, 's, D>) -> Self {
        Self { sdp, cx }
    }

    /// Starts to connect. The socket becomes writable when that has succeeded or failed.
    pub fn connect(&mut self, peer: impl Into<SocketAddr>) -> Result<SocketId, Error> {
        let peer: SocketAddr = peer.into();
        let (mut ip, port) = (Ip::from(peer.ip()), peer.port());
        if ip.octets.starts_with(&IPV4_MAPPED) {
            ip = Ip::v4(ip.tail());
        }
        if port == 0 || ip.is_unspecified() || ip.is_multicast() {
            return Err(Error::InvalidInput);
        }
        let (key, socket) = self.sdp.create().ok_or(Error::Full)?;
        socket.remote = End { ip, port };
        self.cx.request_poll();
        Ok(SocketId(key))
    }

    /// Listens on a port, at all of the stack's addresses.
    ///
    /// Up to `backlog` connections, at least 1, are set up before they are accepted. Further peers
    /// are told to try again, which this stack does by itself until its connect timeout.
    pub fn listen(&mut self, port: u16, backlog: u16) -> Result<ListenerId, Error> {
        self.sdp.listen(&mut self.cx, port, backlog).map(ListenerId)
    }

    /// Takes a listener's oldest connection.
    pub fn accept(&mut self, listener: ListenerId) -> Result<SocketId, Error> {
        self.sdp.accept(listener.0, None).map(SocketId)
    }

    /// [`Self::accept`] for a future. One task at a time may wait on a listener.
    pub fn poll_accept(
        &mut self,
        listener: ListenerId,
        task: &task::Context<'_>,
    ) -> Poll<Result<SocketId, Error>> {
        pending(
            self.sdp
                .accept(listener.0, Some(task.waker()))
                .map(SocketId),
        )
    }

    /// Stops listening, and resets the connections that have not been accepted.
    pub fn unlisten(&mut self, listener: ListenerId) {
        self.sdp.unlisten(&mut self.cx, listener.0);
    }

    /// Takes a socket that has become ready, or been accepted, since it was last taken.
    ///
    /// As with an edge-triggered `epoll`, use it until it would block; it may do so at once.
    #[inline]
    pub fn next_ready(&mut self) -> Option<SocketId> {
        self.sdp.ready.pop(&mut self.sdp.sockets).map(SocketId)
    }

    /// How many slots are in use. A closed socket keeps its own until the peer has everything,
    /// so wait for 0 before shutting the stack down.
    pub fn in_use(&self) -> usize {
        self.sdp.sockets.len()
    }

    /// One socket. If it has been closed, its calls give [`Error::Closed`].
    #[inline]
    pub fn socket(&mut self, id: SocketId) -> Socket<'_, 's, D> {
        Sockets::new(self.sdp, self.cx.reborrow()).into_socket(id)
    }

    /// [`Self::socket`], for as long as this borrow of the stack lasts.
    #[inline]
    pub fn into_socket(self, id: SocketId) -> Socket<'a, 's, D> {
        Socket::new(self, id)
    }
}
