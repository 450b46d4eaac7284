//! An interface's settings.

use tavor_ib::{Duration, Guid, PKey, PortNumber, verbs};

use super::wire::write;
use crate::sa::Patience;

/// How unicast IP travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mode {
    /// In datagrams, one packet of the fabric each.
    Datagram,
    /// Over a reliable connection to each neighbour that offers one, and else in datagrams.
    Connected,
}

/// Who deals with the IPv4 header, TCP and UDP checksums in one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Checksums {
    /// The IP stack.
    Stack,
    /// The interface, in software. UDP that comes or goes in fragments is still the stack's.
    Interface,
    /// Nobody, which trusts the fabric's own CRCs. Linux discards what is sent this way.
    Bypass,
}

/// What a DHCP server knows an interface by: the value of option 61, with its type byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ClientId {
    length: u8,
    bytes: [u8; Self::LONGEST],
}

impl ClientId {
    pub(super) const LONGEST: usize = 48;

    /// An identifier of 2 to 48 bytes.
    pub fn new(id: &[u8]) -> Result<Self, Error> {
        within(&[("client_id", 2, Self::LONGEST as u32)], &[id.len()])?;
        Ok(Self::joined(id, &[]))
    }

    /// The identifier that Mellanox's drivers and boot firmware give the port `guid`.
    pub fn of_port(guid: Guid) -> Self {
        let prefix = [0xff, 0, 0, 0, 0, 0, 2, 0, 0, 2, 0xc9, 0];
        Self::joined(&prefix, &guid.0.to_be_bytes())
    }

    fn joined(head: &[u8], tail: &[u8]) -> Self {
        let mut bytes = [0; Self::LONGEST];
        let end = write(&mut bytes, 0, head).and_then(|at| write(&mut bytes, at, tail));
        let length = end.unwrap_or(0) as u8;
        Self { length, bytes }
    }

    /// The bytes that go on the wire.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length.into()).unwrap_or_default()
    }
}

/// An interface's settings. Start from [`Config::DEFAULT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Config {
    /// The port. Default 1.
    pub port: PortNumber,
    /// The partition of a child interface. Default `None`: the first in the port's table.
    pub partition: Option<PKey>,
    /// How unicast IP travels. Default [`Mode::Datagram`].
    pub mode: Mode,
    /// The longest IP packet in a datagram, if port and group allow: 512 to 4092. Default 2044.
    pub datagram_mtu: u16,
    /// The longest IP packet on a connection: 512 to 65520. Default 65520.
    pub connected_mtu: u16,
    /// Datagram receives kept posted: 8 to 1024. Default 512.
    pub receive_depth: u16,
    /// Sends that a queue pair holds: 8 to 1024. Default 512.
    pub send_depth: u16,
    /// Receive buffers for each posted one, for a stack that keeps frames: 1 to 10. Default 1.
    pub receive_ratio: u8,
    /// A burst is interrupted to refill a ring at its depth divided by this: 2 to 8. Default 4.
    pub low_watermark: u8,
    /// Unfinished sends on a connection, and receives in the shared queue: 2 to 1024. Default 32.
    pub connected_depth: u16,
    /// Whether connections share a receive queue, if the device has them. Default true.
    pub share_receives: bool,
    /// Receives on each connection when they do not: 2 to 1024. Default 8.
    pub unshared_depth: u16,
    /// Fragments that go out with no copy, if the device allows: 1 to 30. Default 4.
    pub gather: u8,
    /// Whether the IP stack may hand over TCP packets of up to 65535 bytes to cut. Default false.
    pub large_send: bool,
    /// Who fills in checksums. Default [`Checksums::Stack`].
    pub send_checksums: Checksums,
    /// Who verifies checksums. Default [`Checksums::Stack`].
    pub receive_checksums: Checksums,
    /// The wait for each answer of the subnet administrator: 250 ms to 1 h. Default 1 s.
    pub sa_timeout: Duration,
    /// How often to ask it again: 1 to 255. Default 10.
    pub sa_retries: u8,
    /// How often to retry the broadcast join, until the port next changes: 0 to 1000. Default 50.
    pub broadcast_join_retries: u16,
    /// How long a group that is only sent to is kept while idle: 1 s to 1 h. Default 260 s.
    pub group_idle_time: Duration,
    /// The DHCP client identifier. Default `None`: [`ClientId::of_port`].
    pub client_id: Option<ClientId>,
}

impl Config {
    /// Datagram mode on port 1, in the port's first partition.
    pub const DEFAULT: Self = Self {
        port: PortNumber::ONE,
        partition: None,
        mode: Mode::Datagram,
        datagram_mtu: 2044,
        connected_mtu: 65520,
        receive_depth: 512,
        send_depth: 512,
        receive_ratio: 1,
        low_watermark: 4,
        connected_depth: 32,
        share_receives: true,
        unshared_depth: 8,
        gather: 4,
        large_send: false,
        send_checksums: Checksums::Stack,
        receive_checksums: Checksums::Stack,
        sa_timeout: Duration::from_secs(1),
        sa_retries: 10,
        broadcast_join_retries: 50,
        group_idle_time: Duration::from_secs(260),
        client_id: None,
    };

    /// The longest IP packet of a large send.
    pub const LARGE_SEND: usize = 65535;

    pub(super) const MOST_GATHERED: usize = 30;

    /// Checks every setting against its range.
    #[inline(never)]
    pub fn validate(&self) -> Result<(), Error> {
        const HOUR: u32 = 3_600_000;
        const RANGES: [(&str, u32, u32); 14] = [
            ("datagram_mtu", 512, 4092),
            ("connected_mtu", 512, 65520),
            ("receive_depth", 8, 1024),
            ("send_depth", 8, 1024),
            ("receive_ratio", 1, 10),
            ("low_watermark", 2, 8),
            ("connected_depth", 2, 1024),
            ("unshared_depth", 2, 1024),
            ("gather", 1, Config::MOST_GATHERED as u32),
            ("sa_timeout in ms", 250, HOUR),
            ("sa_retries", 1, 255),
            ("broadcast_join_retries", 0, 1000),
            ("group_idle_time in ms", 1000, HOUR),
            ("partition", 1, 0x7fff),
        ];

        let values: [usize; RANGES.len()] = [
            self.datagram_mtu.into(),
            self.connected_mtu.into(),
            self.receive_depth.into(),
            self.send_depth.into(),
            self.receive_ratio.into(),
            self.low_watermark.into(),
            self.connected_depth.into(),
            self.unshared_depth.into(),
            self.gather.into(),
            millis(&self.sa_timeout),
            self.sa_retries.into(),
            self.broadcast_join_retries.into(),
            millis(&self.group_idle_time),
            self.partition.map_or(1, |pkey| pkey.partition().into()),
        ];
        within(&RANGES, &values)
    }

    /// The longest IP packet that the IP stack may send.
    pub const fn mtu(&self) -> usize {
        match self.mode {
            Mode::Datagram => self.datagram_mtu as usize,
            Mode::Connected => self.connected_mtu as usize,
        }
    }

    /// Which checksums are the IP stack's, as one of `[neither, receive, send, both]`: those of TCP
    /// and the IPv4 header, and those of UDP, whose fragments only the stack sees together.
    #[cfg(any(feature = "smoltcp", feature = "embassy"))]
    #[inline]
    pub(super) fn left_to_stack<T: Copy>(&self, [neither, receive, send, both]: [T; 4]) -> (T, T) {
        let choose = |is_left: fn(Checksums) -> bool| match (
            is_left(self.send_checksums),
            is_left(self.receive_checksums),
        ) {
            (false, false) => neither,
            (false, true) => receive,
            (true, false) => send,
            (true, true) => both,
        };
        let tcp = choose(|it| it == Checksums::Stack);
        (tcp, choose(|it| it != Checksums::Bypass))
    }

    pub(super) fn patience(&self) -> Patience {
        Patience {
            timeout: self.sa_timeout,
            retries: self.sa_retries,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}

#[inline(never)]
fn millis(span: &Duration) -> usize {
    let seconds = usize::try_from(span.as_secs()).unwrap_or(usize::MAX);
    (seconds.saturating_mul(1000)).saturating_add(span.subsec_millis() as usize)
}

/// Checks each value against its name's range.
#[inline(never)]
pub(super) fn within(ranges: &[(&'static str, u32, u32)], values: &[usize]) -> Result<(), Error> {
    for (&(name, least, most), &value) in ranges.iter().zip(values) {
        let value = value.try_into().unwrap_or(u32::MAX);
        if !(least..=most).contains(&value) {
            return Err(Error::OutOfRange {
                name,
                value,
                least,
                most,
            });
        }
    }
    Ok(())
}

/// Why an interface could not be made or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// A setting of [`Config`] or [`Sizes`](super::Sizes) is out of its range.
    #[error("{name} is {value}, but must be from {least} to {most}")]
    OutOfRange {
        /// The setting.
        name: &'static str,
        /// What it was.
        value: u32,
        /// The least that it may be.
        least: u32,
        /// The most.
        most: u32,
    },
    /// The address is a group's, or unspecified.
    #[error("an interface's address must be a unicast one")]
    NotUnicast,
    /// The interface has 8 addresses, or no room for the group that an IPv6 address needs.
    #[error("the interface has no room for another address")]
    TooManyAddresses,
    /// The device or the connection manager refused.
    #[error(transparent)]
    Refused(#[from] crate::Error),
}

impl From<verbs::Error> for Error {
    fn from(error: verbs::Error) -> Self {
        Self::Refused(error.into())
    }
}
