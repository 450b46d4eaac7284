//! A packet, and the flags that end its slot.

use bitfield_struct::bitfield;

/// A packet on its way to a subcontext.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// What it is.
    pub kind: Kind,
    /// What went wrong with it. Check this before using the payload.
    pub faults: Faults,
    /// What goes into a slot. A ring pads it with zeros to the layout's size.
    pub header: &'a [u8],
    /// What goes into an eager buffer. A ring carries it only for [`Kind::Eager`].
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// A faultless packet whose payload travels with it.
    pub const fn eager(header: &'a [u8], payload: &'a [u8]) -> Self {
        Self {
            kind: Kind::Eager,
            faults: Faults::empty(),
            header,
            payload,
        }
    }
}

/// What a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Kind {
    /// Its payload is already where its receiver asked for it.
    Expected,
    /// Its payload travels with it.
    Eager,
    /// It belongs to some other protocol.
    Foreign,
    /// It arrived damaged.
    Error,
}

impl Kind {
    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::Expected,
            1 => Self::Eager,
            2 => Self::Foreign,
            _ => Self::Error,
        }
    }

    #[inline(always)]
    const fn into_bits(self) -> u8 {
        self as u8 & 3
    }
}

bitflags::bitflags! {
    /// What went wrong with a packet: 11 bits, of which a source may use the unnamed ones.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Faults: u16 {
        /// The payload was dropped, since every eager buffer was in use.
        const OVERFLOW = 1 << 4;
        /// The payload was dropped, since it is longer than an eager buffer.
        const TOO_LONG = 1 << 7;
        const _ = 0x7ff;
    }
}

/// The first word of a slot's flags.
#[bitfield(u32)]
pub(super) struct Contents {
    /// Of header and payload together, in words.
    #[bits(11, into = low::<11>)]
    pub(super) length: u16,
    #[bits(3)]
    pub(super) kind: Kind,
    /// The bytes of the last word that are not payload.
    #[bits(2, into = low::<2>)]
    pub(super) pad: u16,
    /// The eager buffer that it uses, or else the next that any will.
    #[bits(12, into = low::<12>)]
    pub(super) buffer: u16,
    #[bits(3)]
    __: u8,
    pub(super) uses_buffer: bool,
}

/// The second word of a slot's flags, which is written last.
#[bitfield(u32)]
pub(super) struct Seal {
    #[bits(4, into = low::<4>)]
    pub(super) sequence: u16,
    #[bits(17)]
    __: u32,
    #[bits(11, into = low::<11>)]
    pub(super) faults: u16,
}

/// Keeps a field's setter from overflowing.
#[inline(always)]
const fn low<const BITS: u32>(value: u16) -> u16 {
    value & ((1 << BITS) - 1)
}
