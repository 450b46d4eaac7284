//! The attributes that only a switch has.

use crate::mad::Be;
use crate::mad::field::low;
use crate::{Lid, PortNumber, Timeout};

layout! {
    /// A switch's table sizes and state.
    pub struct SwitchInfo[20] = 0x0012 {
        /// Entries in the linear forwarding table.
        pub linear_capacity: Be<u16>,
        /// Entries in the random forwarding table.
        pub random_capacity: Be<u16>,
        /// Entries in the multicast forwarding table.
        pub multicast_capacity: Be<u16>,
        /// The highest unicast LID that is forwarded.
        pub linear_top: Be<Lid>,
        /// Where LIDs missing from a random table go.
        pub default_port: Be<PortNumber>,
        /// Where unknown groups go.
        pub default_multicast_port: Be<PortNumber>,
        /// Where unknown groups go if they came by that port.
        pub second_default_multicast_port: Be<PortNumber>,
        /// Packet lifetime, and whether a link has changed.
        pub status: SwitchStatus,
        /// LIDs for each port, with a random table.
        pub lids_per_port: Be<u16>,
        /// How many P_Keys each cabled port's table holds.
        pub partition_capacity: Be<u16>,
        /// From the top bit: inbound and outbound enforcement, two raw filters, enhanced port 0.
        pub features: u8,
        /// Zero.
        pub reserved: u8,
        /// The highest multicast LID that is forwarded, if the switch has such a limit.
        pub multicast_top: Be<Lid>,
    }
}

bits! {
    /// Byte 11 of [`SwitchInfo`].
    pub struct SwitchStatus(u8) {
        /// The longest that a packet stays in the switch.
        #[bits(5)]
        pub lifetime: Timeout,
        /// A link went up or down. Writing `true` clears it.
        pub port_state_change: bool,
        /// One Set can write the SL-to-VL tables of many ports.
        #[bits(2, into = low::<2>)]
        pub optimized_mapping: u8,
    }
}

layout! {
    /// One block of unicast routes. The modifier is the block's number.
    pub struct LinearForwardingTable[64] = 0x0019 {
        /// The way out for each of 64 LIDs in turn, or [`LinearForwardingTable::NO_ROUTE`].
        pub ports: [u8; 64],
    }
}

impl LinearForwardingTable {
    /// LIDs in a block.
    pub const BLOCK: usize = 64;
    /// The entry of a LID that is not forwarded.
    pub const NO_ROUTE: u8 = 0xff;
}

layout! {
    /// One block of multicast routes, for one run of 16 ports.
    pub struct MulticastForwardingTable[64] = 0x001b {
        /// For each of 32 multicast LIDs in turn, a bit for each port of the run.
        pub masks: [Be<u16>; 32],
    }
}

impl MulticastForwardingTable {
    /// LIDs in a block.
    pub const BLOCK: usize = 32;
    /// Ports in a run.
    pub const RUN: usize = 16;

    /// The modifier that names `block` for the run of ports at `position`.
    pub const fn modifier(block: u16, position: u8) -> u32 {
        (position as u32) << 28 | (block as u32 & 0x1ff)
    }

    /// The block and the position that `modifier` names.
    pub const fn locate(modifier: u32) -> (u16, u8) {
        (modifier as u16 & 0x1ff, (modifier >> 28) as u8)
    }
}
