//! What can be done with one socket.

use core::net::SocketAddr;
use core::task::Waker;

use tavor_ib::verbs::{Control, Part, Refused};

use super::connection::{Owner, Phase, SocketState};
use super::{Error, Options, Returned, SocketId, Sockets, Urgent};
use crate::tools::Key;

/// Which calls would not say [`Error::WouldBlock`]. They may give another error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Readiness {
    /// [`Socket::read`]; or [`Socket::received`], while a buffer is lent to receive into.
    pub readable: bool,
    /// [`Socket::write`]; or [`Socket::sent`], while a buffer is lent to send from.
    pub writable: bool,
}

/// How a connection stands. Bytes that arrived can be read whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum State {
    /// It is being set up.
    Connecting,
    /// It has been set up, and has not ended; either half may be shut down.
    Connected,
    /// Both halves were shut down, and the peer's adapter has every byte.
    Finished,
    /// It ended in some other way.
    Failed(Error),
}

/// One socket, borrowed from its stack.
///
/// No call waits. One that can do nothing yet, even because the socket is still connecting, says
/// [`Error::WouldBlock`]. A socket keeps its slot until [`Socket::close`], however it has ended.
#[derive(Debug)]
pub struct Socket<'a, 's, D: Control> {
    sockets: Sockets<'a, 's, D>,
    key: Key,
}

impl<'a, 's, D: Control> Socket<'a, 's, D> {
    #[inline]
    pub(super) fn new(sockets: Sockets<'a, 's, D>, id: SocketId) -> Self {
        Self { sockets, key: id.0 }
    }

    #[inline]
    fn get(&self) -> Result<&SocketState<D>, Error> {
        self.sockets
            .sdp
            .sockets
            .get(self.key)
            .filter(|it| it.owner == Owner::User)
            .ok_or(Error::Closed)
    }

    /// Makes a call, and schedules whatever work it leaves.
    #[inline]
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut SocketState<D>, &mut D) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Sockets { sdp, cx } = &mut self.sockets;
        let socket = sdp.sockets.get_mut(self.key);
        let socket = (socket.filter(|it| it.owner == Owner::User)).ok_or(Error::Closed)?;
        let result = call(socket, cx.device);
        if socket.wants_poll {
            sdp.schedule(cx, self.key);
        }
        result
    }

    /// Copies in as many bytes as there is room for, and says how many.
    ///
    /// They are sent at once if the connection is idle, and otherwise gathered with later writes
    /// until the adapter has finished with earlier ones. No flush is needed.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.call(|socket, device| socket.write(device, bytes))
    }

    /// Lets `fill` write straight into a send buffer, and sends as many bytes as it says it wrote.
    ///
    /// The room is at least one byte, and its contents are arbitrary.
    #[inline]
    pub fn write_with(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) -> Result<usize, Error> {
        self.call(|socket, device| socket.write_with(device, false, fill))
    }

    /// Writes one byte and marks it as urgent. The peer hears of it even if it is not reading.
    pub fn write_urgent(&mut self, byte: u8) -> Result<(), Error> {
        self.call(|socket, device| socket.write_urgent(device, byte))
    }

    /// Succeeds once the peer's adapter has acknowledged everything written, and any shutdown.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.get()?.flush()
    }

    /// Copies out the bytes that have arrived, stopping before an urgent one, and says how many.
    ///
    /// 0 means that the peer ended the stream and every byte has been read, or that `into` is
    /// empty. A stream that was cut short gives its bytes and then an error.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        self.call(|socket, _| socket.read(into))
    }

    /// Shows `take` the next bytes where they arrived, and consumes as many as it says, which is
    /// also the result. It is not called at the end of the stream, for which the result is 0.
    #[inline]
    pub fn read_with(&mut self, take: impl FnOnce(&[u8]) -> usize) -> Result<usize, Error> {
        self.call(|socket, _| socket.read_with(take))
    }

    /// Copies out the next bytes, up to a message's worth, and leaves them to be read.
    pub fn peek(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        self.call(|socket, _| socket.peek(into))
    }

    /// How many bytes have arrived and not been read.
    pub fn unread(&self) -> usize {
        self.get().map_or(0, SocketState::unread)
    }

    /// Where the peer's latest urgent byte is, until it has been read.
    pub fn urgent(&self) -> Option<Urgent> {
        self.get().ok()?.urgent()
    }

    /// Lends the socket part of a registered buffer to send, by RDMA if
    /// [`Options::zero_copy`] allows and it is longer than a message.
    ///
    /// Writes would block until it has been sent. [`Self::sent`] gives it back.
    pub fn send_from(&mut self, part: Part<D::Buffer>) -> Result<(), Refused<D::Buffer, Error>> {
        self.lend(part.buffer, |socket, device, buffer| {
            socket.send_from(
                device,
                Part {
                    buffer,
                    range: part.range,
                },
            )
        })
    }

    /// Takes back the buffer of [`Self::send_from`], once the socket has finished with it.
    pub fn sent(&mut self) -> Option<Returned<D::Buffer>> {
        self.call(|socket, _| Ok(socket.sent())).ok()?
    }

    /// Asks for that buffer back early. [`Self::sent`] says how much of it entered the stream.
    pub fn cancel_send(&mut self) -> Result<(), Error> {
        self.call(|socket, device| {
            socket.cancel_send(device);
            Ok(())
        })
    }

    /// Lends the socket a registered buffer for the stream's next bytes, which arrive by RDMA if
    /// the peer sends them so. They do not stop at an urgent byte.
    ///
    /// Reads give [`Error::Lent`] until [`Self::received`] has given it back.
    pub fn receive_into(&mut self, buffer: D::Buffer) -> Result<(), Refused<D::Buffer, Error>> {
        self.lend(buffer, SocketState::receive_into)
    }

    /// Takes back the buffer of [`Self::receive_into`], with what a read would have given.
    pub fn received(&mut self) -> Option<Returned<D::Buffer>> {
        self.call(|socket, _| Ok(socket.received())).ok()?
    }

    /// Asks for that buffer back early. If it comes back empty, it is with [`Error::WouldBlock`].
    pub fn cancel_receive(&mut self) -> Result<(), Error> {
        self.call(|socket, device| {
            socket.cancel_receive(device);
            Ok(())
        })
    }

    fn lend(
        &mut self,
        buffer: D::Buffer,
        lend: impl FnOnce(
            &mut SocketState<D>,
            &mut D,
            D::Buffer,
        ) -> Result<(), Refused<D::Buffer, Error>>,
    ) -> Result<(), Refused<D::Buffer, Error>> {
        let Sockets { sdp, cx } = &mut self.sockets;
        let socket = sdp.sockets.get_mut(self.key);
        let Some(socket) = socket.filter(|it| it.owner == Owner::User) else {
            return Err(Refused {
                error: Error::Closed,
                returned: buffer,
            });
        };
        lend(socket, cx.device, buffer)?;
        // The loan may be over already, and whoever waits for that is told by a poll.
        sdp.schedule(cx, self.key);
        Ok(())
    }

    /// Ends the sending half, after what has been written. Reading goes on.
    pub fn shutdown(&mut self) -> Result<(), Error> {
        self.call(SocketState::shutdown)
    }

    /// Resets the connection, dropping whatever has not been sent. The socket must still be closed.
    ///
    /// After [`Self::shutdown`], a lent buffer may come back only once later polls have told the peer.
    pub fn abort(&mut self) {
        let aborted = self.call(|socket, device| {
            socket.abort(device, Error::Aborted);
            Ok(())
        });
        if aborted.is_ok() {
            self.sockets.sdp.finish(&mut self.sockets.cx, self.key);
        }
    }

    /// Gives the socket up. Later polls deliver what was written, end the stream and free the slot.
    ///
    /// As with TCP, the connection is reset instead if bytes are unread, or more arrive. The only
    /// errors are [`Error::Closed`] and [`Error::Lent`].
    pub fn close(mut self) -> Result<(), Error> {
        if self.get()?.has_loan() {
            return Err(Error::Lent);
        }
        self.sockets.sdp.close(&mut self.sockets.cx, self.key);
        Ok(())
    }

    /// [`Self::close`], or if a buffer is lent, a reset that loses the buffer.
    pub(super) fn abandon(mut self) {
        match self.get().map(SocketState::has_loan) {
            Ok(true) => self.sockets.sdp.discard(&mut self.sockets.cx, self.key),
            Ok(false) => self.sockets.sdp.close(&mut self.sockets.cx, self.key),
            Err(_) => {}
        }
    }

    /// Which calls would not block.
    #[inline]
    pub fn readiness(&self) -> Readiness {
        Readiness {
            readable: self.get().map_or(true, SocketState::is_readable),
            writable: self.get().map_or(true, SocketState::is_writable),
        }
    }

    /// Wakes a task, once, when the socket may have become readable or has urgent news.
    pub fn register_reader(&mut self, waker: &Waker) {
        if let Some(socket) = self.sockets.sdp.sockets.get_mut(self.key) {
            socket.reader.register(waker);
        }
    }

    /// Wakes a task, once, when the socket may have become connected, writable or flushed.
    pub fn register_writer(&mut self, waker: &Waker) {
        if let Some(socket) = self.sockets.sdp.sockets.get_mut(self.key) {
            socket.writer.register(waker);
        }
    }

    /// How the connection stands.
    pub fn state(&self) -> State {
        match self.get() {
            Err(closed) => State::Failed(closed),
            Ok(socket) if socket.is_connecting() => State::Connecting,
            Ok(socket) => match (socket.phase, socket.error) {
                (Phase::Aborting | Phase::Ending | Phase::Ended, Some(error)) => {
                    State::Failed(error)
                }
                (Phase::Ended, None) => State::Finished,
                _ => State::Connected,
            },
        }
    }

    /// The address of this end, once connecting has begun.
    pub fn local_address(&self) -> Option<SocketAddr> {
        let local = self.get().ok()?.local;
        (local.port != 0).then(|| local.to_core())
    }

    /// The address of the other end. That of an accepted connection is the peer's own claim.
    pub fn peer_address(&self) -> Result<SocketAddr, Error> {
        Ok(self.get()?.remote.to_core())
    }

    /// The socket's settings.
    pub fn options(&self) -> Result<Options, Error> {
        Ok(self.get()?.options)
    }

    /// Changes them.
    pub fn set_options(&mut self, options: Options) -> Result<(), Error> {
        options.check()?;
        self.call(|socket, _| {
            socket.options = options;
            socket.retime();
            Ok(())
        })
    }
}
