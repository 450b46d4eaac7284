//! Port 0: directed routes, the switch's own agents, and the program that may live there.

use tavor_ib::mad::subnet::{Capabilities, Hop, NodeKind, Smp};
use tavor_ib::mad::{self, Class, Mad, Method, Status};
use tavor_ib::{Instant, Lid, PortNumber};

use super::Switch;
use crate::agent::{Datagram, Port, SWITCH_PORT};
use crate::fabric::{Context, Packet};

/// How many MADs the resident may send in one step. Those for this switch take no room on a link.
const RESIDENT_BUDGET: usize = 64;

impl Switch {
    fn own_port(&mut self) -> &mut Port {
        self.agent
            .port_mut(SWITCH_PORT)
            .expect("a switch has a port 0")
    }

    pub(super) fn lid(&self) -> Lid {
        self.agent
            .port(SWITCH_PORT)
            .map_or(Lid::UNASSIGNED, Port::lid)
    }

    /// Takes a packet that was routed to port 0.
    #[inline(never)]
    pub(super) fn take(&mut self, cx: &mut Context<'_>, arrival: PortNumber, mut packet: Packet) {
        let parsed = packet.parse().ok();
        let datagram = parsed.and_then(|(headers, payload)| Datagram::parse(&headers, payload));
        let Some(mut datagram) = datagram else { return };
        if datagram.destination != Lid::PERMISSIVE && !self.own_port().owns(datagram.destination) {
            return;
        }
        let hop = match datagram.header().class {
            Class::SUBNET_DIRECTED => {
                Smp::of_mut(&mut datagram.mad).advance(NodeKind::SWITCH, Some(arrival))
            }
            _ => Hop::Deliver,
        };
        if let Hop::Send(out) = hop {
            // The same packet goes on, so that faults and captures meet it only once.
            let lrh = packet
                .lrh()
                .with_source(Lid::PERMISSIVE)
                .with_destination(Lid::PERMISSIVE);
            packet.set_lrh(lrh);
            packet.payload_mut(mad::SIZE).copy_from_slice(&datagram.mad);
            return self.transmit(cx, arrival, out, lrh, packet);
        }
        self.follow(cx, arrival, hop, datagram);
        self.settle(cx);
    }

    /// Sends a MAD that the agents or the resident have made.
    fn originate(&mut self, cx: &mut Context<'_>, mut datagram: Datagram) {
        if datagram.header().class == Class::SUBNET_DIRECTED {
            let hop = Smp::of_mut(&mut datagram.mad).advance(NodeKind::SWITCH, None);
            self.follow(cx, SWITCH_PORT, hop, datagram);
        } else {
            self.send_by_lid(cx, datagram);
        }
    }

    fn follow(&mut self, cx: &mut Context<'_>, arrival: PortNumber, hop: Hop, datagram: Datagram) {
        match hop {
            Hop::Deliver => self.deliver(cx, arrival, datagram),
            Hop::Send(out) => {
                self.send(cx, out, &Datagram::directed(Smp::of(&datagram.mad)));
            }
            Hop::Forward(destination) => {
                self.send_by_lid(
                    cx,
                    Datagram {
                        source: self.lid(),
                        destination,
                        ..datagram
                    },
                );
            }
            Hop::Reply => self.send_by_lid(cx, datagram),
            Hop::Drop => {}
        }
    }

    fn send_by_lid(&mut self, cx: &mut Context<'_>, datagram: Datagram) {
        if self.own_port().owns(datagram.destination) {
            return self.deliver(cx, SWITCH_PORT, datagram);
        }
        match self.tables.unicast(datagram.destination) {
            None | Some(SWITCH_PORT) => self.count_unroutable(SWITCH_PORT),
            Some(out) => self.send(cx, out, &datagram),
        }
    }

    fn send(&mut self, cx: &mut Context<'_>, out: PortNumber, datagram: &Datagram) {
        let packet = Packet::with_payload(&datagram.headers(), &datagram.mad);
        self.own_port().counters.sent(packet.wire_len(), false);
        self.transmit(cx, SWITCH_PORT, out, packet.lrh(), packet);
    }

    /// Gives a MAD that has reached its end to the agents, or failing that to the resident.
    fn deliver(&mut self, cx: &mut Context<'_>, arrival: PortNumber, mut datagram: Datagram) {
        let (now, header) = (cx.now(), *datagram.header());
        let port = self.own_port();
        port.counters
            .received(datagram.headers().wire_len(mad::SIZE), false);
        if !header.class.is_subnet() && port.find_pkey(datagram.pkey).is_none() {
            return port.count_pkey_violation();
        }

        let Self {
            agent,
            tables,
            resident,
            ..
        } = self;
        if !agent.process_with(now, arrival, &mut datagram.mad, true, |smp| {
            tables.answer(smp)
        }) {
            let asks = matches!(header.method, Method::GET | Method::SET);
            let is_residents = header.class == Class::ADMINISTRATION && resident.is_some();
            if !asks || header.class.is_subnet() || is_residents {
                if let Some(resident) = resident {
                    resident.receive(now, datagram);
                }
                return;
            }
            // Silence would cost the requester all its timeouts.
            Mad::of_mut(&mut datagram.mad)
                .header
                .respond(Status::UNSUPPORTED_ATTRIBUTE);
        }
        Smp::of_mut(&mut datagram.mad).turn_back();
        self.originate(cx, datagram.reversed());
    }

    /// Sends the traps that are due, and what the resident has ready.
    pub(super) fn poll_own_port(&mut self, cx: &mut Context<'_>) {
        while let Some((_, trap)) = self.agent.poll_trap(cx.now()) {
            self.originate(cx, trap);
        }
        for _ in 0..RESIDENT_BUDGET {
            let Some(resident) = self.resident.as_mut().filter(|_| cx.has_room()) else {
                break;
            };
            let (datagram, is_manager) = (resident.poll(cx.now()), resident.is_manager());
            self.announce_manager(is_manager);
            let Some(datagram) = datagram else { break };
            self.originate(cx, datagram);
        }
        self.settle(cx);
    }

    fn announce_manager(&mut self, present: bool) {
        let capabilities = self.own_port().info().capabilities.get();
        if capabilities.contains(Capabilities::MANAGER) != present {
            self.agent
                .set_capabilities(SWITCH_PORT, capabilities ^ Capabilities::MANAGER);
        }
    }

    /// Acts on what the agents have asked of the links, and notes when they next need to run.
    pub(super) fn settle(&mut self, cx: &mut Context<'_>) {
        while let Some(event) = self.agent.next_event() {
            cx.obey(event);
        }
        let resident = self
            .resident
            .as_ref()
            .and_then(|resident| resident.poll_at());
        self.deadline = Instant::earliest(self.agent.trap_at(), resident);
    }
}
