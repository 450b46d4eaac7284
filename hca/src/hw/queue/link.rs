//! How one WQE names the next.

use zerocopy::big_endian::U32;

use super::{flag, is_set};

/// Where a WQE is, within its queue's region: 32 bits, a multiple of 64. Zero is a valid address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WqeAddress(u32);

impl WqeAddress {
    /// The address in the upper 26 bits of `word`.
    #[inline]
    pub const fn new(word: u32) -> Self {
        Self(word & !0x3f)
    }

    /// The address in bytes.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The size of a WQE, in six bits that count 16 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WqeSize(u8);

impl WqeSize {
    /// The end of a chain; in a receive doorbell, the mark of a shared receive queue.
    pub const NONE: Self = Self(0);
    /// The largest WQE.
    pub const MAX: Self = Self(63);
    /// The bytes in one unit.
    pub const UNIT: usize = 16;

    /// The size in the low six bits of `word`.
    #[inline]
    pub const fn new(word: u32) -> Self {
        Self(word as u8 & 0x3f)
    }

    /// The size in units.
    #[inline]
    pub const fn units(self) -> u32 {
        self.0 as u32
    }

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        self.0 as usize * Self::UNIT
    }
}

/// What a WQE on a send queue does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum SendOpcode {
    /// Nothing.
    Nop = 0x00,
    /// RDMA write.
    Write = 0x08,
    /// RDMA write with immediate data.
    WriteImmediate = 0x09,
    /// Send.
    Send = 0x0a,
    /// Send with immediate data.
    SendImmediate = 0x0b,
    /// RDMA read.
    Read = 0x10,
    /// Compare and swap.
    CompareSwap = 0x11,
    /// Fetch and add.
    FetchAdd = 0x12,
    /// Bind a memory window.
    Bind = 0x18,
}

impl SendOpcode {
    /// The operation that `code` stands for.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            0x00 => Self::Nop,
            0x08 => Self::Write,
            0x09 => Self::WriteImmediate,
            0x0a => Self::Send,
            0x0b => Self::SendImmediate,
            0x10 => Self::Read,
            0x11 => Self::CompareSwap,
            0x12 => Self::FetchAdd,
            0x18 => Self::Bind,
            _ => return None,
        })
    }

    /// The code in a link, doorbell or CQE.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }
}

/// The first two words of a WQE, which describe the **next** one.
///
/// A WQE's own opcode, size and fence stand only in its predecessor or its doorbell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Link {
    /// Where the next WQE is.
    pub address: WqeAddress,
    /// Its [`SendOpcode`] code, or [`Link::RECEIVE`].
    pub opcode: u8,
    /// Its size; [`WqeSize::NONE`] ends the chain.
    pub size: WqeSize,
    /// Whether it waits for earlier reads and atomics.
    pub fence: bool,
    /// Whether it has a doorbell of its own (DBD).
    pub doorbell: bool,
}

impl Link {
    /// What stands for the opcode in a receive WQE, whose first word must never be zero.
    pub const RECEIVE: u8 = 1;

    /// Reads the two words.
    #[inline]
    pub const fn decode([target, extent]: [U32; 2]) -> Self {
        let (target, extent) = (target.get(), extent.get());
        Self {
            address: WqeAddress::new(target),
            opcode: target as u8 & 0x1f,
            size: WqeSize::new(extent),
            fence: is_set(extent, 6),
            doorbell: is_set(extent, 7),
        }
    }

    /// The two words. The second makes the link live, so it is stored last.
    #[inline(always)]
    pub const fn encode(self) -> [U32; 2] {
        [
            U32::new(self.address.get() | self.opcode as u32 & 0x1f),
            U32::new(flag(self.doorbell, 7) | flag(self.fence, 6) | self.size.units()),
        ]
    }
}
