//! What an acknowledgement says.

use crate::RnrTimer;
use crate::id::identifier;

/// A responder's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Syndrome {
    /// Everything through this PSN was accepted.
    Ack(Credits),
    /// The packet at this PSN found no receive posted; send it again after the wait.
    ReceiverNotReady(RnrTimer),
    /// Everything before this PSN was accepted, and then something went wrong.
    Nak(Nak),
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Nak {
    /// Packets are missing; the PSN is the one expected.
    Sequence = 0,
    /// A bad opcode, order or length.
    InvalidRequest,
    /// A bad key, range or right.
    RemoteAccess,
    /// A fault of the responder's own.
    RemoteOperation,
}

impl Syndrome {
    /// The answer that `code` stands for on the wire, unless it is reserved.
    #[inline]
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0x00..=0x1f => Self::Ack(Credits::new(code)),
            0x20..=0x3f => Self::ReceiverNotReady(RnrTimer::new(code)),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => return None,
        })
    }

    /// The code on the wire.
    #[inline]
    pub const fn code(self) -> u8 {
        match self {
            Self::Ack(credits) => credits.get(),
            Self::ReceiverNotReady(timer) => 0x20 | timer.get(),
            Self::Nak(nak) => 0x60 | nak as u8,
        }
    }
}

identifier! {
    /// The five-bit code for how many receives a responder has posted.
    Credits(u8: 5), "{}"
}

impl Credits {
    /// No promise either way: the requester sends freely.
    pub const UNLIMITED: Self = Self(31);

    /// The largest code that promises no more than `receives`.
    #[inline]
    pub const fn at_most(receives: u32) -> Self {
        // The codes run 0, 1, 2, 3, 4, 6, 8, 12, …: an exponent and one bit of mantissa.
        Self(match receives {
            0..=3 => receives as u8,
            32_768.. => 30,
            _ => {
                let exponent = receives.ilog2();
                (2 * exponent + (receives >> (exponent - 1) & 1)) as u8
            }
        })
    }

    /// How many receives are promised, or `None` for [`Credits::UNLIMITED`].
    #[inline]
    pub const fn count(self) -> Option<u32> {
        match self.0 & 31 {
            31 => None,
            code @ 0..=3 => Some(code as u32),
            code => Some((2 + code as u32 % 2) << (code / 2 - 1)),
        }
    }
}
