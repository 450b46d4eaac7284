//! The pieces of a WQE.
//!
//! A [`WqeHeader`] comes first. Then, as the operation needs: a [`DatagramSegment`], or a
//! [`RemoteSegment`] and perhaps an [`AtomicSegment`], or a [`BindSegment`]. Data and inline
//! segments fill the rest of the WQE's size.

use tavor_ib::verbs::{RemoteAccess, RemoteMemory};
use tavor_ib::{Lid, LocalKey, QKey, Qpn, RemoteKey, ServiceLevel};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{flag, is_set};

/// The first 16 bytes of every WQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct WqeHeader {
    /// A [`Link`](super::Link) to the next WQE.
    pub link: [U32; 2],
    /// [`WqeFlags`], or on QP0 and QP1 the first word of an [`MlxControl`].
    pub flags: U32,
    /// Immediate data, or the second word of an [`MlxControl`].
    pub immediate: U32,
}

/// What a WQE asks for when it ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WqeFlags {
    /// A completion, even on success.
    pub signal: bool,
    /// The solicited bit in its last packet.
    pub solicited: bool,
}

impl WqeFlags {
    /// Reads the word of a send or receive WQE.
    #[inline]
    pub const fn decode(word: U32) -> Self {
        Self {
            signal: is_set(word.get(), 3),
            solicited: is_set(word.get(), 1),
        }
    }

    /// The word of a send WQE, where the vendor's drivers always set bit 0.
    #[inline]
    pub const fn encode_send(self) -> U32 {
        U32::new(self.encode_receive().get() | 1)
    }

    /// The word of a receive WQE.
    #[inline]
    pub const fn encode_receive(self) -> U32 {
        U32::new(flag(self.signal, 3) | flag(self.solicited, 1))
    }
}

/// The last two header words of a send on QP0 or QP1, whose data is a whole packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MlxControl {
    /// Send on virtual lane 15.
    pub management_lane: bool,
    /// Leave the packet's source LID alone; otherwise it holds path bits for the port's LID.
    pub keep_source_lid: bool,
    /// The [`static_rate`](super::static_rate) code.
    pub rate: u8,
    /// The class of service.
    pub service_level: ServiceLevel,
    /// Complete, even on success.
    pub signal: bool,
    /// The destination.
    pub lid: Lid,
}

impl MlxControl {
    /// Reads them from a header.
    pub const fn decode(header: &WqeHeader) -> Self {
        let flags = header.flags.get();
        Self {
            management_lane: is_set(flags, 17),
            keep_source_lid: is_set(flags, 16),
            rate: (flags >> 12) as u8 & 7,
            service_level: ServiceLevel::new((flags >> 8) as u8),
            signal: is_set(flags, 3),
            lid: Lid((header.immediate.get() >> 16) as u16),
        }
    }

    /// A header that ends its chain and has the card compute the VCRC.
    pub const fn encode(self) -> WqeHeader {
        WqeHeader {
            link: [U32::ZERO, U32::ZERO],
            flags: U32::new(
                flag(self.management_lane, 17)
                    | flag(self.keep_source_lid, 16)
                    | (self.rate as u32 & 7) << 12
                    | (self.service_level.get() as u32) << 8
                    | flag(self.signal, 3),
            ),
            immediate: U32::new((self.lid.0 as u32) << 16),
        }
    }
}

/// A run of registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DataSegment {
    /// The length in 31 bits, where 0 means 2 GiB. With the top bit set this is an [`InlineHeader`].
    pub length: U32,
    /// The local key.
    pub key: U32,
    /// The address under that key.
    pub address: U64,
}

impl DataSegment {
    /// What ends a short scatter list on a shared receive queue.
    pub const END: Self = Self::new(0, LocalKey(0x100), 0);

    /// The `length` bytes at `address`.
    #[inline]
    pub const fn new(length: u32, key: LocalKey, address: u64) -> Self {
        Self {
            length: U32::new(length),
            key: U32::new(key.0),
            address: U64::new(address),
        }
    }

    /// The length in bytes.
    #[inline]
    pub const fn bytes(&self) -> u32 {
        (self.length.get().wrapping_sub(1) & 0x7fff_ffff) + 1
    }

    /// Whether this ends a shared receive queue's scatter list, in either form that drivers use.
    #[inline]
    pub const fn is_end(&self) -> bool {
        self.length.get() == 0 && matches!(self.key.get(), 0x100 | 1)
    }
}

/// The word before data that lies in the WQE itself, padded to a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct InlineHeader {
    /// The bytes that follow, below 1024.
    pub length: u16,
}

impl InlineHeader {
    /// The size of the word.
    pub const SIZE: usize = 4;

    /// Reads a segment's first word, unless it is a [`DataSegment`]'s.
    #[inline]
    pub const fn decode(word: U32) -> Option<Self> {
        if is_set(word.get(), 31) {
            Some(Self {
                length: word.get() as u16 & 0x3ff,
            })
        } else {
            None
        }
    }

    /// The word.
    #[inline]
    pub const fn encode(self) -> U32 {
        U32::new(1 << 31 | self.length as u32)
    }

    /// The bytes that the whole segment takes.
    #[inline]
    pub const fn segment_bytes(self) -> usize {
        (Self::SIZE + self.length as usize + 15) & !15
    }
}

/// The peer's memory that an RDMA or atomic operation acts on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct RemoteSegment {
    address: U64,
    key: U32,
    reserved: U32,
}

impl RemoteSegment {
    /// The segment that names `memory`.
    #[inline]
    pub const fn new(memory: RemoteMemory) -> Self {
        Self {
            address: U64::new(memory.address),
            key: U32::new(memory.key.0),
            reserved: U32::ZERO,
        }
    }

    /// What it names.
    #[inline]
    pub const fn memory(&self) -> RemoteMemory {
        RemoteMemory {
            address: self.address.get(),
            key: RemoteKey(self.key.get()),
        }
    }
}

/// The operands of an atomic operation. One data segment of eight bytes follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct AtomicSegment {
    /// The value to swap in, or to add.
    pub swap_or_add: U64,
    /// The value to compare with.
    pub compare: U64,
}

/// The new extent of a memory window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BindSegment {
    rights: U32,
    reserved: U32,
    /// The window's new key.
    pub window_key: U32,
    /// The key of the region that it opens.
    pub region_key: U32,
    /// Its first address.
    pub start: U64,
    /// Its length; 0 unbinds it.
    pub length: U64,
}

impl BindSegment {
    /// Binds `window` to the `length` bytes at `start`.
    pub const fn new(
        window: RemoteKey,
        start: RemoteMemory,
        length: u64,
        access: RemoteAccess,
    ) -> Self {
        Self {
            rights: U32::new(
                flag(access.atomic, 31) | flag(access.write, 30) | flag(access.read, 29),
            ),
            reserved: U32::ZERO,
            window_key: U32::new(window.0),
            region_key: U32::new(start.key.0),
            start: U64::new(start.address),
            length: U64::new(length),
        }
    }

    /// What peers may do through the window.
    pub const fn access(&self) -> RemoteAccess {
        RemoteAccess {
            read: is_set(self.rights.get(), 29),
            write: is_set(self.rights.get(), 30),
            atomic: is_set(self.rights.get(), 31),
        }
    }
}

/// The receiver of a datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DatagramSegment {
    reserved_before: U32,
    /// The local key of an [`AddressVectorEntry`](super::AddressVectorEntry).
    pub vector_key: U32,
    /// Its address under that key, a multiple of 32.
    pub vector_address: U64,
    reserved_between: [u8; 16],
    /// The receiver's queue pair, in the low 24 bits.
    pub qpn: U32,
    /// The key that it expects; with the top bit set, the sender's own goes out instead.
    pub qkey: U32,
    reserved_after: [u8; 8],
}

impl DatagramSegment {
    /// To `qpn`, by the address vector at `address`.
    pub const fn new(key: LocalKey, address: u64, qpn: Qpn, qkey: QKey) -> Self {
        Self {
            reserved_before: U32::ZERO,
            vector_key: U32::new(key.0),
            vector_address: U64::new(address),
            reserved_between: [0; 16],
            qpn: U32::new(qpn.get()),
            qkey: U32::new(qkey.0),
            reserved_after: [0; 8],
        }
    }
}
