//! How software lays the context tables out in DDR.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::field::{Low24, Pd, layout, word};

/// The bytes that one read or atomic being served takes at [`InitHca::read_buffers`].
pub const READ_BUFFER_BYTES: u64 = 32;

layout! {
    /// The input of INIT_HCA. Addresses are in DDR; align each table to its size.
    InitHca[0x200] {
        _000 = 0x14,
        /// Options.
        0x014 flags: HcaFlags,
        _018 = 0x18,
        /// Queue pair contexts.
        0x030 qps: Table,
        _038 = 8,
        /// End-to-end contexts, which the chip does not use.
        0x040 ees: Table,
        /// Shared receive queue contexts.
        0x048 srqs: Table,
        /// Completion queue contexts.
        0x050 cqs: Table,
        _058 = 8,
        /// Extended queue pair contexts.
        0x060 extended_qps: U64,
        _068 = 8,
        /// Extended end-to-end contexts.
        0x070 extended_ees: U64,
        _078 = 8,
        /// Event queue contexts.
        0x080 eqs: Table,
        _088 = 8,
        /// Responder read buffers.
        0x090 read_buffers: U64,
        _098 = 0x18,
        /// The key for all address vectors, if the flags say so.
        0x0b0 address_key: U32,
        /// The domain of that key.
        0x0b4 address_pd: Low24<Pd>,
        _0b8 = 8,
        /// The multicast table.
        0x0c0 multicast: U64,
        _0c8 = 0xa,
        /// Bytes in one of its entries.
        0x0d2 log_multicast_entry_bytes: U16,
        /// How many of its entries are hash buckets.
        0x0d4 multicast_buckets: U32,
        _0d8 = 3,
        /// Its entries.
        0x0db log_multicast_entries: u8,
        _0dc = 0x14,
        /// The region table.
        0x0f0 mpts: U64,
        _0f8 = 1,
        /// A translation segment is 64 << n bytes.
        0x0f9 segment_shift: u8,
        _0fa = 1,
        /// Entries in the region table.
        0x0fb log_mpts: u8,
        _0fc = 4,
        /// The translation table.
        0x100 mtts: U64,
        _108 = 0x23,
        /// A doorbell page is 4 KiB << n.
        0x12b uar_page_shift: u8,
        _12c = 4,
        /// Scratch space for the doorbell pages.
        0x130 uar_scratch: U64,
        _138 = 0xc8,
    }
}

word! {
    /// Options of INIT_HCA.
    HcaFlags {
        _ = 29,
        /// Fetch every address vector with [`InitHca::address_key`].
        one_address_key: bool = 1,
        /// The host is big-endian, which matters to atomics.
        big_endian: bool = 1,
        /// Check an address vector's port against its queue pair's.
        check_port: bool = 1,
    }

    /// The first word of the input of MOD_STAT_CFG.
    StaticConfig {
        _ = 24,
        /// Apply the other fields.
        apply: bool = 1,
        /// Enable shared receive queues.
        srqs: bool = 1,
        _ = 1,
        /// How many of them.
        log_srqs: u8 = 5,
    }
}

/// The address of a context table, with its number of entries in the low bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Table(U64);

impl Table {
    /// A table of 2^`log_entries` entries at `base`.
    pub const fn new(base: u64, log_entries: u8) -> Self {
        Self(U64::new(base & !31 | log_entries as u64 & 31))
    }

    /// Its address.
    pub const fn base(self) -> u64 {
        self.0.get() & !31
    }

    /// Its entries.
    pub const fn log_entries(self) -> u8 {
        self.0.get() as u8 & 31
    }
}
