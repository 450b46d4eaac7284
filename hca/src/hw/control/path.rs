//! The paths of a queue pair.

use tavor_ib::verbs::{AddressVector, GlobalRoute};
use tavor_ib::{FlowLabel, Gid, Lid, PKeyIndex, PortNumber, ServiceLevel, Timeout};

use super::field::{layout, word};
use crate::hw::queue::{path_rate, static_rate};

layout! {
    /// The primary or alternate path of a queue pair.
    QpPath[0x20] {
        /// The local port and partition.
        0x00 local: PathLocal,
        /// The local route.
        0x04 link: PathLink,
        /// Limits, and the source GID.
        0x08 limits: PathLimits,
        /// Classes of service.
        0x0c class: PathClass,
        /// The destination of a global route.
        0x10 gid: Gid,
    }
}

impl QpPath {
    /// The path along `route`, with no port, partition, timeout or retries yet.
    #[inline(never)]
    pub(crate) fn new(route: &AddressVector) -> Self {
        let mut path = Self::default();
        path.link = path
            .link
            .with_path_bits(route.path_bits)
            .with_lid(route.lid);
        path.limits.set_static_rate(static_rate(route.rate));
        path.class.set_service_level(route.service_level);
        if let Some(global) = &route.global {
            path.link.set_global(true);
            path.limits = path
                .limits
                .with_gid_index(global.source_index)
                .with_hop_limit(global.hop_limit);
            path.class = path
                .class
                .with_traffic_class(global.traffic_class)
                .with_flow_label(global.flow_label);
            path.gid = global.gid;
        }
        path
    }

    /// The way that it describes.
    pub(crate) fn route(&self) -> AddressVector {
        AddressVector {
            port: self.local.port(),
            lid: self.link.lid(),
            service_level: self.class.service_level(),
            path_bits: self.link.path_bits(),
            rate: path_rate(self.limits.static_rate()),
            global: self.link.global().then(|| GlobalRoute {
                gid: self.gid,
                source_index: self.limits.gid_index(),
                flow_label: self.class.flow_label(),
                traffic_class: self.class.traffic_class(),
                hop_limit: self.limits.hop_limit(),
            }),
        }
    }
}

word! {
    /// Where a path starts.
    PathLocal {
        _ = 6,
        /// The port.
        port: PortNumber = 2,
        _ = 17,
        /// The partition.
        pkey_index: PKeyIndex = 7,
    }

    /// The local part of a path.
    PathLink {
        /// Resends after "receiver not ready", or 7 for ever.
        rnr_retries: u8 = 3,
        _ = 5,
        /// Packets carry a global route header.
        global: bool = 1,
        /// Which of the port's LIDs to send from.
        path_bits: u8 = 7,
        /// The destination.
        lid: Lid = 16,
    }

    /// The limits of a path.
    PathLimits {
        /// How long to wait for an acknowledgement.
        ack_timeout: Timeout = 5,
        _ = 5,
        /// The slot of the source GID.
        gid_index: u8 = 6,
        _ = 5,
        /// 0 is the port's own rate, 1 is 1x.
        static_rate: u8 = 3,
        /// How many routers a packet may cross.
        hop_limit: u8 = 8,
    }

    /// The classes of service of a path.
    PathClass {
        /// Within the subnet.
        service_level: ServiceLevel = 4,
        /// Between subnets.
        traffic_class: u8 = 8,
        /// The flow label.
        flow_label: FlowLabel = 20,
    }
}
