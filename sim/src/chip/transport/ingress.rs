//! The checks that a packet meets before it reaches a queue pair.

use tavor_hca::hw::control::QpStateCode as State;
use tavor_ib::packet::Headers;
use tavor_ib::verbs::Service;
use tavor_ib::{Instant, Lid, PortNumber, PortState, Qpn, VirtualLane};

use super::Qp;
use crate::chip::Chip;
use crate::chip::engine::Engine;
use crate::fabric::{Context, Packet};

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
        let Ok((ref headers, payload)) = packet.parse() else {
            port.counters.receive_errors += 1;
            return;
        };
        (port.counters).received(packet.wire_len(), headers.lrh.destination().is_multicast());
        if port.state() != PortState::Active && headers.lrh.lane() != VirtualLane::MANAGEMENT {
            if !self.engine.agent.admit_data(number) {
                return;
            }
            self.update_links(cx);
        }
        self.accept(cx.now(), number, headers, payload);
    }

    /// Takes a packet that a port sent to itself.
    pub(crate) fn accept_own(&mut self, now: Instant, port: PortNumber, packet: &Packet) {
        if let Ok((headers, payload)) = packet.parse() {
            self.accept(now, port, &headers, payload);
        }
    }

    #[inline]
    pub(crate) fn accept(
        &mut self,
        now: Instant,
        number: PortNumber,
        headers: &Headers,
        payload: &[u8],
    ) {
        let (lid, qpn) = (headers.lrh.destination(), headers.bth.destination());
        if (headers.lrh.lane() == VirtualLane::MANAGEMENT) != (qpn == Qpn::SUBNET) {
            return;
        }
        if lid.is_multicast() {
            return self.accept_multicast(number, headers, payload);
        }
        let port = self.engine.port(number);
        let ours = port.owns(lid) || lid == Lid::PERMISSIVE && qpn == Qpn::SUBNET;
        if !ours
            || headers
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
            Some(qp) => qp.accept(&mut self.engine, now, number, headers, payload),
            None if qpn == Qpn::SUBNET => self.engine.port(number).counters.management_dropped += 1,
            None => {}
        }
    }
}

impl Qp {
    #[inline]
    pub(super) fn listens_to(&self, headers: &Headers) -> bool {
        !matches!(self.state, State::INIT | State::ERROR)
            && headers.bth.opcode().service() == Some(self.kind.service())
    }

    #[inline]
    fn accept(
        &mut self,
        engine: &mut Engine,
        now: Instant,
        port: PortNumber,
        headers: &Headers,
        payload: &[u8],
    ) {
        if !self.listens_to(headers) {
            return;
        }
        if self.kind.service() == Service::Ud {
            self.accept_datagram(engine, port, headers, payload);
        } else if self.is_from_peer(engine, port, headers) {
            match headers.bth.opcode().operation() {
                Some(operation) if operation.is_response() => {
                    self.accept_response(engine, now, operation, headers, payload);
                }
                operation => self.accept_request(engine, operation, headers, payload),
            }
        }
        self.settle(engine);
    }
}
