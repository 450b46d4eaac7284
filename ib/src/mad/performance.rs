//! Performance management: a port's counters.

use super::field::low;
use super::{Be, Header};
use crate::PortNumber;

/// In ClassPortInfo: the agent accepts [`ALL_PORTS`].
pub const CAN_SELECT_ALL_PORTS: u16 = 1 << 8;
/// In ClassPortInfo: the agent has [`PortCountersExtended`].
pub const HAS_EXTENDED_COUNTERS: u16 = 1 << 9;
/// Selects the sum over every port.
pub const ALL_PORTS: PortNumber = PortNumber(0xff);

layout! {
    /// A MAD of the performance class.
    pub struct PerformanceMad[256] {
        /// The common header.
        pub header: Header,
        /// Zero.
        pub reserved: [u8; 40],
        /// The attribute.
        pub data: [u8; 192],
    }
}

view!(PerformanceMad[192]);

layout! {
    /// Errors and traffic. Each counter stops at its largest value.
    pub struct PortCounters[44] = 0x0012 {
        /// Zero.
        pub reserved: u8,
        /// The port.
        pub port: Be<PortNumber>,
        /// The counters that a Set clears: bit 0 is the first below, and so on in order.
        pub select: Be<u16>,
        /// Minor errors on the lanes.
        pub symbol_errors: Be<u16>,
        /// Times that the link recovered from errors.
        pub link_recoveries: u8,
        /// Times that the link went down.
        pub link_downed: u8,
        /// Packets that arrived damaged.
        pub receive_errors: Be<u16>,
        /// Packets that arrived marked as damaged.
        pub remote_physical_errors: Be<u16>,
        /// Packets that a switch could not route.
        pub relay_errors: Be<u16>,
        /// Packets that could not be sent.
        pub transmit_discards: Be<u16>,
        /// Packets not sent because of their partition.
        pub transmit_constraint_errors: u8,
        /// Packets refused because of their partition.
        pub receive_constraint_errors: u8,
        /// Bit 0 selects `transmit_wait`.
        pub second_select: u8,
        /// Thresholds exceeded.
        pub thresholds: ThresholdErrors,
        /// Zero.
        pub more_reserved: [u8; 2],
        /// SMPs dropped for want of a buffer.
        pub management_dropped: Be<u16>,
        /// Data sent, in 4-byte words.
        pub transmit_words: Be<u32>,
        /// Data received, in 4-byte words.
        pub receive_words: Be<u32>,
        /// Packets sent.
        pub transmit_packets: Be<u32>,
        /// Packets received.
        pub receive_packets: Be<u32>,
        /// Ticks spent waiting to send.
        pub transmit_wait: Be<u32>,
    }
}

bits! {
    /// Two small counters of [`PortCounters`].
    pub struct ThresholdErrors(u8) {
        /// Times that physical errors passed their threshold.
        #[bits(4, into = low::<4>)]
        pub link_integrity: u8,
        /// Times that buffer overruns passed theirs.
        #[bits(4, into = low::<4>)]
        pub buffer_overruns: u8,
    }
}

layout! {
    /// Traffic, in 64 bits.
    pub struct PortCountersExtended[72] = 0x001d {
        /// Zero.
        pub reserved: u8,
        /// The port.
        pub port: Be<PortNumber>,
        /// The counters that a Set clears: bit 0 is the first below, and so on in order.
        pub select: Be<u16>,
        /// Zero.
        pub more_reserved: [u8; 4],
        /// Data sent, in 4-byte words.
        pub transmit_words: Be<u64>,
        /// Data received, in 4-byte words.
        pub receive_words: Be<u64>,
        /// Packets sent.
        pub transmit_packets: Be<u64>,
        /// Packets received.
        pub receive_packets: Be<u64>,
        /// Unicast packets sent.
        pub unicast_transmit_packets: Be<u64>,
        /// Unicast packets received.
        pub unicast_receive_packets: Be<u64>,
        /// Multicast packets sent.
        pub multicast_transmit_packets: Be<u64>,
        /// Multicast packets received.
        pub multicast_receive_packets: Be<u64>,
    }
}
