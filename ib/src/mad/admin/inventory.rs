//! Records that tell what the subnet is made of. A field's component bit is its place in order,
//! counting reserved fields and each field of an embedded attribute.

use crate::mad::Be;
use crate::mad::subnet::{
    GuidInfo, LinearForwardingTable, NodeDescription, NodeInfo, PKeyTable, PortInfo, SmInfo,
    SwitchInfo,
};
use crate::{Lid, PortNumber};

layout! {
    /// A node, as seen at one of its ports.
    pub struct NodeRecord[108] = 0x0011 {
        /// That port.
        pub lid: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 2],
        /// The node's identity.
        pub info: NodeInfo,
        /// Its name.
        pub description: NodeDescription,
    }
}

layout! {
    /// A port.
    pub struct PortInfoRecord[68] = 0x0012 {
        /// Its LID, or its switch's.
        pub lid: Be<Lid>,
        /// Its number.
        pub port: Be<PortNumber>,
        /// Zero.
        pub options: u8,
        /// Its state.
        pub info: PortInfo,
    }
}

layout! {
    /// A switch.
    pub struct SwitchInfoRecord[24] = 0x0014 {
        /// Its LID.
        pub lid: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 2],
        /// Its state.
        pub info: SwitchInfo,
    }
}

layout! {
    /// A block of a switch's unicast routes.
    pub struct ForwardingRecord[72] = 0x0015 {
        /// The switch.
        pub lid: Be<Lid>,
        /// The block's number.
        pub block: Be<u16>,
        /// Zero.
        pub reserved: [u8; 4],
        /// The routes.
        pub table: LinearForwardingTable,
    }
}

layout! {
    /// A subnet manager.
    pub struct SmInfoRecord[25] = 0x0018 {
        /// Its port.
        pub lid: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 2],
        /// Its state.
        pub info: SmInfo,
    }
}

layout! {
    /// One direction of a cable.
    pub struct LinkRecord[8] = 0x0020 {
        /// The near end's LID.
        pub from_lid: Be<Lid>,
        /// The near end's port.
        pub from_port: Be<PortNumber>,
        /// The far end's port.
        pub to_port: Be<PortNumber>,
        /// The far end's LID.
        pub to_lid: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 2],
    }
}

layout! {
    /// A block of a port's GUIDs.
    pub struct GuidInfoRecord[72] = 0x0030 {
        /// The port.
        pub lid: Be<Lid>,
        /// The block's number.
        pub block: u8,
        /// Zero.
        pub reserved: [u8; 5],
        /// The GUIDs.
        pub table: GuidInfo,
    }
}

layout! {
    /// A block of a port's partitions.
    pub struct PKeyTableRecord[72] = 0x0033 {
        /// The port's LID.
        pub lid: Be<Lid>,
        /// The block's number.
        pub block: Be<u16>,
        /// The port's number.
        pub port: Be<PortNumber>,
        /// Zero.
        pub reserved: [u8; 3],
        /// The keys.
        pub table: PKeyTable,
    }
}
