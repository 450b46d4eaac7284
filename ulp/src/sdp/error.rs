//! Why a call failed or a connection ended.

use embedded_io::ErrorKind;
use tavor_ib::verbs::{self, Status};

/// Why a call failed. One that ended the connection is repeated by every later call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Nothing was done: poll the stack and try again.
    #[error("the call would block")]
    WouldBlock,
    /// Nobody listens on that port, or the listener said no.
    #[error("connection refused")]
    Refused,
    /// The peer ended the connection without closing it properly.
    #[error("connection reset by the peer")]
    Reset,
    /// No interface is on the peer's network, nobody has its address, or no path leads there.
    #[error("the peer is unreachable")]
    Unreachable,
    /// The peer stopped answering, or a limit in the socket's [`Options`](super::Options) passed.
    #[error("connection timed out")]
    TimedOut,
    /// This end aborted the connection.
    #[error("connection aborted")]
    Aborted,
    /// The peer broke the protocol, so the connection was reset.
    #[error("the peer broke the protocol: {0}")]
    Protocol(Violation),
    /// A work request failed for some other reason than the peer's silence.
    #[error("the connection failed: {0}")]
    Transport(Status),
    /// The sending half has been shut down.
    #[error("the socket is shut down for writing")]
    Shutdown,
    /// The socket or listener has been closed.
    #[error("the socket or listener is closed")]
    Closed,
    /// The socket holds a buffer of the caller's, which must be taken back first.
    #[error("the socket still holds a lent buffer")]
    Lent,
    /// The stack is borrowed further up the call chain.
    #[error("the stack is already borrowed")]
    Borrowed,
    /// The port already has a listener.
    #[error("the port already has a listener")]
    PortInUse,
    /// The storage that was provided for sockets or listeners is all in use.
    #[error("every socket or listener slot is in use")]
    Full,
    /// An address, port, range or setting is outside what its documentation allows.
    #[error("an argument or setting is out of range")]
    InvalidInput,
    /// The device refused a verb, or failed.
    #[error(transparent)]
    Device(#[from] verbs::Error),
}

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Violation {
    /// Its greeting has an unknown version or type, or limits that nobody could work within.
    #[error("an unusable Hello or HelloAck")]
    Hello,
    /// A message's length differs from its header's, or does not fit its type.
    #[error("a message of the wrong length")]
    Length,
    /// A message has this type, which is unknown or not supported.
    #[error("a message of unknown type {0}")]
    UnknownMessage(u8),
    /// A message's number is not the next.
    #[error("a message out of sequence")]
    Sequence,
    /// It acknowledged a message that was never sent.
    #[error("an acknowledgement of nothing sent")]
    Acknowledgement,
    /// It sent data, or closed, after closing or while its advert was open.
    #[error("data out of turn")]
    OutOfTurn,
    /// It made a change of mode, or an advert, that the present mode does not allow.
    #[error("a message that the mode forbids")]
    Mode,
    /// It made an advert that offers nothing, or a second while one was open.
    #[error("an empty or surplus advert")]
    Advert,
    /// It claimed to have read or written more than was advertised.
    #[error("a transfer beyond the advert")]
    Overreach,
    /// It keeps asking for answers and grants no credit to send them with.
    #[error("too many requests without credit")]
    Flood,
}

impl From<Violation> for Error {
    fn from(violation: Violation) -> Self {
        Self::Protocol(violation)
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Full => Self::Full,
            crate::Error::ServiceInUse => Self::PortInUse,
            crate::Error::PortDown | crate::Error::NotInPartition => Self::Unreachable,
            crate::Error::Device(error) => Self::Device(error),
            // What is left says that the manager's record has ended under us.
            _ => Self::Reset,
        }
    }
}

impl embedded_io::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused => ErrorKind::ConnectionRefused,
            Self::Reset | Self::Protocol(_) | Self::Transport(_) => ErrorKind::ConnectionReset,
            Self::Unreachable => ErrorKind::AddrNotAvailable,
            Self::TimedOut => ErrorKind::TimedOut,
            Self::Aborted => ErrorKind::ConnectionAborted,
            Self::Shutdown => ErrorKind::BrokenPipe,
            Self::Closed => ErrorKind::NotConnected,
            Self::PortInUse => ErrorKind::AddrInUse,
            Self::Full => ErrorKind::OutOfMemory,
            Self::InvalidInput => ErrorKind::InvalidInput,
            Self::WouldBlock | Self::Lent | Self::Borrowed | Self::Device(_) => ErrorKind::Other,
        }
    }
}
