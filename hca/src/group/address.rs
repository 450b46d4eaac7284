//! The ways to peers, as the card holds them.

use tavor_ib::PortNumber;
use tavor_ib::verbs::{AddressVector, GlobalRoute};

use super::{Brand, CardLimits, Group};
use crate::error::{Error, ensure};
use crate::hw::control::{PathClass, PathLimits, PathLink, PathLocal, QpPath};
use crate::hw::queue::{AddressVectorEntry, path_rate, static_rate};
use crate::platform::Mapping;

/// The way to a datagram's receiver, for one [`Group`] (`ibv_ah`).
///
/// It is a plain value that each send copies, so there is nothing to destroy and no limit on how
/// many there are.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(4))]
pub struct Address {
    pub(super) vector: AddressVectorEntry,
    pub(super) brand: Brand,
}

impl<M: Mapping> Group<M> {
    /// Makes an address handle (`ibv_create_ah`).
    pub fn create_address(&self, path: &AddressVector) -> Result<Address, Error> {
        let card = &self.card;
        ensure(card.has_path(path), Error::InvalidArgument)?;
        Ok(Address {
            vector: AddressVectorEntry::new(path, self.brand().domain().0, card.gids),
            brand: self.brand(),
        })
    }
}

impl CardLimits {
    pub(crate) fn has_port(&self, port: PortNumber) -> bool {
        (1..=self.limits.ports).contains(&port.0)
    }

    pub(crate) fn has_path(&self, path: &AddressVector) -> bool {
        let has_source = path
            .global
            .is_none_or(|global| global.source_index < self.gids);
        self.has_port(path.port) && path.path_bits < 0x80 && has_source
    }
}

/// A path with no port, partition, timeout or retries yet.
pub(super) fn encode_route(path: &AddressVector) -> QpPath {
    let global = path.global.unwrap_or_default();
    QpPath {
        local: PathLocal::new(),
        link: PathLink::new()
            .with_global(path.global.is_some())
            .with_path_bits(path.path_bits)
            .with_lid(path.lid),
        limits: PathLimits::new()
            .with_gid_index(global.source_index)
            .with_static_rate(static_rate(path.rate))
            .with_hop_limit(global.hop_limit),
        class: PathClass::new()
            .with_service_level(path.service_level)
            .with_traffic_class(global.traffic_class)
            .with_flow_label(global.flow_label),
        gid: global.gid,
    }
}

pub(super) fn decode_route(route: &QpPath) -> AddressVector {
    AddressVector {
        port: route.local.port(),
        lid: route.link.lid(),
        service_level: route.class.service_level(),
        path_bits: route.link.path_bits(),
        rate: path_rate(route.limits.static_rate()),
        global: route.link.global().then(|| GlobalRoute {
            gid: route.gid,
            source_index: route.limits.gid_index(),
            flow_label: route.class.flow_label(),
            traffic_class: route.class.traffic_class(),
            hop_limit: route.limits.hop_limit(),
        }),
    }
}
