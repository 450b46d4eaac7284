//! What is asked of the connection manager, and what it reports.

use tavor_ib::verbs::{self, RemoteAccess, Service};
use tavor_ib::{Guid, Qpn, RnrTimer, ServiceId, Timeout};

use super::RejectReason;
use crate::tools::Key;
use crate::{Path, Token};

/// A connection, from its request until [`release`](crate::Context::release).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Connection(pub(super) Key);

/// A service that takes requests, until [`unlisten`](crate::Context::unlisten).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Listener(pub(super) Key);

/// What to listen for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Listen {
    /// The service, on every port and partition.
    pub service: ServiceId,
    /// The transport of its connections, RC or UC.
    pub transport: Service,
    /// How many requests may await a decision. More are refused for lack of resources.
    pub backlog: u16,
}

impl Listen {
    /// Reliable connections to `service`, with a backlog of 128.
    pub const fn new(service: ServiceId) -> Self {
        Self {
            service,
            transport: Service::Rc,
            backlog: 128,
        }
    }
}

/// The local end of a connection.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint<'a, Qp> {
    /// A queue pair in the reset state. It stays the caller's, to destroy after the release.
    pub qp: Qp,
    /// Its number.
    pub qpn: Qpn,
    /// What to tell the peer: up to 92 bytes in a request, 196 in a reply.
    pub private_data: &'a [u8],
    /// How it behaves.
    pub options: Options,
}

impl<Qp> Endpoint<'_, Qp> {
    /// `qp`, with no private data and the default options.
    pub const fn new(qp: Qp, qpn: Qpn) -> Self {
        Self {
            qp,
            qpn,
            private_data: &[],
            options: Options::DEFAULT,
        }
    }
}

/// How one end of a connection behaves. Numbers are lowered to what field, device and peer allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Options {
    /// What the peer may do through the queue pair.
    pub access: RemoteAccess,
    /// How many of the peer's reads and atomics to serve at once.
    pub responder_resources: u8,
    /// How many reads and atomics to keep open at the peer.
    pub initiator_depth: u8,
    /// How often *the peer* resends when no receive is posted here: 0 to 6, or 7 for ever.
    pub rnr_retries: u8,
    /// How long the peer waits before it does.
    pub rnr_timer: RnrTimer,
    /// Whether the queue pair takes its receives from a shared queue.
    pub srq: bool,
    /// The transport, RC or UC. The requester chooses.
    pub transport: Service,
    /// How often either end resends a packet, 0 to 7. The requester chooses.
    pub retries: u8,
    /// How long either manager waits for the other's answer. The requester chooses.
    pub response_timeout: Timeout,
    /// How often either manager repeats a message, 0 to 15. The requester chooses.
    pub message_retries: u8,
}

impl Options {
    /// A reliable connection with no remote access, which resends as often as it may. The
    /// managers wait a second, and the path's round trip, for each of 16 attempts.
    pub const DEFAULT: Self = Self {
        access: RemoteAccess::NONE,
        responder_resources: 4,
        initiator_depth: 4,
        rnr_retries: 7,
        rnr_timer: RnrTimer::new(12),
        srq: false,
        transport: Service::Rc,
        retries: 7,
        response_timeout: Timeout::new(18),
        message_retries: 15,
    };
}

/// What is known of a connection and its other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Peer<'a> {
    /// The service that was asked for.
    pub service: ServiceId,
    /// The way to the peer.
    pub path: Path,
    /// Its adapter.
    pub guid: Guid,
    /// Its queue pair.
    pub qpn: Qpn,
    /// How many reads and atomics may be open at the peer.
    pub initiator_depth: u8,
    /// How many of the peer's may be open here.
    pub responder_resources: u8,
    /// What its request, reply or rejection carried, padded with zeros to that message's limit.
    pub private_data: &'a [u8],
}

/// News of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Event {
    /// The connection.
    pub connection: Connection,
    /// Its token; that of its listener until it is accepted.
    pub token: Token,
    /// The news.
    pub kind: EventKind,
}

/// What happened to a connection. Each happens at most once, and in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum EventKind {
    /// A peer asks to connect: [`accept`](crate::Context::accept) or
    /// [`reject`](crate::Context::reject) it, now or later.
    Requested,
    /// The peer accepted: [`confirm`](crate::Context::confirm) or
    /// [`reject`](crate::Context::reject) its reply.
    Replied,
    /// Both ends are ready.
    Established,
    /// It is over, and its queue pair is flushing: [`release`](crate::Context::release) it.
    /// Completions from before may still wait to be polled.
    Closed(Cause),
    /// No packet of it can still be on its way, so its queue pair may serve another.
    TimewaitOver,
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// One end disconnected.
    #[error("disconnected")]
    Disconnected,
    /// The peer refused it, or gave up on it.
    #[error("rejected: {0}")]
    Rejected(RejectReason),
    /// While it was being set up, the peer never answered or this end never decided.
    #[error("the peer did not answer")]
    TimedOut,
    /// The peer has used its queue pair for another connection, so it forgot this one.
    #[error("the peer has restarted")]
    Stale,
    /// The local port lost the LID or partition that it used.
    #[error("the port's address or partition changed")]
    PathLost,
    /// Its queue pair failed.
    #[error("the queue pair failed")]
    QpFailed,
    /// The device refused a verb, or failed.
    #[error(transparent)]
    Device(verbs::Error),
}
