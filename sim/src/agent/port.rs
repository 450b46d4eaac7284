//! One port's state, as the data path reads it.

use tavor_ib::mad::subnet::{
    Capabilities, LinkControl, LinkStatus, NodeKind, PhysicalState, PortInfo, PortTiming,
    SlToVlTable, VlArbitrationTable,
};
use tavor_ib::{
    Gid, Guid, Instant, Lid, Mtu, PKey, PKeyIndex, PortNumber, PortState, ServiceLevel, Timeout,
    VirtualLane,
};

use super::{Counters, Identity, SWITCH_PORT};

const WIDTH_1X: u8 = 1;
const WIDTH_4X: u8 = 2;
const SINGLE_DATA_RATE: u8 = 1;
const EIGHT_LANES: u8 = 4;
const ARBITRATION_ENTRIES: u8 = 8;

/// A port. Every link is 4X at single data rate, with an MTU of up to 2048 and eight data lanes.
#[derive(Debug)]
pub struct Port {
    /// What it has counted. The node around the agent does the counting.
    pub counters: Counters,
    pub(super) info: PortInfo,
    pub(super) pkeys: Vec<PKey>,
    pub(super) guids: Vec<Guid>,
    /// By the port that a packet came in by; an adapter uses entry 0. Missing entries map to VL0.
    pub(super) lanes: Vec<SlToVlTable>,
    /// Low priority, then high.
    pub(super) arbitration: [VlArbitrationTable; 2],
    /// When the M_Key stops protecting the port, if a violation has started its lease.
    pub(super) lease_end: Option<Instant>,
}

impl Port {
    pub(super) fn new(identity: &Identity, number: PortNumber) -> Self {
        let common = Capabilities::TRAPS | Capabilities::SL_MAPPING | Capabilities::SYSTEM_GUID;
        let (capabilities, pkeys, guids) = match (identity.kind, number) {
            (NodeKind::SWITCH, SWITCH_PORT) => (common, 8, 1),
            (NodeKind::SWITCH, _) => (Capabilities::empty(), 32, 0),
            _ => {
                let notices = Capabilities::CAPABILITY_NOTICE | Capabilities::CLIENT_REREGISTER;
                (common | notices | Capabilities::PATH_MIGRATION, 64, 32)
            }
        };
        let mut port = Self {
            counters: Counters::default(),
            info: PortInfo {
                prefix: Gid::DEFAULT_PREFIX.into(),
                capabilities: capabilities.into(),
                guid_capacity: guids,
                ..unlinked()
            },
            pkeys: vec![PKey(0); pkeys],
            guids: vec![Guid(0); guids.into()],
            lanes: Vec::new(),
            arbitration: Default::default(),
            lease_end: None,
        };
        port.pkeys[0] = PKey::DEFAULT;
        port.set_guid(identity.port_guid(number));
        if number == SWITCH_PORT {
            port.set_link(true);
            port.info.status.set_state(Some(PortState::Active));
        }
        port
    }

    /// Everything that PortInfo shows.
    #[inline]
    pub fn info(&self) -> &PortInfo {
        &self.info
    }

    /// The same, for firmware that is told the port's limits or resets its counters.
    pub(crate) fn info_mut(&mut self) -> &mut PortInfo {
        &mut self.info
    }

    /// The logical state.
    #[inline]
    pub fn state(&self) -> PortState {
        self.info.state()
    }

    /// The first of its LIDs.
    #[inline]
    pub fn lid(&self) -> Lid {
        self.info.lid.get()
    }

    /// How many low bits of a LID are path bits.
    #[inline]
    pub fn lmc(&self) -> u8 {
        self.info.status.lmc()
    }

    /// Whether `lid` is one of its unicast LIDs.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        lid != Lid::UNASSIGNED && (lid.0 ^ self.lid().0) >> self.lmc() == 0
    }

    /// The key in a slot of its partition table, which is invalid if the slot is empty or absent.
    #[inline]
    pub fn pkey(&self, index: PKeyIndex) -> PKey {
        let key = self.pkeys.get(usize::from(index.get()));
        key.copied().unwrap_or_default()
    }

    /// The first slot that admits a packet carrying `key`.
    pub fn find_pkey(&self, key: PKey) -> Option<PKeyIndex> {
        let slot = self.pkeys.iter().position(|own| own.admits(key))?;
        Some(PKeyIndex::new(slot as u8))
    }

    /// Its own GUID.
    pub fn guid(&self) -> Guid {
        self.guids.first().copied().unwrap_or_default()
    }

    /// Replaces its own GUID, for firmware that is told it.
    pub(crate) fn set_guid(&mut self, guid: Guid) {
        if let Some(own) = self.guids.first_mut() {
            *own = guid;
        }
    }

    /// The GID in a slot of its table, if the slot is in use.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        let guid = *self.guids.get(usize::from(index))?;
        (guid.0 != 0).then(|| Gid::new(self.info.prefix.get(), guid))
    }

    /// Whether `gid` is one of its GIDs, under the subnet's prefix or the default one.
    pub(crate) fn has_gid(&self, gid: Gid) -> bool {
        let prefixes = [self.info.prefix.get(), Gid::DEFAULT_PREFIX];
        prefixes.contains(&gid.prefix()) && gid.guid().0 != 0 && self.guids.contains(&gid.guid())
    }

    /// The lane on which an adapter sends data of `level`; VL15 means that it is discarded.
    #[inline]
    pub fn lane(&self, level: ServiceLevel) -> VirtualLane {
        self.lane_from(SWITCH_PORT, level)
    }

    /// The same on a switch, for data that came in by `arrival`.
    #[inline]
    pub(crate) fn lane_from(&self, arrival: PortNumber, level: ServiceLevel) -> VirtualLane {
        let table = self.lanes.get(usize::from(arrival.0));
        table.map_or(VirtualLane::new(0), |table| table.lane(level))
    }

    /// Counts a packet refused for its partition.
    pub(crate) fn count_pkey_violation(&mut self) {
        let count = &mut self.info.pkey_violations;
        count.set(count.get().saturating_add(1));
    }

    /// Counts a datagram refused for its Q_Key.
    pub(crate) fn count_qkey_violation(&mut self) {
        let count = &mut self.info.qkey_violations;
        count.set(count.get().saturating_add(1));
    }

    pub(super) fn set_link(&mut self, up: bool) {
        self.counters.link_downed += u64::from(!up && self.state() != PortState::Down);
        let status = &mut self.info.status;
        if up {
            status.set_physical(PhysicalState::LINK_UP);
        } else if status.physical() != PhysicalState::DISABLED {
            status.set_physical(PhysicalState::POLLING);
        }
    }
}

/// A port with no link. Its width is real even so, or libibumad rejects the whole adapter.
fn unlinked() -> PortInfo {
    PortInfo {
        width_enabled: WIDTH_1X | WIDTH_4X,
        width_supported: WIDTH_1X | WIDTH_4X,
        width_active: WIDTH_4X,
        status: LinkStatus::new()
            .with_state(Some(PortState::Down))
            .with_physical(PhysicalState::POLLING)
            .with_link_down_default(PhysicalState::POLLING)
            .with_speed_supported(SINGLE_DATA_RATE)
            .with_speed_enabled(SINGLE_DATA_RATE)
            .with_speed_active(SINGLE_DATA_RATE),
        control: LinkControl::new()
            .with_mtu_capacity(Some(Mtu::Bytes2048))
            .with_neighbor_mtu(Some(Mtu::Bytes2048))
            .with_lane_capacity(EIGHT_LANES)
            .with_operational_lanes(EIGHT_LANES)
            .with_high_arbitration_capacity(ARBITRATION_ENTRIES)
            .with_low_arbitration_capacity(ARBITRATION_ENTRIES),
        timing: PortTiming::new().with_response_time(Timeout::new(16)),
        ..PortInfo::default()
    }
}
