//! The outcome of a work request.

use crate::{Lid, Qpn, ServiceLevel};

/// The caller's own name for a work request, returned with its completion (`wr_id`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tag(pub u64);

/// A finished work request (`ibv_wc`).
///
/// After a failure only `tag`, `qpn`, `status` and `buffer` have meaning, and `operation` says no
/// more than which queue the request was on.
#[derive(Debug)]
pub struct Completion<B> {
    /// The tag that it was posted with.
    pub tag: Tag,
    /// The local queue pair.
    pub qpn: Qpn,
    /// How it ended.
    pub status: Status,
    /// What it did.
    pub operation: Operation,
    /// Bytes received or read. A datagram counts 40 for its global route header, present or not.
    pub length: u32,
    /// The sender of a datagram.
    pub source: Source,
    /// The buffer that it was posted with, or the first of several.
    pub buffer: Option<B>,
}

/// What a work request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Operation {
    /// Sent a message.
    Send,
    /// Wrote a peer's memory.
    Write,
    /// Read a peer's memory.
    Read,
    /// Compared and swapped a word of a peer's memory.
    CompareSwap,
    /// Added to a word of a peer's memory.
    FetchAdd,
    /// Bound a memory window.
    Bind,
    /// Received a message.
    Receive,
    /// Received a message that carried this immediate value.
    ReceiveImmediate(u32),
    /// Was consumed, and left unfilled, by a peer's RDMA write that carried this immediate value.
    WrittenImmediate(u32),
}

impl Operation {
    /// Whether the request was on a receive queue.
    #[inline]
    pub const fn is_receive(self) -> bool {
        matches!(
            self,
            Self::Receive | Self::ReceiveImmediate(_) | Self::WrittenImmediate(_)
        )
    }
}

/// The sender of a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Source {
    /// Its queue pair.
    pub qpn: Qpn,
    /// Its port.
    pub lid: Lid,
    /// The class of service that it used.
    pub service_level: ServiceLevel,
    /// Which of the local port's LIDs it addressed.
    pub path_bits: u8,
    /// Whether the buffer's first 40 bytes hold a global route header.
    pub global: bool,
}

/// How a work request ended (`ibv_wc_status`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Status {
    /// It did its work.
    #[error("success")]
    Success,
    /// The message did not fit its buffer, or is longer than the port allows.
    #[error("local length error")]
    LocalLength,
    /// The request was inconsistent with its queue pair.
    #[error("local QP operation error")]
    LocalQpOperation,
    /// It named local memory that its key does not cover.
    #[error("local protection error")]
    LocalProtection,
    /// Its queue pair had already failed.
    #[error("work request flushed")]
    Flushed,
    /// A window could not be bound.
    #[error("memory window bind error")]
    Bind,
    /// The peer answered with the wrong kind of packet.
    #[error("bad response")]
    BadResponse,
    /// A peer's write with immediate data named memory that it may not write.
    #[error("local access error")]
    LocalAccess,
    /// The peer found the request invalid.
    #[error("remote invalid request")]
    RemoteInvalidRequest,
    /// The peer refused the key, range or rights.
    #[error("remote access error")]
    RemoteAccess,
    /// The peer could not carry out the request.
    #[error("remote operation error")]
    RemoteOperation,
    /// The peer never answered.
    #[error("transport retries exhausted")]
    RetriesExhausted,
    /// The peer never had a receive posted.
    #[error("RNR retries exhausted")]
    RnrRetriesExhausted,
    /// The device gave a reason that has no name here.
    #[error("general error")]
    Other,
}
