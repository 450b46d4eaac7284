//! Regions, windows and their translations.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::field::{Low24, Pd, layout, word};

layout! {
    /// An entry of the memory protection table: a region or a window. The copy in DDR is the same.
    Mpt[0x40] {
        /// Its kind and rights.
        0x00 flags: MptFlags,
        _04 = 3,
        /// A page is 4 KiB << n.
        0x07 page_shift: u8,
        /// Its local and remote key, whose low bits are its index.
        0x08 key: U32,
        /// Its domain.
        0x0c pd: Low24<Pd>,
        /// The address of its first byte.
        0x10 start: U64,
        /// Its bytes; 0 in a window that is not bound.
        0x18 length: U64,
        /// The key of the region that a window is bound to.
        0x20 parent_key: U32,
        /// How many windows are bound to a region.
        0x24 windows: U32,
        /// How many may be, or 0 for any number.
        0x28 window_limit: U32,
        /// The DDR address of the [`Mtt`] for the page that holds `start`; segment-aligned.
        0x2c translations: U64,
        _34 = 0xc,
    }

    /// The start of WRITE_MTT's mailbox, which up to [`MttHeader::MAX_ENTRIES`] [`Mtt`]s follow.
    MttHeader[0x10] {
        /// The DDR address of the first entry.
        0x00 address: U64,
        _08 = 8,
    }
}

impl MttHeader {
    /// The most entries that one command writes.
    pub const MAX_ENTRIES: usize = 510;
}

word! {
    /// The kind and rights of a region or window.
    MptFlags {
        /// [`MptFlags::SOFTWARE`] while the entry is invalid.
        owner: u8 = 4,
        _ = 10,
        /// Always set.
        memory_io: bool = 1,
        _ = 1,
        /// Windows may be bound to it.
        bind: bool = 1,
        /// Peers may run atomics on it.
        atomic: bool = 1,
        /// Peers may write it.
        remote_write: bool = 1,
        /// Peers may read it.
        remote_read: bool = 1,
        /// The card may write it.
        local_write: bool = 1,
        /// The card may read it.
        local_read: bool = 1,
        /// Its addresses are bus addresses, with no translation.
        physical: bool = 1,
        /// It is a region and not a window.
        region: bool = 1,
        _ = 8,
    }
}

impl MptFlags {
    /// The owner of an entry that the card must not use.
    pub const SOFTWARE: u8 = 0xf;
}

/// An entry of the memory translation table: the bus address of one page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Mtt(U64);

impl Mtt {
    /// The entry for the page at `address`.
    #[inline]
    pub const fn present(address: u64) -> Self {
        Self(U64::new(address | 1))
    }

    /// The page's address, if there is a page.
    #[inline]
    pub const fn page(self) -> Option<u64> {
        match self.0.get() {
            entry if entry & 1 != 0 => Some(entry & !0xfff),
            _ => None,
        }
    }
}
