//! How queue pairs are made and changed.

use super::{AddressVector, RemoteAccess};
use crate::{Mtu, PKeyIndex, PortNumber, Psn, QKey, Qpn, RnrTimer, Timeout};

/// The transport of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
}

/// The state of a queue pair (`ibv_qp_state`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum QpState {
    /// Holds no work.
    Reset,
    /// Takes receives but no packets.
    Init,
    /// Receives and responds.
    ReadyToReceive,
    /// Does everything.
    ReadyToSend,
    /// Finishes the sends it has begun and starts no more.
    SendQueueDrained,
    /// Flushes sends after one failed, and still receives.
    SendQueueError,
    /// Flushes everything.
    Error,
}

/// Whether a connection can move to its alternate path (`ibv_mig_state`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum MigrationState {
    /// It has no path to move to. Asking for this while armed moves it.
    Migrated,
    /// It has one, and waits for the peer to say the same.
    Rearm,
    /// Both ends have one.
    Armed,
}

/// How much a queue pair holds (`ibv_qp_cap`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct QpCapacity {
    /// Requests on the send queue.
    pub sends: u32,
    /// Requests on the receive queue; unused with a shared one.
    pub receives: u32,
    /// Buffers in one send.
    pub gather: u8,
    /// Buffers in one receive.
    pub scatter: u8,
    /// Bytes in one inline send.
    pub inline: u16,
}

impl QpCapacity {
    /// Room for that many requests of one buffer each.
    pub const fn new(sends: u32, receives: u32) -> Self {
        Self {
            sends,
            receives,
            gather: 1,
            scatter: 1,
            inline: 0,
        }
    }
}

/// What a queue pair is made with (`ibv_qp_init_attr`).
#[derive(Clone, Copy, Debug)]
pub struct QpConfig<Cq, Srq> {
    /// The transport.
    pub service: Service,
    /// Where sends complete.
    pub send_cq: Cq,
    /// Where receives complete.
    pub receive_cq: Cq,
    /// A shared queue to take receives from, in place of its own.
    pub srq: Option<Srq>,
    /// The least that it must hold.
    pub capacity: QpCapacity,
}

impl<Cq: Copy, Srq> QpConfig<Cq, Srq> {
    /// A queue pair with its own receive queue, whose work all completes on `cq`.
    pub const fn new(service: Service, cq: Cq, capacity: QpCapacity) -> Self {
        Self {
            service,
            send_cq: cq,
            receive_cq: cq,
            srq: None,
            capacity,
        }
    }
}

/// What a shared receive queue is made with (`ibv_srq_init_attr`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct SrqConfig {
    /// The least number of requests that it must hold.
    pub receives: u32,
    /// Buffers in one request.
    pub scatter: u8,
}

/// The attributes that a change of state sets (`ibv_qp_attr`); `None` leaves one alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct QpAttributes {
    /// The local port.
    pub port: Option<PortNumber>,
    /// The partition.
    pub pkey_index: Option<PKeyIndex>,
    /// The key that datagrams must carry.
    pub qkey: Option<QKey>,
    /// What the peer may do.
    pub access: Option<RemoteAccess>,
    /// The way to the peer.
    pub path: Option<AddressVector>,
    /// The MTU of that way.
    pub mtu: Option<Mtu>,
    /// The peer's queue pair.
    pub remote_qpn: Option<Qpn>,
    /// The first sequence number expected.
    pub receive_psn: Option<Psn>,
    /// How many of the peer's reads and atomics to serve at once.
    pub responder_resources: Option<u8>,
    /// How long the peer is told to wait when no receive is posted.
    pub rnr_timer: Option<RnrTimer>,
    /// The first sequence number sent.
    pub send_psn: Option<Psn>,
    /// How long to wait for an acknowledgement.
    pub ack_timeout: Option<Timeout>,
    /// How often to resend, 0 to 7.
    pub retries: Option<u8>,
    /// How often to resend to a peer with no receive posted, 0 to 6, or 7 for ever.
    pub rnr_retries: Option<u8>,
    /// How many reads and atomics to keep open at the peer.
    pub initiator_depth: Option<u8>,
    /// The way to move to when the first fails.
    pub alternate: Option<AlternatePath>,
    /// Whether it may move.
    pub migration: Option<MigrationState>,
}

/// A second way to a connection's peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AlternatePath {
    /// The way, with its local port.
    pub path: AddressVector,
    /// The partition, as a slot of that port's table.
    pub pkey_index: PKeyIndex,
    /// How long to wait for an acknowledgement on it.
    pub ack_timeout: Timeout,
}
