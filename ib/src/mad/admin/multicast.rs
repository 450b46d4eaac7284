//! Multicast groups and their members.

use super::Selected;
use crate::mad::Be;
use crate::mad::field::low;
use crate::verbs::{AddressVector, GlobalRoute};
use crate::{FlowLabel, Gid, Lid, PKey, PortNumber, QKey, ServiceLevel};

/// In the second mask of ClassPortInfo: [`JoinState::SEND_ONLY_FULL`] is accepted.
pub const SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;

bitflags::bitflags! {
    /// The fields of a [`McMemberRecord`] that count in a request.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MemberComponents: u64 {
        /// The group's GID.
        const GROUP_GID = 1 << 0;
        /// The member's GID.
        const PORT_GID = 1 << 1;
        /// The Q_Key.
        const QKEY = 1 << 2;
        /// The group's LID.
        const LID = 1 << 3;
        /// The MTU's selector.
        const MTU_SELECTOR = 1 << 4;
        /// The MTU.
        const MTU = 1 << 5;
        /// The traffic class.
        const TRAFFIC_CLASS = 1 << 6;
        /// The partition.
        const PKEY = 1 << 7;
        /// The rate's selector.
        const RATE_SELECTOR = 1 << 8;
        /// The rate.
        const RATE = 1 << 9;
        /// The lifetime's selector.
        const LIFETIME_SELECTOR = 1 << 10;
        /// The lifetime.
        const LIFETIME = 1 << 11;
        /// The service level.
        const SERVICE_LEVEL = 1 << 12;
        /// The flow label.
        const FLOW_LABEL = 1 << 13;
        /// The hop limit.
        const HOP_LIMIT = 1 << 14;
        /// The scope.
        const SCOPE = 1 << 15;
        /// The kinds of membership.
        const JOIN_STATE = 1 << 16;

        /// What every join and leave needs.
        const MEMBERSHIP = Self::GROUP_GID.bits() | Self::PORT_GID.bits() | Self::JOIN_STATE.bits();
        /// What a join needs besides, if it is to create the group.
        const CREATION = Self::QKEY.bits()
            | Self::PKEY.bits()
            | Self::SERVICE_LEVEL.bits()
            | Self::FLOW_LABEL.bits()
            | Self::TRAFFIC_CLASS.bits();
    }
}

bitflags::bitflags! {
    /// The kinds of membership that a port holds, asks for or gives up.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct JoinState: u8 {
        /// Sends, receives, and keeps the group alive.
        const FULL = 1;
        /// Sends and receives.
        const NON_MEMBER = 2;
        /// Sends.
        const SEND_ONLY = 4;
        /// Sends, and keeps the group alive.
        const SEND_ONLY_FULL = 8;
    }
}

layout! {
    /// A multicast group, and one port's membership of it.
    pub struct McMemberRecord[52] = 0x0038 {
        /// The group.
        pub group_gid: Gid,
        /// The member.
        pub port_gid: Gid,
        /// The key that the group's datagrams carry.
        pub qkey: Be<QKey>,
        /// The group's LID.
        pub lid: Be<Lid>,
        /// Its largest packet.
        pub mtu: Selected,
        /// Its traffic class.
        pub traffic_class: u8,
        /// Its partition.
        pub pkey: Be<PKey>,
        /// Its rate.
        pub rate: Selected,
        /// The longest that its packets take.
        pub lifetime: Selected,
        /// Its service level, flow label and hop limit.
        pub flow: GroupFlow,
        /// Its scope, and the kinds of membership.
        pub membership: Membership,
        /// The top bit says that another port joined on the member's behalf.
        pub proxy: u8,
        /// Zero.
        pub reserved: [u8; 2],
    }
}

impl McMemberRecord {
    /// The address vector that reaches the group from the first LID and GID of `port`.
    pub fn address_vector(&self, port: PortNumber) -> AddressVector {
        AddressVector {
            service_level: self.flow.service_level(),
            rate: self.rate.rate(),
            global: Some(GlobalRoute {
                gid: self.group_gid,
                source_index: 0,
                flow_label: self.flow.flow_label(),
                traffic_class: self.traffic_class,
                hop_limit: self.flow.hop_limit(),
            }),
            ..AddressVector::new(port, self.lid.get())
        }
    }
}

bits! {
    /// Bytes 44 to 47 of a [`McMemberRecord`].
    pub struct GroupFlow(u32 as U32) {
        /// The class of service.
        #[bits(4)]
        pub service_level: ServiceLevel,
        /// The flow label.
        #[bits(20)]
        pub flow_label: FlowLabel,
        /// How many routers a packet may cross.
        pub hop_limit: u8,
    }
}

bits! {
    /// Byte 48 of a [`McMemberRecord`].
    pub struct Membership(u8) {
        /// How far the group reaches; 2 is the subnet.
        #[bits(4, into = low::<4>)]
        pub scope: u8,
        /// The kinds of membership.
        #[bits(4, from = JoinState::from_bits_retain, into = join_code)]
        pub join_state: JoinState,
    }
}

#[inline(always)]
const fn join_code(state: JoinState) -> u8 {
    low::<4>(state.bits())
}
