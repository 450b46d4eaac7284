//! What a class's agent says of itself.

use super::Be;
use crate::{FlowLabel, Gid, Lid, PKey, QKey, Qpn, ServiceLevel, Timeout};

layout! {
    /// An agent's abilities, and where to find it if it has moved.
    pub struct ClassPortInfo[72] = 0x0001 {
        /// The version of the common header.
        pub base_version: u8,
        /// The version of the class.
        pub class_version: u8,
        /// What the agent can do.
        pub capabilities: ClassCapabilities,
        /// Where to repeat a request that was redirected.
        pub redirect: Endpoint,
        /// Where traps go.
        pub trap: Endpoint,
    }
}

layout! {
    /// An agent's optional features, whose meaning depends on the class, and its speed.
    pub struct ClassCapabilities[6] {
        /// The first 16 features.
        pub mask: Be<u16>,
        /// 27 more features, above the 5 bits of the response time.
        pub more: Be<u32>,
    }
}

impl ClassCapabilities {
    /// Joins the two masks and the longest that the agent takes to respond.
    pub fn new(mask: u16, second_mask: u32, response_time: Timeout) -> Self {
        Self {
            mask: mask.into(),
            more: (second_mask << 5 | u32::from(response_time.get())).into(),
        }
    }

    /// The 27 further features.
    pub fn second_mask(&self) -> u32 {
        self.more.get() >> 5
    }

    /// The longest that the agent takes to respond.
    pub fn response_time(&self) -> Timeout {
        Timeout::new(self.more.get() as u8)
    }
}

layout! {
    /// A queue pair somewhere on the fabric.
    pub struct Endpoint[32] {
        /// Its port, or zero if no global route is needed.
        pub gid: Gid,
        /// How packets to it are classed.
        pub flow: Flow,
        /// Its port, or zero if that must be looked up from the GID.
        pub lid: Be<Lid>,
        /// Its partition.
        pub pkey: Be<PKey>,
        /// For traps, the hop limit.
        pub hop_limit: u8,
        /// Its number.
        pub qpn: Be<Qpn>,
        /// The key that it expects.
        pub qkey: Be<QKey>,
    }
}

bits! {
    /// How packets to an [`Endpoint`] are classed.
    pub struct Flow(u32 as U32) {
        /// The traffic class.
        pub traffic_class: u8,
        /// The class of service.
        #[bits(4)]
        pub service_level: ServiceLevel,
        /// The flow label.
        #[bits(20)]
        pub flow_label: FlowLabel,
    }
}
