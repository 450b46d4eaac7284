//! One connection: its state, and everything that needs only its queue pair.
//!
//! Of each direction's two ends the *source* sends and the *sink* receives. `write` and `read` copy
//! bytes through the connection's own buffers, `source` and `sink` move lent buffers by RDMA,
//! `transmit` posts what credit allows, `complete` takes completions, `clock` keeps the
//! deadlines and `life` opens and ends it all.

mod clock;
mod complete;
mod life;
mod loan;
mod read;
mod sink;
mod source;
mod transmit;
mod write;

use core::net::SocketAddr;

use tavor_ib::verbs::{Control, Pool, Tag};

pub use loan::Returned;
pub use read::Urgent;

use super::credit::Credits;
use super::{Error, Options};
use crate::cm;
use crate::ip::Ip;
use crate::tools::{Key, WakerSlot, copy};

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// It waits its turn to look for the peer and send a request.
    Starting,
    /// The peer's address is being resolved.
    Resolving,
    /// The peer was busy; the request is repeated after a pause.
    Pausing,
    /// The peer's request waits its turn to be accepted.
    Requested,
    /// Our request or reply is out.
    Greeting,
    Open,
    /// AbortConn is on its way, and must arrive before the disconnect request.
    Aborting,
    /// The queue pair is flushing. What it received before still counts.
    Draining,
    /// It waits its turn to destroy the queue pair.
    Ending,
    /// Only unread bytes are left.
    Ended,
}

/// Who answers for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    User,
    Listener,
    /// It has been closed, and finishes by itself.
    Nobody,
}

/// The address of one end. The local one has port 0 until connecting has begun.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub(super) ip: Ip,
    pub(super) port: u16,
}

impl End {
    const UNKNOWN: Self = Self {
        ip: Ip::NONE,
        port: 0,
    };

    pub(super) fn to_core(self) -> SocketAddr {
        SocketAddr::new(self.ip.to_core(), self.port)
    }
}

/// What a work request is for. It is the top of the tag, above the connection's key.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Receive,
    /// A message that is part of the stream, so that a flush waits for it.
    Stream,
    /// The last of those.
    DisConn,
    Control,
    Read,
    Write,
    Probe,
}

impl Work {
    #[inline]
    fn of(tag: Tag) -> Self {
        match tag.0 >> 48 {
            0 => Self::Receive,
            1 => Self::Stream,
            2 => Self::DisConn,
            3 => Self::Control,
            4 => Self::Read,
            5 => Self::Write,
            _ => Self::Probe,
        }
    }

    #[inline]
    fn tag(self, key: Key) -> Tag {
        Tag((self as u64) << 48 | key.to_bits())
    }
}

/// The state of one socket. What is used most comes first, within reach of the shortest loads.
#[repr(C)]
pub(crate) struct SocketState<D: Control> {
    pub(super) phase: Phase,
    /// Whether a call has left work for the next poll.
    pub(super) wants_poll: bool,
    pub(super) owner: Owner,
    /// Work requests of every kind that have not completed.
    outstanding: u8,
    /// The first thing that went wrong.
    pub(super) error: Option<Error>,
    credits: Credits,
    outgoing: write::Outgoing<D::Buffer>,
    incoming: read::Incoming<D::Buffer>,
    key: Key,
    qp: Option<D::Qp>,
    /// Where the work of `qp` completes, or did.
    cq: Option<D::Cq>,
    pool: Option<D::Pool>,
    notices: transmit::Notices,
    source: source::Source<D>,
    sink: sink::Sink<D>,
    clock: clock::Clock,
    pub(super) options: Options,
    pub(super) cm: Option<cm::Connection>,
    /// The listener in whose backlog it counts.
    pub(super) listener: Option<Key>,
    pub(super) local: End,
    pub(super) remote: End,
    pub(super) reader: WakerSlot,
    pub(super) writer: WakerSlot,
}

impl<D: Control> SocketState<D> {
    pub(super) fn new(key: Key, options: Options) -> Self {
        Self {
            key,
            phase: Phase::Starting,
            owner: Owner::User,
            error: None,
            wants_poll: false,
            qp: None,
            cq: None,
            pool: None,
            outstanding: 0,
            credits: Credits::default(),
            outgoing: write::Outgoing::new(),
            incoming: read::Incoming::new(),
            notices: transmit::Notices::new(),
            source: source::Source::new(),
            sink: sink::Sink::new(),
            clock: clock::Clock::new(),
            options,
            cm: None,
            listener: None,
            local: End::UNKNOWN,
            remote: End::UNKNOWN,
            reader: WakerSlot::new(),
            writer: WakerSlot::new(),
        }
    }

    /// Whether it has not yet been open, and has not failed.
    #[inline]
    pub(super) fn is_connecting(&self) -> bool {
        use Phase::*;
        matches!(
            self.phase,
            Starting | Resolving | Pausing | Requested | Greeting
        )
    }

    /// Whether calls report a failure. It is held back until it is final, and until what was
    /// received before it has been seen.
    #[inline]
    fn has_failed(&self) -> bool {
        matches!(self.phase, Phase::Aborting | Phase::Ended) && self.error.is_some()
    }

    /// What a call that can do nothing reports.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn obstacle(&self) -> Error {
        self.error
            .filter(|_| self.has_failed())
            .unwrap_or(Error::WouldBlock)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn take_buffer(&mut self) -> Option<D::Buffer> {
        self.pool.as_mut()?.take()
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn put_buffer(&mut self, buffer: D::Buffer) {
        if let Some(pool) = &mut self.pool {
            // Only a faulty device hands back a stranger's buffer, and leaking that is safe.
            let _ = pool.put(buffer);
        }
    }
}
