//! The device's limits.

use zerocopy::big_endian::U16;

use super::field::{layout, word};

layout! {
    /// The output of QUERY_DEV_LIM.
    DeviceLimits[0x100] {
        _00 = 0x10,
        /// Queue pairs.
        0x10 qps: QpLimits,
        /// Shared receive queues.
        0x14 srqs: SrqLimits,
        /// Completion queues.
        0x18 cqs: CqLimits,
        /// Event queues, and the region table.
        0x1c eqs: EqLimits,
        /// Regions and translations.
        0x20 memory: MemoryLimits,
        _24 = 3,
        /// Address vectors.
        0x27 log_address_vectors: u8,
        /// Reads and atomics for each queue pair.
        0x28 reads: ReadLimits,
        _2c = 3,
        /// Reads and atomics served at once over all queue pairs.
        0x2f log_responder_reads: u8,
        _30 = 4,
        /// Ports.
        0x34 ports: PortLimits,
        /// GIDs.
        0x38 gids: GidLimits,
        /// Partitions and rates.
        0x3c pkeys: PKeyLimits,
        _40 = 4,
        /// What the device can do.
        0x44 features: Features,
        /// Doorbell and memory pages.
        0x48 pages: PageLimits,
        _4c = 5,
        /// Gather entries in a WQE.
        0x51 gather: u8,
        /// Bytes in a WQE.
        0x52 wqe_bytes: U16,
        _54 = 0xc,
        /// Multicast groups.
        0x60 multicast: MulticastLimits,
        /// Protection domains.
        0x64 pds: PdLimits,
        _68 = 0x18,
        /// The sizes of the entries of the context tables.
        0x80 entry_bytes: EntrySizes,
        _90 = 0x70,
    }

    /// The bytes in one entry of each context table.
    EntrySizes[0x10] {
        /// End-to-end contexts.
        0x0 ee: U16,
        /// Queue pairs.
        0x2 qp: U16,
        /// Extended end-to-end contexts.
        0x4 extended_ee: U16,
        /// Extended queue pair contexts.
        0x6 extended_qp: U16,
        /// Event queues.
        0x8 eq: U16,
        /// Completion queues.
        0xa cq: U16,
        /// Shared receive queues.
        0xc srq: U16,
        /// Scratch space for each doorbell page.
        0xe uar_scratch: U16,
    }
}

word! {
    /// Limits on queue pairs.
    QpLimits {
        /// One more than the WQEs in a shared receive queue.
        log_srq_depth: u8 = 8,
        /// One more than the WQEs in a work queue.
        log_depth: u8 = 8,
        _ = 4,
        /// How many the firmware keeps, from 0.
        log_reserved: u8 = 4,
        _ = 3,
        /// How many there can be.
        log_count: u8 = 5,
    }

    /// Limits on shared receive queues.
    SrqLimits {
        /// How many the firmware keeps, from 0.
        log_reserved: u8 = 4,
        _ = 7,
        /// How many there can be.
        log_count: u8 = 5,
        _ = 16,
    }

    /// Limits on completion queues.
    CqLimits {
        _ = 8,
        /// Entries in one.
        log_entries: u8 = 8,
        _ = 4,
        /// How many the firmware keeps, from 0.
        log_reserved: u8 = 4,
        _ = 3,
        /// How many there can be.
        log_count: u8 = 5,
    }

    /// Limits on event queues and on the region table.
    EqLimits {
        _ = 10,
        /// Regions and windows.
        log_mpts: u8 = 6,
        _ = 4,
        /// EQs that the firmware keeps: a count to Mellanox, a logarithm to Linux.
        reserved: u8 = 4,
        _ = 5,
        /// How many EQs there can be.
        log_count: u8 = 3,
    }

    /// Limits on regions and translations.
    MemoryLimits {
        /// Translation segments that the firmware keeps, from 0.
        log_reserved_segments: u8 = 4,
        _ = 4,
        /// Bytes in a region.
        log_region_bytes: u8 = 8,
        _ = 4,
        /// Regions that the firmware keeps, from 0.
        log_reserved_mpts: u8 = 4,
        _ = 2,
        /// Translation segments.
        log_segments: u8 = 6,
    }

    /// Limits on one queue pair's reads and atomics.
    ReadLimits {
        _ = 10,
        /// Those that it has open.
        log_requester: u8 = 6,
        _ = 10,
        /// Those that it serves.
        log_responder: u8 = 6,
    }

    /// Limits on ports.
    PortLimits {
        _ = 11,
        /// The longest that an acknowledgement takes, as 4.096 µs × 2ⁿ.
        ack_delay: u8 = 5,
        /// The code of the largest MTU.
        mtu: u8 = 4,
        /// Link widths: 1 is 1x, 3 is 1x and 4x.
        widths: u8 = 4,
        /// Data lanes.
        lanes: u8 = 4,
        /// How many ports there are.
        count: u8 = 4,
    }

    /// Limits on GIDs.
    GidLimits {
        _ = 28,
        /// GIDs on each port.
        log_count: u8 = 4,
    }

    /// Limits on partitions and rates.
    PKeyLimits {
        /// Bit n says that static rate n works.
        static_rates: u16 = 16,
        _ = 12,
        /// P_Keys on each port.
        log_count: u8 = 4,
    }

    /// What the device can do.
    Features {
        _ = 10,
        /// Datagram multicast.
        multicast: bool = 1,
        /// Checking an address vector's port against its queue pair's.
        port_check: bool = 1,
        /// Raw multicast.
        raw_multicast: bool = 1,
        /// Atomics.
        atomics: bool = 1,
        /// Path migration.
        migration: bool = 1,
        /// Memory windows.
        windows: bool = 1,
        _ = 6,
        /// Counting Q_Key violations.
        qkey_counter: bool = 1,
        /// Counting P_Key violations.
        pkey_counter: bool = 1,
        _ = 1,
        /// Shared receive queues.
        srq: bool = 1,
        _ = 3,
        /// Unreliable datagrams.
        ud: bool = 1,
        /// Unreliable connections.
        uc: bool = 1,
        /// Reliable connections.
        rc: bool = 1,
    }

    /// Limits on doorbell and memory pages.
    PageLimits {
        /// Doorbell pages that the firmware keeps, from 0.
        reserved_uars: u8 = 4,
        _ = 6,
        /// The doorbell area, in MiB.
        log_uar_mebibytes: u8 = 6,
        _ = 8,
        /// Bytes in the smallest page.
        log_smallest_page: u8 = 8,
    }

    /// Limits on multicast.
    MulticastLimits {
        _ = 8,
        /// Queue pairs in a group.
        log_members: u8 = 8,
        _ = 4,
        /// Groups that the firmware keeps.
        reserved: u8 = 4,
        /// How many groups there can be.
        log_count: u8 = 8,
    }

    /// Limits on protection domains.
    PdLimits {
        /// How many the firmware keeps, from 0.
        reserved: u8 = 4,
        _ = 6,
        /// How many there can be.
        log_count: u8 = 6,
        _ = 16,
    }
}
