//! What a node, or a manager on it, says of itself.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::id::identifier;
use crate::mad::Be;
use crate::mad::field::low;
use crate::{Guid, PortNumber};

identifier! {
    /// What sort of device a node is.
    #[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
    #[repr(transparent)]
    NodeKind(pub u8), "{}"
}

impl NodeKind {
    /// A channel adapter, such as an HCA.
    pub const ADAPTER: Self = Self(1);
    /// A switch.
    pub const SWITCH: Self = Self(2);
    /// A router.
    pub const ROUTER: Self = Self(3);
}

layout! {
    /// A node's identity.
    pub struct NodeInfo[40] = 0x0011 {
        /// The version of the common header.
        pub base_version: u8,
        /// The version of subnet management.
        pub class_version: u8,
        /// What it is.
        pub kind: NodeKind,
        /// How many ports it has, not counting a switch's port 0.
        pub ports: u8,
        /// The chassis.
        pub system_guid: Be<Guid>,
        /// The node.
        pub node_guid: Be<Guid>,
        /// The port that was asked; on a switch, always port 0.
        pub port_guid: Be<Guid>,
        /// How many P_Keys that port's table holds.
        pub partition_capacity: Be<u16>,
        /// The vendor's number for the device.
        pub device: Be<u16>,
        /// The vendor's revision of it.
        pub revision: Be<u32>,
        /// The port that the request arrived by.
        pub local_port: Be<PortNumber>,
        /// The vendor's OUI.
        pub vendor: [u8; 3],
    }
}

layout! {
    /// A node's name.
    pub struct NodeDescription[64] = 0x0010 {
        /// UTF-8, filled out with zeros.
        pub text: [u8; 64],
    }
}

impl NodeDescription {
    /// As many whole characters of `name` as fit.
    pub fn new(name: &str) -> Self {
        let mut description = Self::default();
        let fitting = name.bytes().take(name.floor_char_boundary(64));
        for (to, from) in description.text.iter_mut().zip(fitting) {
            *to = from;
        }
        description
    }

    /// The name, up to the first zero or the first byte that is not UTF-8.
    pub fn name(&self) -> &str {
        let text = self.text.split(|&byte| byte == 0).next();
        let valid = text.and_then(|text| text.utf8_chunks().next());
        valid.map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Display for NodeDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

layout! {
    /// A subnet manager's identity and state.
    pub struct SmInfo[21] = 0x0020 {
        /// Its port.
        pub guid: Be<Guid>,
        /// The key by which managers know each other.
        pub key: Be<u64>,
        /// Rises while it works, which shows standby managers that it lives.
        pub activity: Be<u32>,
        /// Its rank and role.
        pub state: ManagerState,
    }
}

bits! {
    /// A subnet manager's rank and role.
    pub struct ManagerState(u8) {
        /// The highest becomes master; the lowest GUID settles a tie.
        #[bits(4, into = low::<4>)]
        pub priority: u8,
        /// 0 inactive, 1 discovering, 2 standby, or [`ManagerState::MASTER`].
        #[bits(4, into = low::<4>)]
        pub role: u8,
    }
}

impl ManagerState {
    /// The role of the manager in charge.
    pub const MASTER: u8 = 3;
}
