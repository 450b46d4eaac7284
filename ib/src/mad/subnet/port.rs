//! PortInfo: a port's addresses, link and state.

use crate::id::identifier;
use crate::mad::Be;
use crate::mad::field::low;
use crate::{Lid, Mtu, PortNumber, PortState, Rate, ServiceLevel, Timeout};

bitflags::bitflags! {
    /// A port's optional features.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// A subnet manager runs here.
        const MANAGER = 1 << 1;
        /// Notices can be read.
        const NOTICES = 1 << 2;
        /// Traps are sent.
        const TRAPS = 1 << 3;
        /// Connections can migrate to another path.
        const PATH_MIGRATION = 1 << 5;
        /// Service levels can be mapped to lanes.
        const SL_MAPPING = 1 << 6;
        /// It has an LED.
        const LED = 1 << 9;
        /// NodeInfo names the chassis.
        const SYSTEM_GUID = 1 << 11;
        /// A connection manager runs here.
        const CONNECTION_MANAGER = 1 << 16;
        /// Vendor classes are answered.
        const VENDOR_CLASS = 1 << 20;
        /// A change of these bits raises trap 144.
        const CAPABILITY_NOTICE = 1 << 22;
        /// It acts on [`PortTiming::client_reregister`].
        const CLIENT_REREGISTER = 1 << 25;
        const _ = !0;
    }
}

wire!(Capabilities: u32[4], Capabilities::from_bits_retain, |mask: Capabilities| mask.bits());

identifier! {
    /// The state of a port's physical layer. In a Set, 0 asks for no change.
    PhysicalState(u8: 4), "{}"
}

impl PhysicalState {
    /// Waiting for the other end to start.
    pub const SLEEP: Self = Self(1);
    /// Looking for the other end.
    pub const POLLING: Self = Self(2);
    /// Switched off.
    pub const DISABLED: Self = Self(3);
    /// Trained.
    pub const LINK_UP: Self = Self(5);
}

layout! {
    /// A port's addresses, link and state. On a switch the addresses belong to port 0.
    pub struct PortInfo[64] = 0x0015 {
        /// The key that Sets must carry, or 0 for none.
        pub management_key: Be<u64>,
        /// The upper half of its GIDs.
        pub prefix: Be<u64>,
        /// The first of its LIDs.
        pub lid: Be<Lid>,
        /// Where the subnet manager and administrator are.
        pub manager_lid: Be<Lid>,
        /// Its optional features.
        pub capabilities: Be<Capabilities>,
        /// The vendor's code for a fault.
        pub diagnostic: Be<u16>,
        /// Seconds for which the key still protects the port after a violation; 0 is for ever.
        pub key_lease: Be<u16>,
        /// The port that the request arrived by.
        pub local_port: Be<PortNumber>,
        /// Widths that the link may train to, as bits: 1 is 1X, 2 4X, 4 8X and 8 12X.
        pub width_enabled: u8,
        /// Widths that the port can do.
        pub width_supported: u8,
        /// The width in use.
        pub width_active: u8,
        /// State, speed and LMC.
        pub status: LinkStatus,
        /// MTUs and lanes.
        pub control: LinkControl,
        /// SMPs refused for their key.
        pub management_key_violations: Be<u16>,
        /// Packets refused for their partition.
        pub pkey_violations: Be<u16>,
        /// Datagrams refused for their Q_Key.
        pub qkey_violations: Be<u16>,
        /// How many GUIDs its table holds.
        pub guid_capacity: u8,
        /// Timeouts, and the request to register again.
        pub timing: PortTiming,
        /// The thresholds of physical errors and of overruns, in the high and low nibble.
        pub error_thresholds: u8,
        /// Credit and latency hints, and later additions.
        pub hints: [u8; 10],
    }
}

bits! {
    /// Bytes 32 to 35 of [`PortInfo`]. Speeds are bits: 1 is 2.5 Gb/s a lane, 2 is 5 and 4 is 10.
    pub struct LinkStatus(u32 as U32) {
        /// Speeds that the port can do.
        #[bits(4, into = low::<4>)]
        pub speed_supported: u8,
        /// The logical state. In a Set, `None` asks for no change.
        #[bits(4, from = PortState::from_code, into = state_code)]
        pub state: Option<PortState>,
        /// The physical state.
        #[bits(4)]
        pub physical: PhysicalState,
        /// The physical state to take when the link goes down.
        #[bits(4)]
        pub link_down_default: PhysicalState,
        /// For a Get with the wrong key: 0 answer, 1 hide the key, 2 and 3 drop it.
        #[bits(2, into = low::<2>)]
        pub key_protection: u8,
        #[bits(3)]
        __: u8,
        /// The port has 2^LMC LIDs.
        #[bits(3, into = low::<3>)]
        pub lmc: u8,
        /// The speed in use.
        #[bits(4, into = low::<4>)]
        pub speed_active: u8,
        /// Speeds that the link may train to.
        #[bits(4, into = low::<4>)]
        pub speed_enabled: u8,
    }
}

impl LinkStatus {
    /// Whether the state field holds a code that means nothing, which reads as `None`.
    pub const fn has_reserved_state(self) -> bool {
        self.0.get() >> Self::STATE_OFFSET & 0xf > PortState::Active.code() as u32
    }
}

bits! {
    /// Bytes 36 to 43 of [`PortInfo`]. Lane codes 1 to 5 mean 1, 2, 4, 8 and 15 data lanes.
    pub struct LinkControl(u64 as U64) {
        /// The MTU in use on the link.
        #[bits(4, from = Mtu::from_code, into = mtu_code)]
        pub neighbor_mtu: Option<Mtu>,
        /// The service level on which to reach the manager.
        #[bits(4)]
        pub manager_service_level: ServiceLevel,
        /// The lanes that the port has, as a code.
        #[bits(4, into = low::<4>)]
        pub lane_capacity: u8,
        #[bits(4)]
        __: u8,
        /// How much the high-priority arbitration table may send at a stretch.
        pub high_priority_limit: u8,
        /// Entries in the high-priority arbitration table.
        pub high_arbitration_capacity: u8,
        /// Entries in the low-priority arbitration table.
        pub low_arbitration_capacity: u8,
        #[bits(4)]
        __: u8,
        /// The largest MTU that the port can do.
        #[bits(4, from = Mtu::from_code, into = mtu_code)]
        pub mtu_capacity: Option<Mtu>,
        /// Packets dropped in a row before a lane counts as stalled.
        #[bits(3, into = low::<3>)]
        pub stall_count: u8,
        /// How long a packet may wait at the head of a queue.
        #[bits(5)]
        pub head_of_queue_life: Timeout,
        /// The lanes in use, as a code. In a Set, 0 asks for no change.
        #[bits(4, into = low::<4>)]
        pub operational_lanes: u8,
        /// A switch checks the partition of arriving packets.
        pub enforce_inbound: bool,
        /// A switch checks the partition of leaving packets.
        pub enforce_outbound: bool,
        /// A switch drops raw packets, inbound and outbound.
        #[bits(2, into = low::<2>)]
        pub raw_filters: u8,
    }
}

bits! {
    /// Bytes 51 and 52 of [`PortInfo`].
    pub struct PortTiming(u16 as U16) {
        /// In a Set: the administrator may have lost its records, so join and subscribe again.
        pub client_reregister: bool,
        #[bits(2)]
        __: u8,
        /// The longest that a packet takes across the subnet.
        #[bits(5)]
        pub subnet_timeout: Timeout,
        #[bits(3)]
        __: u8,
        /// The longest that the agent takes to respond.
        #[bits(5)]
        pub response_time: Timeout,
    }
}

impl PortInfo {
    /// The logical state; Down if the field means nothing.
    pub fn state(&self) -> PortState {
        self.status.state().unwrap_or(PortState::Down)
    }

    /// The rate of the link, if its width and speed have a code.
    pub fn rate(&self) -> Option<Rate> {
        /// By width (1x, 4x, 8x, 12x), then by speed. Each of those is given as one bit.
        const CODES: [[u8; 3]; 4] = [[2, 5, 3], [3, 6, 7], [6, 7, 9], [4, 8, 10]];
        let bit = |field: u8| {
            field
                .is_power_of_two()
                .then(|| field.trailing_zeros() as usize)
        };
        let codes = CODES.get(bit(self.width_active)?)?;
        Some(Rate::new(*codes.get(bit(self.status.speed_active())?)?))
    }
}

#[inline(always)]
const fn state_code(state: Option<PortState>) -> u8 {
    match state {
        Some(state) => low::<4>(state.code()),
        None => 0,
    }
}

#[inline(always)]
const fn mtu_code(mtu: Option<Mtu>) -> u8 {
    match mtu {
        Some(mtu) => low::<4>(mtu.code()),
        None => 0,
    }
}
