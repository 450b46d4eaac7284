//! The Sockets Direct Protocol: byte streams between IP addresses, each over a reliable connection.
//!
//! [`Sockets`] connects, listens and accepts, and [`Socket`] reads and writes; neither ever waits.
//! [`Stream`] does, for `embedded-io` and `embedded-io-async`.
//!
//! ```
//! use tavor_ib::verbs::Control;
//! use tavor_ulp::sdp::{Error, ListenerId, Sockets};
//!
//! /// Greets each new peer and hangs up. Call it after each poll of the stack.
//! fn greet<D: Control>(mut sdp: Sockets<'_, '_, D>, listener: ListenerId) -> Result<(), Error> {
//!     while let Ok(id) = sdp.accept(listener) {
//!         let mut socket = sdp.socket(id);
//!         let written = socket.write(b"hello\n");
//!         socket.close()?;
//!         written?;
//!     }
//!     Ok(())
//! }
//! ```

mod config;
mod connection;
mod credit;
mod engine;
mod error;
mod socket;
mod sockets;
mod storage;
mod stream;
mod wire;

use core::task::Poll;

pub use config::{Config, Options, Version, ZeroCopy};
pub use connection::{Returned, Urgent};
pub(crate) use engine::Sdp;
pub use error::{Error, Violation};
pub use socket::{Readiness, Socket, State};
pub use sockets::{ListenerId, SocketId, Sockets};
pub use storage::{Memory, Sizes, Storage};
pub use stream::{Access, Blocking, Borrowed, Stream, Wait};

fn pending<T>(result: Result<T, Error>) -> Poll<Result<T, Error>> {
    match result {
        Err(Error::WouldBlock) => Poll::Pending,
        done => Poll::Ready(done),
    }
}
