//! Hello and HelloAck, which travel in the connection manager's request and reply.

use tavor_ib::ServiceId;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Flags, Header, Kind};
use crate::ip::Ip;
use crate::sdp::Violation;
use crate::sdp::connection::End;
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
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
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

/// What the requester says.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Hello {
    common: Common,
    buffer_size: U32,
    source_port: U16,
    reserved: U16,
    source: [u8; 16],
    destination: [u8; 16],
}

impl Greeting {
    #[inline(never)]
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
        let (common, _) = Common::ref_from_prefix(bytes).map_err(|_| Violation::Hello)?;
        Self::parse(common, HELLO_ACK.0, common.size)
    }
}

impl Hello {
    pub(crate) fn new(greeting: Greeting, source: &End, destination: &Ip) -> Self {
        Self {
            common: greeting.emit(HELLO, if destination.is_v6() { 6 } else { 4 }),
            buffer_size: greeting.buffer_size.into(),
            source_port: source.port.into(),
            reserved: U16::ZERO,
            source: source.ip.octets,
            destination: destination.octets,
        }
    }

    /// Gives the requester's greeting, and fills in its address and the one that it asked for.
    pub(crate) fn parse(
        bytes: &[u8],
        source: &mut End,
        destination: &mut Ip,
    ) -> Result<Greeting, Violation> {
        let (hello, _) = Self::ref_from_prefix(bytes).map_err(|_| Violation::Hello)?;
        (source.ip, *destination) = (Ip::v6(hello.source), Ip::v6(hello.destination));
        source.port = hello.source_port.get();
        match hello.common.ip_version >> 4 {
            4 => (source.ip, *destination) = (Ip::v4(source.ip.tail()), Ip::v4(destination.tail())),
            6 => {}
            _ => return Err(Violation::Hello),
        }
        Greeting::parse(&hello.common, HELLO.0, hello.buffer_size)
    }
}
