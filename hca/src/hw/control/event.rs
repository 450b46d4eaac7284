//! Event queue entries.

use core::fmt;

use tavor_ib::{CqNumber, PortNumber, Qpn, SrqNumber};

use super::field::codes;
use super::{QueueStatus, Status};

/// The size of an entry.
pub const EQE_BYTES: usize = 32;
/// The offset of an entry's owner byte, which the card writes last.
pub const EQE_OWNER_OFFSET: usize = 0x1f;
/// The owner byte of an entry that the card may write.
pub const EQE_DEVICE_OWNED: u8 = 0x80;

codes! {
    /// The kind of an event.
    EventType(u8) {
        /// An armed CQ has a completion.
        COMPLETION = 0x00,
        /// A QP moved to its alternate path.
        PATH_MIGRATED = 0x01,
        /// A QP that is ready to receive got its first request.
        ESTABLISHED = 0x02,
        /// A send queue has drained.
        DRAINED = 0x03,
        /// A CQ failed.
        CQ_ERROR = 0x04,
        /// A QP failed with no completion to say so.
        QP_FATAL = 0x05,
        /// An end-to-end context failed.
        EE_FATAL = 0x06,
        /// A peer asked for a migration that does not match the alternate path.
        MIGRATION_FAILED = 0x07,
        /// The device failed.
        DEVICE_FATAL = 0x08,
        /// A port became active or went down.
        PORT_CHANGE = 0x09,
        /// A command finished.
        COMMAND = 0x0a,
        /// The attached memory had an error.
        ECC = 0x0e,
        /// The event queue itself overflowed.
        EQ_OVERFLOW = 0x0f,
        /// A peer's invalid request failed a QP.
        INVALID_REQUEST = 0x10,
        /// A peer's forbidden access failed a QP.
        ACCESS_VIOLATION = 0x11,
        /// An SRQ failed.
        SRQ_FATAL = 0x12,
        /// A failed QP will take nothing more from its SRQ.
        LAST_WQE = 0x13,
        /// An SRQ fell below its limit.
        SRQ_LIMIT = 0x14,
    }
}

impl EventType {
    /// Its bit in the mask of MAP_EQ.
    pub const fn mask(self) -> u64 {
        if self.0 < 64 { 1 << self.0 } else { 0 }
    }
}

/// What an event queue entry says.
///
/// ```
/// use tavor_hca::hw::control::Eqe;
///
/// let event = Eqe::from_words([0x0009_0004, 0, 0, 0x1000_0000, 0, 0, 0, 0]).unwrap();
/// assert_eq!(event.to_string(), "port 1 is active");
/// assert_eq!(Eqe::decode(&event.encode()), Some(event));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Eqe {
    /// An armed CQ has a completion.
    Completion(CqNumber),
    /// A CQ failed.
    CqError {
        /// Which.
        cq: CqNumber,
        /// It overran, or its buffer could not be written.
        cause: QueueStatus,
    },
    /// Something of this type happened to a QP.
    Qp(EventType, Qpn),
    /// Something of this type happened to an SRQ.
    Srq(EventType, SrqNumber),
    /// A port became active or went down.
    Port {
        /// Which.
        port: PortNumber,
        /// It is now active.
        active: bool,
    },
    /// A command finished.
    Command {
        /// The token that it was given.
        token: u16,
        /// How it ended.
        status: Status,
        /// Its immediate result.
        result: u64,
    },
    /// An event that carries no data, or one of an unknown type.
    Other(EventType),
}

const PORT_DOWN: u32 = 1;
const PORT_ACTIVE: u32 = 4;
const CQ_OVERRUN: u32 = 1;
const CQ_ACCESS: u32 = 2;

impl Eqe {
    /// Reads an entry, unless the card still owns it.
    pub fn decode(entry: &[u8; EQE_BYTES]) -> Option<Self> {
        let mut words = [0; 8];
        for (word, bytes) in words.iter_mut().zip(entry.as_chunks().0) {
            *word = u32::from_be_bytes(*bytes);
        }
        Self::from_words(words)
    }

    /// Reads an entry from its eight words, as logs print them, unless the card still owns it.
    #[inline(always)]
    pub fn from_words(words: [u32; 8]) -> Option<Self> {
        let [head, object, _, detail, high, low, _, owner] = words;
        if owner as u8 & EQE_DEVICE_OWNED != 0 {
            return None;
        }
        let kind = EventType((head >> 16) as u8);
        Some(match kind {
            EventType::COMPLETION => Self::Completion(CqNumber::new(object)),
            EventType::CQ_ERROR => Self::CqError {
                cq: CqNumber::new(object),
                cause: match detail & 0xff {
                    CQ_OVERRUN => QueueStatus::OVERRUN,
                    _ => QueueStatus::WRITE_FAILED,
                },
            },
            EventType::PATH_MIGRATED
            | EventType::ESTABLISHED
            | EventType::DRAINED
            | EventType::QP_FATAL
            | EventType::MIGRATION_FAILED
            | EventType::INVALID_REQUEST
            | EventType::ACCESS_VIOLATION
            | EventType::LAST_WQE => Self::Qp(kind, Qpn::new(object)),
            EventType::SRQ_FATAL | EventType::SRQ_LIMIT => Self::Srq(kind, SrqNumber::new(object)),
            EventType::PORT_CHANGE => Self::Port {
                port: PortNumber((detail >> 28) as u8 & 3),
                active: head & 0xff == PORT_ACTIVE,
            },
            EventType::COMMAND => Self::Command {
                token: object as u16,
                status: Status(detail as u8),
                result: u64::from(high) << 32 | u64::from(low),
            },
            _ => Self::Other(kind),
        })
    }

    /// The entry as the card writes it, owned by software.
    pub fn encode(self) -> [u8; EQE_BYTES] {
        let (subtype, object, detail, result) = match self {
            Self::Completion(cq) => (0, cq.get(), 0, 0),
            Self::CqError { cq, cause } => match cause {
                QueueStatus::OVERRUN => (0, cq.get(), CQ_OVERRUN, 0),
                _ => (0, cq.get(), CQ_ACCESS, 0),
            },
            Self::Qp(_, qpn) => (0, qpn.get(), 0, 0),
            Self::Srq(_, srq) => (0, srq.get(), 0, 0),
            Self::Port { port, active } => {
                let subtype = if active { PORT_ACTIVE } else { PORT_DOWN };
                (subtype, 0, u32::from(port.0 & 3) << 28, 0)
            }
            Self::Command {
                token,
                status,
                result,
            } => (0, token.into(), status.0.into(), result),
            Self::Other(_) => (0, 0, 0, 0),
        };
        let head = u32::from(self.kind().0) << 16 | subtype;
        let (high, low) = ((result >> 32) as u32, result as u32);
        zerocopy::transmute!([head, object, 0, detail, high, low, 0, 0].map(u32::to_be_bytes))
    }

    /// Its type.
    pub const fn kind(self) -> EventType {
        match self {
            Self::Completion(_) => EventType::COMPLETION,
            Self::CqError { .. } => EventType::CQ_ERROR,
            Self::Port { .. } => EventType::PORT_CHANGE,
            Self::Command { .. } => EventType::COMMAND,
            Self::Qp(kind, _) | Self::Srq(kind, _) | Self::Other(kind) => kind,
        }
    }
}

impl fmt::Display for Eqe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Completion(cq) => write!(f, "CQ {cq} has a completion"),
            Self::CqError { cq, cause } => write!(f, "CQ {cq} failed: {cause}"),
            Self::Qp(kind, qpn) => write!(f, "QP {qpn}: {kind}"),
            Self::Srq(kind, srq) => write!(f, "SRQ {srq}: {kind}"),
            Self::Port { port, active: true } => write!(f, "port {port} is active"),
            Self::Port { port, .. } => write!(f, "port {port} is down"),
            Self::Command {
                token,
                status,
                result,
            } => write!(f, "command {token:#06x} ended {status}, result {result:#x}"),
            Self::Other(kind) => write!(f, "event {kind}"),
        }
    }
}
