//! Settings, for all of a stack's sockets and for each.

use tavor_ib::Duration;
use tavor_ib::verbs::{self, Limits, QpCapacity};

use super::Error;
use super::credit::MIN_BUFFERS;

pub(super) const MAX_RECEIVE_BUFFERS: usize = 16;
pub(super) const MAX_SEND_BUFFERS: usize = 8;

/// What a send queue holds besides data: a control message, a read, a write and a keepalive.
const OTHER_SENDS: u32 = 4;

/// Settings for all of a stack's sockets.
///
/// Each connection allocates `receive_buffers + send_buffers + 1` buffers from the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Config {
    /// The size of a buffer, its 16-byte header included: at least 128.
    pub buffer_size: u16,
    /// Buffers that a connection receives into: 4 to 16, lowered to what the device allows. Two
    /// are kept for control messages.
    pub receive_buffers: u8,
    /// Buffers that a connection sends from: 1 to 8, lowered to what the device allows.
    pub send_buffers: u8,
    /// What our connection requests claim to speak. Requests of either version are accepted.
    pub version: Version,
    /// What each new socket starts with.
    pub options: Options,
}

impl Config {
    /// Messages of 32 KiB, and 417 KiB for each connection.
    pub const DEFAULT: Self = Self {
        buffer_size: 32 * 1024 + 16,
        receive_buffers: 8,
        send_buffers: 4,
        version: Version::Two,
        options: Options::DEFAULT,
    };

    /// Messages of 2 KiB, and 18 KiB for each connection.
    pub const SMALL: Self = Self {
        buffer_size: 2048,
        receive_buffers: 6,
        send_buffers: 2,
        ..Self::DEFAULT
    };

    /// Checks the settings, and lowers them to the device's limits.
    pub(super) fn fit(mut self, limits: &Limits) -> Result<Self, Error> {
        self.options.check()?;
        if self.buffer_size < 128
            || !(MIN_BUFFERS.into()..=MAX_RECEIVE_BUFFERS).contains(&self.receive_buffers.into())
            || !(1..=MAX_SEND_BUFFERS).contains(&self.send_buffers.into())
        {
            return Err(Error::InvalidInput);
        }
        let depth = limits.queue_depth.min(limits.cq_depth / 2);
        if depth <= OTHER_SENDS {
            return Err(verbs::Error::Unsupported.into());
        }
        self.receive_buffers = depth.min(self.receive_buffers.into()) as u8;
        self.send_buffers = (depth - OTHER_SENDS).min(self.send_buffers.into()) as u8;
        Ok(self)
    }

    /// Queues with room for every request that a connection can have open, so no post waits.
    pub(super) fn capacity(&self) -> QpCapacity {
        let sends = u32::from(self.send_buffers) + OTHER_SENDS;
        QpCapacity::new(sends, self.receive_buffers.into())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// The version in a connection request. The two differ in nothing else that is used here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Version {
    /// 1.1, the only one that Topspin's stack accepts.
    One = 0x11,
    /// 2.2, the only one that OFED and FreeBSD accept.
    Two = 0x22,
}

/// Settings of one socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Options {
    /// How long connecting may take, with address resolution and waiting for a full backlog.
    pub connect_timeout: Duration,
    /// Ends a connection on which no message has moved, either way, for this long. A call that
    /// gives the socket work, such as a loan or a change of options, starts the wait again.
    pub idle_timeout: Option<Duration>,
    /// Probes the peer's adapter after each such span of silence, so that a dead peer or link
    /// ends the connection even if this end only reads. Not zero.
    pub keepalive: Option<Duration>,
    /// How long a closed socket, having delivered everything, waits for the peer to close too.
    pub linger: Duration,
    /// Which lent buffers to advertise to the peer.
    pub zero_copy: ZeroCopy,
}

impl Options {
    /// A minute each to connect, between probes and to linger; no idle limit; no adverts.
    pub const DEFAULT: Self = Self {
        connect_timeout: Duration::from_secs(60),
        idle_timeout: None,
        keepalive: Some(Duration::from_secs(60)),
        linger: Duration::from_secs(60),
        zero_copy: ZeroCopy::Off,
    };

    pub(super) fn check(&self) -> Result<(), Error> {
        match self.keepalive {
            Some(Duration::ZERO) => Err(Error::InvalidInput),
            _ => Ok(()),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Which lent buffers a socket advertises for RDMA. The peer's adverts are always answered.
///
/// Some stacks mistake an advert for data or never answer it, and their Hello does not say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum ZeroCopy {
    /// None, which suits every peer.
    Off,
    /// Those to send, for the peer to read.
    Read,
    /// Also those to receive into, for the peer to write, once both ends have agreed to that.
    ReadAndWrite,
}
