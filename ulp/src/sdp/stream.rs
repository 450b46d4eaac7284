//! Sockets that wait, for `embedded-io` and `embedded-io-async`.

use core::future::poll_fn;
use core::net::SocketAddr;
use core::task::Poll;

use tavor_ib::verbs::Control;

use super::{Error, ListenerId, Socket, SocketId, Sockets, State, pending};

/// A way to reach a stack for a moment, such as `&RefCell<Stack>`.
pub trait Access {
    /// The stack's device.
    type Device: Control;

    /// Runs `call` on the stack's sockets.
    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, Self::Device>) -> Result<T, Error>,
    ) -> Result<T, Error>;
}

/// An [`Access`] that can also make time pass, so that a [`Stream`] can block.
pub trait Wait: Access {
    /// Polls the stack, perhaps after sleeping until an interrupt or its next deadline.
    ///
    /// An error ends the blocking call, and leaves the connection as it is.
    fn wait(&mut self) -> Result<(), Error>;
}

/// An [`Access`], and a closure that does its [`Wait::wait`].
#[derive(Debug)]
pub struct Blocking<A, F>(pub A, pub F);

impl<A: Access, F> Access for Blocking<A, F> {
    type Device = A::Device;

    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, Self::Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.0.with(call)
    }
}

impl<A: Access, F: FnMut(&mut A) -> Result<(), Error>> Wait for Blocking<A, F> {
    fn wait(&mut self) -> Result<(), Error> {
        self.1(&mut self.0)
    }
}

/// An owned socket, which is closed when this is dropped.
///
/// It implements `embedded-io-async` while some other task polls the stack, and `embedded-io` if
/// its access can [`Wait`]. Dropping one of its futures loses nothing.
#[derive(Debug)]
pub struct Stream<A: Access> {
    access: A,
    id: SocketId,
    /// Whether dropping this closes the socket. A half's does not.
    owns: bool,
}

impl<A: Access> Stream<A> {
    /// Takes a socket over. If it is still connecting, reads and writes wait for that.
    pub fn new(access: A, id: SocketId) -> Self {
        let owns = true;
        Self { access, id, owns }
    }

    /// Connects to `peer`.
    pub async fn connect(mut access: A, peer: impl Into<SocketAddr>) -> Result<Self, Error> {
        let id = access.with(|mut sockets| sockets.connect(peer))?;
        let mut stream = Self::new(access, id);
        let connected = stream.retry(Half::Write, |socket| match socket.state() {
            State::Connecting => Err(Error::WouldBlock),
            // What a peer sent before it reset the connection can still be read.
            State::Failed(error) if socket.unread() == 0 => Err(error),
            _ => Ok(()),
        });
        connected.await.map(|()| stream)
    }

    /// Waits for a listener's next connection.
    pub async fn accept(mut access: A, listener: ListenerId) -> Result<Self, Error> {
        let id =
            poll_fn(|task| access.with(|mut sockets| Ok(sockets.poll_accept(listener, task)))?);
        let id = id.await?;
        Ok(Self::new(access, id))
    }

    /// Makes any call that does not wait, such as [`Socket::shutdown`].
    pub fn with<T>(
        &mut self,
        call: impl FnOnce(&mut Socket<'_, '_, A::Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let id = self.id;
        (self.access).with(|sockets| call(&mut sockets.into_socket(id)))
    }

    /// Two handles, so that one task can read while another writes.
    pub fn split<'a>(&'a mut self) -> (Stream<Borrowed<'a, A>>, Stream<Borrowed<'a, A>>)
    where
        A: Clone,
    {
        let half = || Stream {
            access: Borrowed(&self.access),
            id: self.id,
            owns: false,
        };
        (half(), half())
    }

    async fn retry<T>(
        &mut self,
        half: Half,
        mut call: impl FnMut(&mut Socket<'_, '_, A::Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let attempt = poll_fn(|task| {
            self.with(|socket| {
                let result = pending(call(socket));
                match (&result, half) {
                    (Poll::Pending, Half::Read) => socket.register_reader(task.waker()),
                    (Poll::Pending, Half::Write) => socket.register_writer(task.waker()),
                    _ => {}
                }
                Ok(result)
            })?
        });
        attempt.await
    }

    fn block<T>(
        &mut self,
        mut call: impl FnMut(&mut Socket<'_, '_, A::Device>) -> Result<T, Error>,
    ) -> Result<T, Error>
    where
        A: Wait,
    {
        loop {
            match self.with(&mut call) {
                Err(Error::WouldBlock) => self.access.wait()?,
                done => return done,
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Half {
    Read,
    Write,
}

/// The access of one half of a [`Stream::split`].
#[derive(Debug)]
pub struct Borrowed<'a, A>(&'a A);

impl<A: Access + Clone> Access for Borrowed<'_, A> {
    type Device = A::Device;

    fn with<T>(
        &mut self,
        call: impl FnOnce(Sockets<'_, '_, Self::Device>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.0.clone().with(call)
    }
}

impl<A: Access> Drop for Stream<A> {
    fn drop(&mut self) {
        let id = self.id;
        if self.owns {
            // If the stack is borrowed the socket stays open, as if this had been forgotten.
            let _ = self.access.with(|sockets| {
                sockets.into_socket(id).abandon();
                Ok(())
            });
        }
    }
}

impl<A: Access> embedded_io::ErrorType for Stream<A> {
    type Error = Error;
}

impl<A: Access> embedded_io::ReadReady for Stream<A> {
    fn read_ready(&mut self) -> Result<bool, Error> {
        self.with(|socket| Ok(socket.readiness().readable))
    }
}

impl<A: Access> embedded_io::WriteReady for Stream<A> {
    fn write_ready(&mut self) -> Result<bool, Error> {
        self.with(|socket| Ok(socket.readiness().writable))
    }
}

impl<A: Wait> embedded_io::Read for Stream<A> {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        self.block(|socket| socket.read(into))
    }
}

impl<A: Wait> embedded_io::Write for Stream<A> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.block(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.block(|socket| socket.flush())
    }
}

impl<A: Access> embedded_io_async::Read for Stream<A> {
    async fn read(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        self.retry(Half::Read, |socket| socket.read(into)).await
    }
}

impl<A: Access> embedded_io_async::Write for Stream<A> {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.retry(Half::Write, |socket| socket.write(bytes)).await
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.retry(Half::Write, |socket| socket.flush()).await
    }
}
