//! The headers by which switches and routers forward.

use zerocopy::big_endian::{U16, U32};

use crate::verbs::GlobalRoute;
use crate::{FlowLabel, Gid, Lid, ServiceLevel, VirtualLane};

header! {
    /// The local route header, with which every packet begins.
    Lrh {
        lane_version: u8,
        level_next: u8,
        destination: U16,
        words: U16,
        source: U16,
    }
}

impl Lrh {
    pub(super) const NEXT_BTH: u8 = 2;
    pub(super) const NEXT_GRH: u8 = 3;

    /// From `source` to `destination`, on lane 0 at service level 0.
    #[inline]
    pub const fn new(source: Lid, destination: Lid) -> Self {
        Self {
            lane_version: 0,
            level_next: Self::NEXT_BTH,
            destination: U16::new(destination.0),
            words: U16::ZERO,
            source: U16::new(source.0),
        }
    }

    /// The same on another virtual lane.
    #[inline]
    pub const fn with_lane(mut self, lane: VirtualLane) -> Self {
        self.lane_version = lane.get() << 4 | self.version();
        self
    }

    /// The same at another service level.
    #[inline]
    pub const fn with_service_level(mut self, level: ServiceLevel) -> Self {
        self.level_next = level.get() << 4 | self.next_header();
        self
    }

    /// The same from another LID.
    #[inline]
    pub const fn with_source(mut self, source: Lid) -> Self {
        self.source = U16::new(source.0);
        self
    }

    /// The same to another LID.
    #[inline]
    pub const fn with_destination(mut self, destination: Lid) -> Self {
        self.destination = U16::new(destination.0);
        self
    }

    /// The virtual lane.
    #[inline]
    pub const fn lane(&self) -> VirtualLane {
        VirtualLane::new(self.lane_version >> 4)
    }

    /// The service level.
    #[inline]
    pub const fn service_level(&self) -> ServiceLevel {
        ServiceLevel::new(self.level_next >> 4)
    }

    /// The SLID.
    #[inline]
    pub const fn source(&self) -> Lid {
        Lid(self.source.get())
    }

    /// The DLID.
    #[inline]
    pub const fn destination(&self) -> Lid {
        Lid(self.destination.get())
    }

    /// Whether a [`Grh`] follows.
    #[inline]
    pub const fn is_global(&self) -> bool {
        self.next_header() == Self::NEXT_GRH
    }

    /// The length that this claims for its packet, in bytes through the VCRC.
    #[inline]
    pub const fn wire_len(&self) -> usize {
        (self.words.get() & 0x7ff) as usize * 4 + 2
    }

    #[inline]
    pub(super) const fn version(&self) -> u8 {
        self.lane_version & 0xf
    }

    #[inline]
    pub(super) const fn next_header(&self) -> u8 {
        self.level_next & 3
    }

    #[inline]
    pub(super) const fn framing(mut self, global: bool, wire_len: usize) -> Self {
        self.level_next = self.level_next & 0xf0 | Self::NEXT_BTH | global as u8;
        self.words = U16::new((wire_len / 4) as u16);
        self
    }
}

header! {
    /// The global route header. It is also the first 40 bytes of a datagram's receive buffer.
    Grh {
        version_class_flow: U32,
        payload_len: U16,
        next_header: u8,
        hop_limit: u8,
        source: Gid,
        destination: Gid,
    }
}

impl Grh {
    const VERSION: u32 = 6;
    const NEXT_BTH: u8 = 0x1b;

    /// From `source` along `route`, whose `source_index` is not used.
    #[inline]
    pub const fn new(source: Gid, route: &GlobalRoute) -> Self {
        let class_flow = (route.traffic_class as u32) << 20 | route.flow_label.get();
        Self {
            version_class_flow: U32::new(Self::VERSION << 28 | class_flow),
            payload_len: U16::ZERO,
            next_header: Self::NEXT_BTH,
            hop_limit: route.hop_limit,
            source,
            destination: route.gid,
        }
    }

    /// The SGID.
    #[inline]
    pub const fn source(&self) -> Gid {
        self.source
    }

    /// The DGID.
    #[inline]
    pub const fn destination(&self) -> Gid {
        self.destination
    }

    /// The traffic class.
    #[inline]
    pub const fn traffic_class(&self) -> u8 {
        (self.version_class_flow.get() >> 20) as u8
    }

    /// The flow label.
    #[inline]
    pub const fn flow_label(&self) -> FlowLabel {
        FlowLabel::new(self.version_class_flow.get())
    }

    /// How many more routers the packet may cross.
    #[inline]
    pub const fn hop_limit(&self) -> u8 {
        self.hop_limit
    }

    /// Whether this announces a BTH and, from there through the VCRC, `rest` bytes.
    #[inline]
    pub(super) const fn frames(&self, rest: usize) -> bool {
        self.version_class_flow.get() >> 28 == Self::VERSION
            && self.next_header == Self::NEXT_BTH
            && self.payload_len.get() as usize + 2 == rest
    }

    #[inline]
    pub(super) const fn framing(mut self, wire_len: usize) -> Self {
        self.payload_len = U16::new(wire_len.saturating_sub(Lrh::LEN + Self::LEN + 2) as u16);
        self
    }
}
