//! An adapter with nothing behind it.

use tavor_ib::mad::subnet::{Hop, NodeKind, Smp};
use tavor_ib::mad::{Mad, Method, Status};
use tavor_ib::{Instant, Lid, PortNumber, Qpn};

use super::{Agent, Datagram, Identity};
use crate::fabric::{Context, Node, Packet};

/// An adapter that answers subnet and performance management and drops all else. It stands in
/// for a topology's hosts that nobody simulates.
#[derive(Debug)]
pub struct BareAdapter {
    agent: Agent,
}

impl BareAdapter {
    /// The adapter, just powered on.
    pub fn new(identity: &Identity) -> Self {
        Self {
            agent: Agent::new(identity),
        }
    }

    fn answer(&mut self, now: Instant, arrival: PortNumber, packet: &Packet) -> Option<Datagram> {
        let (headers, payload) = packet.parse().ok()?;
        let mut request = Datagram::parse(&headers, payload)?;
        let is_subnet = request.destination_qp == Qpn::SUBNET;
        let admitted = is_subnet || self.agent.admit_data(arrival);
        let port = self.agent.port_mut(arrival)?;
        if !admitted || !(port.owns(request.destination) || request.destination == Lid::PERMISSIVE)
        {
            return None;
        }
        let mut pkey = request.pkey;
        if !is_subnet {
            let Some(index) = port.find_pkey(pkey) else {
                port.count_pkey_violation();
                return None;
            };
            pkey = port.pkey(index);
        }

        let smp = Smp::of_mut(&mut request.mad);
        if smp.is_directed() && smp.advance(NodeKind::ADAPTER, Some(arrival)) != Hop::Deliver {
            return None;
        }
        if !self.agent.process(now, arrival, &mut request.mad, true) {
            let header = &mut Mad::of_mut(&mut request.mad).header;
            if is_subnet || !matches!(header.method, Method::GET | Method::SET) {
                return None;
            }
            header.respond(Status::UNSUPPORTED_ATTRIBUTE);
        }

        let mut response = Datagram {
            pkey,
            ..request.reversed()
        };
        let smp = Smp::of_mut(&mut response.mad);
        if !smp.is_directed() {
            return Some(response);
        }
        smp.turn_back();
        match smp.advance(NodeKind::ADAPTER, None) {
            Hop::Send(_) => Some(Datagram::directed(smp)),
            Hop::Reply | Hop::Forward(_) => Some(response),
            Hop::Deliver | Hop::Drop => None,
        }
    }

    fn obey_events(&mut self, cx: &mut Context<'_>) {
        while let Some(event) = self.agent.next_event() {
            cx.obey(event);
        }
    }
}

impl Node for BareAdapter {
    fn ports(&self) -> u8 {
        self.agent.info.ports
    }

    fn receive(&mut self, cx: &mut Context<'_>, arrival: PortNumber, packet: Packet) {
        if let Some(port) = self.agent.port_mut(arrival) {
            port.counters
                .received(packet.wire_len(), packet.lrh().destination().is_multicast());
        }
        if let Some(response) = self.answer(cx.now(), arrival, &packet) {
            let packet = Packet::with_payload(&response.headers(), &response.mad);
            if let Some(port) = self.agent.port_mut(arrival) {
                port.counters.sent(packet.wire_len(), false);
            }
            cx.send(arrival, packet);
        }
        self.obey_events(cx);
    }

    fn receive_damaged(&mut self, arrival: PortNumber) {
        self.agent.count_damaged(arrival);
    }

    fn work(&mut self, _: &mut Context<'_>) {}

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn link_changed(&mut self, cx: &mut Context<'_>, port: PortNumber, up: bool) {
        self.agent.link_changed(port, up);
        self.obey_events(cx);
    }

    fn agent(&self) -> Option<&Agent> {
        Some(&self.agent)
    }
}
