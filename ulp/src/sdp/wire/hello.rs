//! Hello and HelloAck, which travel in the connection manager's request and reply.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use tavor_ib::ServiceId;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Flags, Header, Kind};
use crate::sdp::Violation;
use crate::sdp::credit::{PAYLOAD_CREDITS, Stamp};

/// The type and claimed length of each. The manager pads them to that length with zeros.
const HELLO: (u8, usize) = (0x00, 92);
const HELLO_ACK: (u8, usize) = (0x01, 196);

/// The service that stands for a port.
pub(crate) const fn service(port: u16) -> ServiceId {
    ServiceId(0x1_0000 + port as u64)
}

/// What either end says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    /// The major version in the high four bits, the minor in the low.
    pub(crate) version: u8,
    /// How many receive buffers it has posted.
    pub(crate) buffers: u16,
    /// The size of each.
    pub(crate) buffer_size: u32,
}

/// All of a HelloAck, and the start of a Hello.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Common {
    header: Header,
    version: u8,
    ip_version: u8,
    reserved: u8,
    max_adverts: u8,
    /// A HelloAck's own buffer size; the size that a Hello would like the peer's to be.
    size: U32,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    common: Common,
    buffer_size: U32,
    source_port: U16,
    reserved: U16,
    source: [u8; 16],
    destination: [u8; 16],
}

impl Greeting {
    fn emit(&self, (kind, length): (u8, usize), ip_version: u8) -> Common {
        let stamp = Stamp {
            buffers: self.buffers,
            sequence: 0,
            acknowledged: 0,
        };
        Common {
            header: Header::new(kind, Flags::new(), length, stamp),
            version: self.version,
            ip_version: ip_version << 4,
            reserved: 0,
            max_adverts: 1,
            size: self.buffer_size.into(),
        }
    }

    fn parse(common: &Common, kind: u8, buffer_size: U32) -> Result<Self, Violation> {
        let greeting = Self {
            version: common.version,
            buffers: common.header.buffers.get(),
            buffer_size: buffer_size.get(),
        };
        let usable = common.header.kind == kind
            && matches!(common.version >> 4, 1 | 2)
            && common.max_adverts > 0
            && greeting.buffers >= PAYLOAD_CREDITS
            && greeting.buffer_size > Kind::SinkAvail.headers() as u32;
        usable.then_some(greeting).ok_or(Violation::Hello)
    }

    pub(crate) fn emit_ack(&self) -> impl IntoBytes + Immutable + use<> {
        self.emit(HELLO_ACK, 0)
    }

    pub(crate) fn parse_ack(bytes: &[u8]) -> Result<Self, Violation> {
        let (common, _) = Common::read_from_prefix(bytes).map_err(|_| Violation::Hello)?;
        Self::parse(&common, HELLO_ACK.0, common.size)
    }
}

/// What the requester says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) greeting: Greeting,
    pub(crate) source: SocketAddr,
    pub(crate) destination: IpAddr,
}

impl Hello {
    pub(crate) fn emit(&self) -> impl IntoBytes + Immutable + use<> {
        let octets = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let ip_version = if self.destination.is_ipv4() { 4 } else { 6 };
        Request {
            common: self.greeting.emit(HELLO, ip_version),
            buffer_size: self.greeting.buffer_size.into(),
            source_port: self.source.port().into(),
            reserved: U16::ZERO,
            source: octets(self.source.ip()),
            destination: octets(self.destination),
        }
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let (request, _) = Request::read_from_prefix(bytes).map_err(|_| Violation::Hello)?;
        let address = |octets: [u8; 16]| match (request.common.ip_version >> 4, octets) {
            (4, [.., a, b, c, d]) => Ok(Ipv4Addr::new(a, b, c, d).into()),
            (6, _) => Ok(IpAddr::from(octets)),
            _ => Err(Violation::Hello),
        };
        Ok(Self {
            greeting: Greeting::parse(&request.common, HELLO.0, request.buffer_size)?,
            source: SocketAddr::new(address(request.source)?, request.source_port.get()),
            destination: address(request.destination)?,
        })
    }
}
