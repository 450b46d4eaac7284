//! What a node is, before any manager has touched it.

use tavor_ib::mad::Header;
use tavor_ib::mad::subnet::{NodeInfo, NodeKind};
use tavor_ib::{Guid, PortNumber};

pub(crate) const MELLANOX_OUI: u32 = 0x02c9;

/// The fixed facts about a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// What it is.
    pub kind: NodeKind,
    /// How many ports can be cabled.
    pub ports: u8,
    /// The node.
    pub node_guid: Guid,
    /// Its chassis.
    pub system_guid: Guid,
    /// An adapter's ports from port 1, or a switch's port 0 alone.
    pub port_guids: Vec<Guid>,
    /// Its name, of which 64 bytes are shown.
    pub description: String,
    /// The vendor's OUI.
    pub vendor: u32,
    /// The vendor's number for the device.
    pub device: u16,
    /// The vendor's revision of it.
    pub revision: u32,
}

impl Identity {
    /// An MT23108, whose ports have the GUIDs that follow the node's.
    pub fn adapter(guid: Guid, ports: u8, description: impl Into<String>) -> Self {
        let port_guid = |port: u8| Guid(guid.0.wrapping_add(port.into()));
        Self {
            kind: NodeKind::ADAPTER,
            port_guids: (1..=ports).map(port_guid).collect(),
            device: 0x5a44,
            ..Self::switch(guid, ports, description)
        }
    }

    /// An InfiniScale III, the switch of the MT23108's day.
    pub fn switch(guid: Guid, ports: u8, description: impl Into<String>) -> Self {
        Self {
            kind: NodeKind::SWITCH,
            ports,
            node_guid: guid,
            system_guid: guid,
            port_guids: vec![guid],
            description: description.into(),
            vendor: MELLANOX_OUI,
            device: 0xb924,
            revision: 0xa1,
        }
    }

    /// The GUID of `port`: 0 for a switch's cabled ports, which have none.
    pub(super) fn port_guid(&self, port: PortNumber) -> Guid {
        let slot = usize::from(port.0).wrapping_sub((self.kind != NodeKind::SWITCH).into());
        self.port_guids.get(slot).copied().unwrap_or_default()
    }

    pub(super) fn node_info(&self) -> NodeInfo {
        let [_, vendor @ ..] = self.vendor.to_be_bytes();
        NodeInfo {
            base_version: Header::BASE_VERSION,
            class_version: 1,
            kind: self.kind,
            ports: self.ports,
            system_guid: self.system_guid.into(),
            node_guid: self.node_guid.into(),
            device: self.device.into(),
            revision: self.revision.into(),
            vendor,
            ..NodeInfo::default()
        }
    }
}
