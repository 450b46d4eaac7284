//! Messages, each of which is one send: a base header, an extension that its type sizes, a payload.

use core::ops::Range;

use bitfield_struct::bitfield;
use tavor_ib::RemoteKey;
use tavor_ib::verbs::RemoteMemory;
use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

use crate::sdp::Violation;
use crate::sdp::credit::Stamp;
use crate::tools::copy;

/// The length of the base header.
pub(crate) const HEADER: usize = size_of::<Header>();

/// A message's type (MID). Hello and HelloAck are not among them, since they are never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
#[allow(dead_code, reason = "parsing makes those that are never sent")]
pub(crate) enum Kind {
    DisConn = 0x02,
    AbortConn = 0x03,
    SendSm = 0x04,
    RdmaWrCompl = 0x05,
    RdmaRdCompl = 0x06,
    ModeChange = 0x07,
    SrcAvailCancel = 0x08,
    SinkAvailCancel = 0x09,
    SinkCancelAck = 0x0a,
    ChRcvBuf = 0x0b,
    ChRcvBufAck = 0x0c,
    SinkAvail = 0xfd,
    SrcAvail = 0xfe,
    Data = 0xff,
}

impl Kind {
    /// How much of an [`Extension`] follows the base header.
    #[inline]
    const fn extension(self) -> usize {
        match self {
            Self::RdmaWrCompl | Self::RdmaRdCompl | Self::ModeChange => 4,
            Self::ChRcvBuf | Self::ChRcvBufAck => 4,
            Self::SrcAvail => 16,
            Self::SinkAvail => 20,
            _ => 0,
        }
    }

    /// Where the payload begins.
    #[inline]
    pub(crate) const fn headers(self) -> usize {
        HEADER + self.extension()
    }
}

#[bitfield(u8)]
#[derive(FromBytes, IntoBytes, Immutable, PartialEq, Eq)]
pub(crate) struct Flags {
    /// The last byte of the payload is urgent (OOB_PRES).
    pub(crate) urgent: bool,
    /// An urgent byte is on its way (OOB_PEND).
    pub(crate) urgent_pending: bool,
    /// The sink would like the pipelined mode (REQ_PIPE).
    pub(crate) wants_pipeline: bool,
    #[bits(5)]
    __: u8,
}

/// The base header (BSDH).
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub(super) kind: u8,
    flags: Flags,
    pub(super) buffers: U16,
    length: U32,
    sequence: U32,
    acknowledged: U32,
}

impl Header {
    #[inline]
    pub(crate) fn new(kind: u8, flags: Flags, length: usize, stamp: Stamp) -> Self {
        Self {
            kind,
            flags,
            buffers: stamp.buffers.into(),
            length: (length as u32).into(),
            sequence: stamp.sequence.into(),
            acknowledged: stamp.acknowledged.into(),
        }
    }
}

/// The longest extension, SinkAvail's. Every other is a prefix of it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Extension {
    /// A length, a size, or a change of mode.
    pub(crate) value: U32,
    key: U32,
    address: U64,
    pub(crate) non_discards: U32,
}

impl Extension {
    pub(crate) fn new(value: u32) -> Self {
        Self {
            value: value.into(),
            ..Self::new_zeroed()
        }
    }

    pub(crate) fn advert(memory: RemoteMemory, length: u32, non_discards: u32) -> Self {
        Self {
            value: length.into(),
            key: memory.key.0.into(),
            address: memory.address.into(),
            non_discards: non_discards.into(),
        }
    }

    pub(crate) fn memory(&self) -> RemoteMemory {
        RemoteMemory {
            address: self.address.get(),
            key: RemoteKey(self.key.get()),
        }
    }

    /// Writes as much as a message of that kind carries.
    pub(crate) fn emit(&self, kind: Kind, message: &mut [u8]) {
        let own = self.as_bytes().get(..kind.extension()).unwrap_or_default();
        copy(message.get_mut(HEADER..).unwrap_or_default(), own);
    }

    /// Reads the extension of a message that [`Message::parse`] has accepted. What lies beyond the
    /// message's own is arbitrary.
    pub(crate) fn parse(message: &[u8]) -> Self {
        let mut extension = Self::new_zeroed();
        copy(
            extension.as_mut_bytes(),
            message.get(HEADER..).unwrap_or_default(),
        );
        extension
    }
}

/// A received message whose type is known and whose length fits that type.
pub(crate) struct Message {
    pub(crate) kind: Kind,
    pub(crate) flags: Flags,
    pub(crate) stamp: Stamp,
    pub(crate) payload: Range<usize>,
}

impl Message {
    #[inline]
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let (header, _) = Header::read_from_prefix(bytes).map_err(|_| Violation::Length)?;
        let kind = Kind::try_read_from_bytes(&[header.kind])
            .map_err(|_| Violation::UnknownMessage(header.kind))?;
        let payload = kind.headers()..bytes.len();
        let fits = match kind {
            Kind::Data | Kind::SrcAvail | Kind::SinkAvail => payload.start <= payload.end,
            _ => payload.start == payload.end,
        };
        if !fits || header.length.get() as usize != bytes.len() {
            return Err(Violation::Length);
        }
        Ok(Self {
            kind,
            flags: header.flags,
            stamp: Stamp {
                buffers: header.buffers.get(),
                sequence: header.sequence.get(),
                acknowledged: header.acknowledged.get(),
            },
            payload,
        })
    }
}

/// Which adverts one direction of a connection allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// None.
    Buffered,
    /// The source's, which carry their first bytes.
    Combined,
    /// The source's, which carry nothing, and the sink's.
    Pipelined,
}

/// The four legal values of a ModeChange's first byte. The source sends all but the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
#[allow(dead_code, reason = "parsing makes the one that is never sent")]
pub(crate) enum ModeChange {
    CombinedToBuffered = 0x00,
    PipelinedToCombined = 0x10,
    CombinedToPipelined = 0x20,
    BufferedToCombined = 0x90,
}

impl ModeChange {
    pub(crate) fn parse(value: u32) -> Result<Self, Violation> {
        Self::try_read_from_bytes(&[(value >> 24) as u8]).map_err(|_| Violation::Mode)
    }

    pub(crate) const fn value(self) -> u32 {
        (self as u32) << 24
    }

    /// The mode that this leaves and the one that it enters.
    pub(crate) const fn modes(self) -> (Mode, Mode) {
        match self {
            Self::CombinedToBuffered => (Mode::Combined, Mode::Buffered),
            Self::PipelinedToCombined => (Mode::Pipelined, Mode::Combined),
            Self::CombinedToPipelined => (Mode::Combined, Mode::Pipelined),
            Self::BufferedToCombined => (Mode::Buffered, Mode::Combined),
        }
    }
}
