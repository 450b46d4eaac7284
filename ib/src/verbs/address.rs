//! Where packets go.

use crate::{FlowLabel, Gid, Lid, PKeyIndex, PortNumber, QKey, Qpn, Rate, ServiceLevel};

/// The way to a port or multicast group (`ibv_ah_attr`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct AddressVector {
    /// The local port to leave by.
    pub port: PortNumber,
    /// The destination.
    pub lid: Lid,
    /// The class of service.
    pub service_level: ServiceLevel,
    /// Which of the local port's LIDs to send from.
    pub path_bits: u8,
    /// The fastest that the path can take.
    pub rate: Rate,
    /// The global route header, which multicast needs.
    pub global: Option<GlobalRoute>,
}

impl AddressVector {
    /// The plain way to `lid`: service level 0, full rate, no global route.
    pub const fn new(port: PortNumber, lid: Lid) -> Self {
        Self {
            port,
            lid,
            service_level: ServiceLevel::new(0),
            path_bits: 0,
            rate: Rate::new(0),
            global: None,
        }
    }
}

/// What goes into a global route header (`ibv_global_route`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct GlobalRoute {
    /// The destination.
    pub gid: Gid,
    /// The slot of the local port's GID table to send from.
    pub source_index: u8,
    /// The flow label.
    pub flow_label: FlowLabel,
    /// The traffic class.
    pub traffic_class: u8,
    /// How many routers the packet may cross.
    pub hop_limit: u8,
}

/// The receiver of a datagram.
#[derive(Debug)]
pub struct Destination<'a, A> {
    /// The way to its port.
    pub address: &'a A,
    /// Its queue pair, or [`Qpn::MULTICAST`].
    pub qpn: Qpn,
    /// The key that it expects.
    pub qkey: QKey,
}

/// The other end of a management datagram on QP1. That of a request is where its answer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MadAddress {
    /// The way to its port.
    pub route: AddressVector,
    /// Its queue pair, normally [`Qpn::GENERAL`].
    pub qpn: Qpn,
    /// The key that it expects, normally [`QKey::MANAGEMENT`].
    pub qkey: QKey,
    /// The partition, as a slot of the local port's table.
    pub pkey_index: PKeyIndex,
}

impl MadAddress {
    /// QP1 at the end of `route`.
    pub const fn new(route: AddressVector, pkey_index: PKeyIndex) -> Self {
        Self {
            route,
            qpn: Qpn::GENERAL,
            qkey: QKey::MANAGEMENT,
            pkey_index,
        }
    }
}
