//! What can go wrong in serving a fabric, or in reaching one that is served.

use std::io;
use std::path::PathBuf;

/// Why a socket could not be served, or a server would not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A live server has the socket.
    #[error("a server is already listening at {0}")]
    InUse(PathBuf),
    /// Something else has the socket's name, and is left alone.
    #[error("{0} exists and is not a socket")]
    NotASocket(PathBuf),
    /// The socket could not be made.
    #[error("cannot listen at {0}")]
    Listen(PathBuf, #[source] io::Error),
    /// Nothing listens there, or it did not answer.
    #[error("cannot reach a `tavor-sim serve` at {0}")]
    Unreachable(PathBuf, #[source] io::Error),
    /// The server could read the memory of a machine that joins, so it must be the user's own.
    #[error("the server at {0} belongs to another user")]
    Foreign(PathBuf),
    /// The server's reason.
    #[error("{0}")]
    Refused(String),
}
