//! The way between two ports.

use super::Selected;
use crate::mad::Be;
use crate::mad::field::low;
use crate::verbs::{AddressVector, GlobalRoute};
use crate::{FlowLabel, Gid, Lid, PKey, PortNumber, ServiceId, ServiceLevel};

bitflags::bitflags! {
    /// The fields of a [`PathRecord`] that count in a request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PathComponents: u64 {
        /// The service.
        const SERVICE_ID = 0b11;
        /// The destination's GID.
        const DESTINATION_GID = 1 << 2;
        /// The source's GID.
        const SOURCE_GID = 1 << 3;
        /// The destination's LID.
        const DESTINATION_LID = 1 << 4;
        /// The source's LID.
        const SOURCE_LID = 1 << 5;
        /// The flow label.
        const FLOW_LABEL = 1 << 8;
        /// The hop limit.
        const HOP_LIMIT = 1 << 9;
        /// The traffic class.
        const TRAFFIC_CLASS = 1 << 10;
        /// Whether the path must work both ways.
        const REVERSIBLE = 1 << 11;
        /// How many paths are wanted.
        const PATH_COUNT = 1 << 12;
        /// The partition.
        const PKEY = 1 << 13;
        /// The service level.
        const SERVICE_LEVEL = 1 << 15;
        /// The MTU's selector.
        const MTU_SELECTOR = 1 << 16;
        /// The MTU.
        const MTU = 1 << 17;
        /// The rate's selector.
        const RATE_SELECTOR = 1 << 18;
        /// The rate.
        const RATE = 1 << 19;
        /// The lifetime's selector.
        const LIFETIME_SELECTOR = 1 << 20;
        /// The lifetime.
        const LIFETIME = 1 << 21;
    }
}

layout! {
    /// The way between two ports.
    pub struct PathRecord[64] = 0x0035 {
        /// What the path is wanted for.
        pub service_id: Be<ServiceId>,
        /// Where it ends.
        pub destination_gid: Gid,
        /// Where it starts.
        pub source_gid: Gid,
        /// Where it ends.
        pub destination_lid: Be<Lid>,
        /// Where it starts.
        pub source_lid: Be<Lid>,
        /// The flow label and hop limit.
        pub flow: PathFlow,
        /// The traffic class.
        pub traffic_class: u8,
        /// How many paths are wanted, and whether they must work both ways.
        pub count: PathCount,
        /// The partition.
        pub pkey: Be<PKey>,
        /// The service level.
        pub service: PathService,
        /// The largest packet that it carries.
        pub mtu: Selected,
        /// Its slowest link.
        pub rate: Selected,
        /// The longest that a packet takes along it.
        pub lifetime: Selected,
        /// Its rank among the paths returned; 0 is best.
        pub preference: u8,
        /// Zero.
        pub reserved: [u8; 6],
    }
}

impl PathRecord {
    /// The address vector that follows this path from `port`, whose LMC is `lmc`. It has a global
    /// route, from the port's first GID, only if the hop limit asks for one.
    pub fn address_vector(&self, port: PortNumber, lmc: u8) -> AddressVector {
        let hop_limit = self.flow.hop_limit();
        AddressVector {
            port,
            lid: self.destination_lid.get(),
            service_level: self.service.level(),
            path_bits: self.source_lid.get().0 as u8 & !(u8::MAX << (lmc & 7)),
            rate: self.rate.rate(),
            global: (hop_limit > 0).then_some(GlobalRoute {
                gid: self.destination_gid,
                source_index: 0,
                flow_label: self.flow.flow_label(),
                traffic_class: self.traffic_class,
                hop_limit,
            }),
        }
    }
}

bits! {
    /// Bytes 44 to 47 of a [`PathRecord`].
    pub struct PathFlow(u32 as U32) {
        /// The path is for raw packets.
        pub raw: bool,
        #[bits(3)]
        __: u8,
        /// The flow label.
        #[bits(20)]
        pub flow_label: FlowLabel,
        /// How many routers a packet may cross; 0 within a subnet.
        pub hop_limit: u8,
    }
}

bits! {
    /// Byte 49 of a [`PathRecord`].
    pub struct PathCount(u8) {
        /// The path works both ways.
        pub reversible: bool,
        /// In a request, the most paths wanted for each pair of ports.
        #[bits(7, into = low::<7>)]
        pub paths: u8,
    }
}

bits! {
    /// Bytes 52 and 53 of a [`PathRecord`].
    pub struct PathService(u16 as U16) {
        #[bits(12)]
        __: u16,
        /// The class of service.
        #[bits(4)]
        pub level: ServiceLevel,
    }
}
