//! Addressing packets, putting them on a port, and moving to the alternate path.

use tavor_hca::hw::control::{EventType, MigrationCode, QpPath};
use tavor_ib::packet::{Bth, Grh, Headers, Lrh, Opcode, Operation, View};
use tavor_ib::verbs::{AddressVector, GlobalRoute};
use tavor_ib::{Lid, PKey, PortNumber, PortState, Psn, Qpn, VirtualLane};

use super::Qp;
use crate::agent::{Port, Traffic};
use crate::chip::engine::Engine;
use crate::fabric::{Cargo, Context, Packet};

/// The bits of a LID that choose among a port's own.
#[inline]
pub(super) fn path_mask(port: &Port) -> u16 {
    (1 << port.lmc()) - 1
}

#[inline]
pub(super) fn source_lid(port: &Port, path_bits: u8) -> Lid {
    Lid(port.lid().0 & !path_mask(port) | u16::from(path_bits) & path_mask(port))
}

#[inline]
fn route_of(path: &QpPath) -> AddressVector {
    AddressVector {
        service_level: path.class.service_level(),
        path_bits: path.link.path_bits(),
        global: path.link.global().then(|| GlobalRoute {
            gid: path.gid,
            source_index: path.limits.gid_index(),
            flow_label: path.class.flow_label(),
            traffic_class: path.class.traffic_class(),
            hop_limit: path.limits.hop_limit(),
        }),
        ..AddressVector::new(path.local.port(), path.link.lid())
    }
}

/// Whether a packet came the way that `path` leads.
#[inline]
fn came_by(path: &QpPath, port: PortNumber, packet: &View<'_>) -> bool {
    let source = packet.grh.map(|grh| grh.source());
    port == path.local.port()
        && packet.lrh.source() == path.link.lid()
        && source == path.link.global().then_some(path.gid)
}

impl Engine {
    #[inline]
    pub(super) fn port(&mut self, number: PortNumber) -> &mut Port {
        let port = self.agent.port_mut(number);
        port.expect("ports are checked as they enter a context")
    }

    /// Sends a packet, or loops it back if the port is its destination. Multicast does both.
    #[inline]
    pub(super) fn transmit(&mut self, cx: &mut Context<'_>, number: PortNumber, packet: Packet) {
        self.transmit_cargo(cx, number, Cargo::Packet(packet));
    }

    /// [`Self::transmit`] for a packet or a train.
    #[inline(always)]
    pub(super) fn transmit_cargo(
        &mut self,
        cx: &mut Context<'_>,
        number: PortNumber,
        cargo: Cargo,
    ) {
        let (port, lrh, (count, length)) = (self.port(number), cargo.lrh(), cargo.size());
        if port.owns(lrh.destination()) {
            self.schedule.looped.push_back((number, cargo));
        } else if lrh.destination().is_multicast() || lrh.lane() == VirtualLane::MANAGEMENT {
            cargo.split(|packet| self.transmit_special(cx, number, packet));
        } else {
            let sent = port.state() == PortState::Active && cx.send_cargo(number, cargo);
            count_sent(port, Traffic::of(count, count * length, false), sent);
        }
    }

    /// Sends a packet for a group, or on the management lane.
    #[inline(never)]
    fn transmit_special(&mut self, cx: &mut Context<'_>, number: PortNumber, packet: Packet) {
        let (lrh, length) = (packet.lrh(), packet.wire_len());
        let multicast = lrh.destination().is_multicast();
        if multicast {
            self.schedule
                .looped
                .push_back((number, Cargo::Packet(packet.clone())));
        }
        let port = self.port(number);
        let allowed = match lrh.lane() {
            // A table that maps data to this lane means that it is to be discarded.
            VirtualLane::MANAGEMENT => is_for_qp0(&packet),
            _ => port.state() == PortState::Active,
        };
        let sent = allowed && cx.send(number, packet);
        count_sent(port, Traffic::of(1, length, multicast), sent);
    }
}

#[inline(always)]
fn count_sent(port: &mut Port, traffic: Traffic, sent: bool) {
    match sent {
        true => port.counters.transmit += traffic,
        false => port.counters.transmit_discards += traffic.packets,
    }
}

fn is_for_qp0(packet: &Packet) -> bool {
    packet
        .view()
        .is_ok_and(|view| view.bth.destination() == Qpn::SUBNET)
}

impl Qp {
    /// The key of its partition on `port`.
    #[inline]
    pub(super) fn pkey(&self, port: &Port) -> PKey {
        port.pkey(self.context.primary.local.pkey_index())
    }

    /// The headers of a packet along `route`.
    #[inline(always)]
    pub(super) fn address(
        &self,
        engine: &mut Engine,
        route: &AddressVector,
        to: Qpn,
        (operation, psn): (Operation, Psn),
    ) -> Headers {
        let port = engine.port(route.port);
        let lrh = Lrh::new(source_lid(port, route.path_bits), route.lid)
            .with_service_level(route.service_level)
            .with_lane(port.lane(route.service_level));
        let opcode = Opcode::new(self.kind.service(), operation);
        let migrated = self.context.flags.migration() == MigrationCode::MIGRATED;
        let bth = Bth::new(opcode, self.pkey(port), to, psn).with_migrated(migrated);
        let grh = |global: GlobalRoute| {
            Grh::new(port.gid(global.source_index).unwrap_or_default(), &global)
        };
        Headers {
            grh: route.global.map(grh),
            ..Headers::new(lrh, bth)
        }
    }

    /// The headers of a packet to its peer.
    #[inline(always)]
    pub(super) fn to_peer(&self, engine: &mut Engine, operation: Operation, psn: Psn) -> Headers {
        let (route, peer) = (
            route_of(&self.context.primary),
            self.context.remote_qpn.get(),
        );
        self.address(engine, &route, peer, (operation, psn))
    }

    #[inline]
    pub(super) fn port(&self) -> PortNumber {
        self.context.primary.local.port()
    }

    /// Whether a packet is from its peer, following the peer to the alternate path if it has moved.
    #[inline]
    pub(super) fn is_from_peer(
        &mut self,
        engine: &mut Engine,
        port: PortNumber,
        packet: &View<'_>,
    ) -> bool {
        let migration = self.context.flags.migration();
        let moving = migration == MigrationCode::ARMED && packet.bth.migrated();
        let context = &self.context;
        let path = if moving {
            &context.alternate
        } else {
            &context.primary
        };
        let arrival = engine.port(port);
        let in_partition = arrival
            .pkey(path.local.pkey_index())
            .admits(packet.bth.pkey());
        if !(came_by(path, port, packet) && in_partition) {
            if moving {
                self.raise(engine, EventType::MIGRATION_FAILED);
            } else if !in_partition {
                arrival.count_pkey_violation();
            }
            return false;
        }
        if moving {
            self.migrate(engine);
        } else if migration == MigrationCode::REARM && !packet.bth.migrated() {
            self.context.flags.set_migration(MigrationCode::ARMED);
        }
        true
    }

    /// Moves to the alternate path, if one was ever given.
    #[cold]
    pub(super) fn migrate(&mut self, engine: &mut Engine) {
        self.context.flags.set_migration(MigrationCode::MIGRATED);
        if engine
            .agent
            .port(self.context.alternate.local.port())
            .is_some()
        {
            self.context.primary = self.context.alternate;
            self.refill_retries();
            self.raise(engine, EventType::PATH_MIGRATED);
        }
    }
}
