//! The checks that a packet meets before it reaches a queue pair.

use tavor_hca::hw::control::QpStateCode as State;
use tavor_ib::packet::View;
use tavor_ib::verbs::Service;
use tavor_ib::{Instant, Lid, PortNumber, PortState, Qpn, VirtualLane};

use super::Qp;
use crate::chip::Chip;
use crate::chip::engine::Engine;
use crate::fabric::{Burst, Cargo, Context, Packet, Packets, Passage};

impl Chip {
    #[inline]
    pub(crate) fn accept_from_wire(
        &mut self,
        cx: &mut Context<'_>,
        number: PortNumber,
        packet: &Packet,
    ) {
        let Some(port) = self.engine.agent.port_mut(number) else {
            return;
        };
        let Ok(view) = packet.view() else {
            port.counters.receive_errors += 1;
            return;
        };
        (port.counters).received(packet.wire_len(), view.lrh.destination().is_multicast());
        if port.state() != PortState::Active && view.lrh.lane() != VirtualLane::MANAGEMENT {
            if !self.engine.agent.admit_data(number) {
                return;
            }
            self.update_links(cx);
        }
        self.accept(cx.now(), number, &view, &mut Packets::default());
    }

    /// Takes a burst if its port is Active, so that no packet can change the link.
    #[inline]
    pub(crate) fn accept_burst(
        &mut self,
        now: Instant,
        number: PortNumber,
        burst: &Burst<'_>,
    ) -> Passage {
        let port = self.engine.agent.port_mut(number);
        let Some(port) = port.filter(|port| port.state() == PortState::Active) else {
            return Passage::Declined;
        };
        port.counters.receive += burst.traffic();
        let mut packets = burst.packets();
        while let Some(packet) = packets.next() {
            match View::parse(packet) {
                Ok(view) => self.accept(now, number, &view, &mut packets),
                Err(_) => {
                    let multicast = burst.lrh().destination().is_multicast();
                    let counters = &mut self.engine.port(number).counters;
                    counters.received_malformed(packet.len(), multicast);
                }
            }
        }
        Passage::Taken
    }

    /// Takes what a port sent to itself.
    #[inline(never)]
    pub(crate) fn accept_own(&mut self, now: Instant, port: PortNumber, cargo: &Cargo) {
        let mut packets = Packets::of(cargo);
        while let Some(packet) = packets.next() {
            if let Ok(view) = View::parse(packet) {
                self.accept(now, port, &view, &mut packets);
            }
        }
    }

    /// Takes a packet, and as many of those `behind` it as only continue its message.
    #[inline]
    fn accept(
        &mut self,
        now: Instant,
        number: PortNumber,
        packet: &View<'_>,
        behind: &mut Packets<'_>,
    ) {
        let (lid, qpn) = (packet.lrh.destination(), packet.bth.destination());
        if (packet.lrh.lane() == VirtualLane::MANAGEMENT) != (qpn == Qpn::SUBNET) {
            return;
        }
        if lid.is_multicast() {
            return self.accept_multicast(number, packet);
        }
        let port = self.engine.port(number);
        let ours = port.owns(lid) || lid == Lid::PERMISSIVE && qpn == Qpn::SUBNET;
        if !ours
            || packet
                .grh
                .is_some_and(|grh| !port.has_gid(grh.destination()))
        {
            return;
        }
        let local = match self.firmware.special.get(qpn.get() as usize) {
            Some(base) => base.map(|base| base + u32::from(number.0) - 1),
            None => Some(qpn.get()),
        };
        match local.and_then(|local| self.qps.get(local)) {
            Some(qp) => qp.accept(&mut self.engine, now, number, packet, behind),
            None if qpn == Qpn::SUBNET => self.engine.port(number).counters.management_dropped += 1,
            None => {}
        }
    }
}

impl Qp {
    #[inline]
    pub(super) fn listens_to(&self, packet: &View<'_>) -> bool {
        !matches!(self.state, State::INIT | State::ERROR)
            && packet.bth.opcode().service() == Some(self.kind.service())
    }

    #[inline]
    fn accept(
        &mut self,
        engine: &mut Engine,
        now: Instant,
        port: PortNumber,
        packet: &View<'_>,
        behind: &mut Packets<'_>,
    ) {
        if !self.listens_to(packet) {
            return;
        }
        if self.kind.service() == Service::Ud {
            self.accept_datagram(engine, port, packet);
        } else if self.is_from_peer(engine, port, packet) {
            match packet.operation {
                Some(operation) if operation.is_response() => {
                    self.accept_response(engine, now, operation, packet);
                }
                _ => self.accept_request(engine, packet, behind),
            }
        }
        self.settle(engine);
    }
}
