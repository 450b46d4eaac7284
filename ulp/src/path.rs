//! The way from a local port to another.

use tavor_ib::verbs::{AddressVector, GlobalRoute, PortAttributes};
use tavor_ib::{FlowLabel, Gid, Lid, Mtu, PKey, PortNumber, Rate, ServiceLevel, Timeout};

/// The way from a local port to another port, as the subnet administrator or a peer gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Path {
    /// The local port.
    pub port: PortNumber,
    /// The local port's GID.
    pub local_gid: Gid,
    /// The one of its LIDs to send from.
    pub local_lid: Lid,
    /// That LID's distance from the port's base LID.
    pub path_bits: u8,
    /// The other port's GID.
    pub remote_gid: Gid,
    /// The LID that reaches it.
    pub remote_lid: Lid,
    /// The partition.
    pub pkey: PKey,
    /// The class of service.
    pub service_level: ServiceLevel,
    /// The largest packet that every link carries.
    pub mtu: Mtu,
    /// The rate of the slowest link.
    pub rate: Rate,
    /// The longest that a packet takes, one way.
    pub lifetime: Timeout,
    /// The flow label of a global route.
    pub flow_label: FlowLabel,
    /// The traffic class of a global route.
    pub traffic_class: u8,
    /// How many routers a packet may cross. Above 0, packets carry a global route header.
    pub hop_limit: u8,
}

impl Path {
    /// Whether the port still has the LID that this sends from.
    pub fn starts_at(&self, port: &PortAttributes) -> bool {
        self.local_lid.0.wrapping_sub(port.lid.0) >> (port.lmc & 7) == 0
    }

    /// What an address handle or a queue pair needs of it.
    pub fn address_vector(&self) -> AddressVector {
        AddressVector {
            port: self.port,
            lid: self.remote_lid,
            service_level: self.service_level,
            path_bits: self.path_bits,
            rate: self.rate,
            global: (self.hop_limit > 0).then_some(GlobalRoute {
                gid: self.remote_gid,
                source_index: 0,
                flow_label: self.flow_label,
                traffic_class: self.traffic_class,
                hop_limit: self.hop_limit,
            }),
        }
    }
}
