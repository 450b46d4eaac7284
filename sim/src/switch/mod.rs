//! A switch that any subnet manager can program.

mod management;
mod tables;

use std::any::Any;

use tavor_ib::mad::Notice;
use tavor_ib::packet::Lrh;
use tavor_ib::{Instant, Lid, PortNumber, PortState, VirtualLane};

use crate::agent::{Agent, Identity, Port, Resident, SWITCH_PORT};
use crate::fabric::{Burst, Context, Node, Packet, Passage};
use tables::Tables;

/// A switch. It forwards by LID and along directed routes, and answers subnet and performance
/// managers. Until a manager fills its tables, only directed routes cross it.
#[derive(Debug)]
pub struct Switch {
    agent: Agent,
    tables: Tables,
    resident: Option<Box<dyn Resident>>,
    /// When port 0 next has something to send. Kept here so that forwarding need not ask.
    deadline: Option<Instant>,
}

impl Switch {
    /// A switch just powered on.
    pub fn new(identity: &Identity) -> Self {
        let tables = Tables::new(identity.ports);
        Self {
            agent: Agent::new(identity),
            tables,
            resident: None,
            deadline: None,
        }
    }

    /// Runs `resident` behind port 0, where it adds no node or link to the subnet.
    pub fn with_resident(self, resident: impl Resident) -> Self {
        Self {
            resident: Some(Box::new(resident)),
            deadline: Some(Instant::ZERO),
            ..self
        }
    }

    /// The program behind port 0, if it is a `T`.
    pub fn resident<T: Resident>(&self) -> Option<&T> {
        (self.resident.as_deref()? as &dyn Any).downcast_ref()
    }

    /// The same, to change. It is polled in the next step.
    pub fn resident_mut<T: Resident>(&mut self) -> Option<&mut T> {
        self.deadline = Some(Instant::ZERO);
        (self.resident.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    /// The port by which unicast packets for `lid` leave.
    pub fn route_to(&self, lid: Lid) -> Option<PortNumber> {
        self.tables.unicast(lid)
    }

    /// Sends a packet on by its DLID.
    #[inline(always)]
    fn route(&mut self, cx: &mut Context<'_>, arrival: PortNumber, lrh: Lrh, packet: Packet) {
        let destination = lrh.destination();
        match self.tables.unicast(destination) {
            Some(SWITCH_PORT) => self.take(cx, arrival, packet),
            Some(out) if out != arrival => self.transmit(cx, arrival, out, lrh, packet),
            None if destination == Lid::PERMISSIVE => self.take(cx, arrival, packet),
            None if destination.is_multicast() && lrh.lane() != VirtualLane::MANAGEMENT => {
                self.replicate(cx, arrival, lrh, packet);
            }
            _ => self.count_unroutable(arrival),
        }
    }

    #[inline(never)]
    fn replicate(&mut self, cx: &mut Context<'_>, arrival: PortNumber, lrh: Lrh, packet: Packet) {
        let members = self.tables.multicast(lrh.destination());
        let mut ports = members.filter(|&port| port != arrival && port != SWITCH_PORT);
        let Some(first) = ports.next() else { return };
        for out in ports {
            self.transmit(cx, arrival, out, lrh, packet.clone());
        }
        self.transmit(cx, arrival, first, lrh, packet);
    }

    #[inline(always)]
    fn transmit(
        &mut self,
        cx: &mut Context<'_>,
        arrival: PortNumber,
        out: PortNumber,
        lrh: Lrh,
        mut packet: Packet,
    ) {
        let Some(port) = self.agent.port_mut(out) else {
            return self.count_unroutable(arrival);
        };
        if lrh.lane() != VirtualLane::MANAGEMENT {
            let lane = port.lane_from(arrival, lrh.service_level());
            if port.state() != PortState::Active || lane == VirtualLane::MANAGEMENT {
                port.counters.transmit_discards += 1;
                return;
            }
            if lane != lrh.lane() {
                packet.set_lrh(lrh.with_lane(lane));
            }
        }
        let length = packet.wire_len();
        let sent = if arrival == SWITCH_PORT {
            cx.send(out, packet)
        } else {
            cx.forward(out, packet)
        };
        if sent {
            port.counters.sent(length, lrh.destination().is_multicast());
        } else {
            port.counters.transmit_discards += 1;
        }
    }

    #[cold]
    fn count_unroutable(&mut self, arrival: PortNumber) {
        if let Some(port) = self.agent.port_mut(arrival) {
            port.counters.relay_errors += 1;
        }
    }
}

impl Node for Switch {
    fn ports(&self) -> u8 {
        self.agent.info().ports
    }

    fn agent(&self) -> Option<&Agent> {
        Some(&self.agent)
    }

    #[inline]
    fn receive(&mut self, cx: &mut Context<'_>, arrival: PortNumber, packet: Packet) {
        let lrh = packet.lrh();
        if lrh.wire_len() != packet.wire_len() {
            return self.receive_damaged(arrival);
        }
        let Some(port) = self.agent.port_mut(arrival) else {
            return;
        };
        port.counters
            .received(packet.wire_len(), lrh.destination().is_multicast());
        if port.state() == PortState::Active
            || lrh.lane() == VirtualLane::MANAGEMENT
            || self.agent.admit_data(arrival)
        {
            self.route(cx, arrival, lrh, packet);
        }
    }

    /// Takes only what most traffic is: data for one Active port, which keeps its lane.
    #[inline]
    fn receive_burst(&mut self, _: Instant, arrival: PortNumber, burst: &Burst<'_>) -> Passage {
        let lrh = burst.lrh();
        let active = |number| {
            self.agent
                .port(number)
                .filter(|port| port.state() == PortState::Active)
        };
        let keeps_lane = |port: &Port| port.lane_from(arrival, lrh.service_level()) == lrh.lane();
        let out = self.tables.unicast(lrh.destination()).filter(|&out| {
            ![SWITCH_PORT, arrival].contains(&out)
                && lrh.lane() != VirtualLane::MANAGEMENT
                && active(arrival).and(active(out)).is_some_and(keeps_lane)
        });
        let Some(out) = out else {
            return Passage::Declined;
        };
        let traffic = burst.traffic();
        if let Some(port) = self.agent.port_mut(arrival) {
            port.counters.receive += traffic;
        }
        if let Some(port) = self.agent.port_mut(out) {
            port.counters.transmit += traffic;
        }
        Passage::Forwarded(out)
    }

    fn receive_damaged(&mut self, arrival: PortNumber) {
        self.agent.count_damaged(arrival);
    }

    fn work(&mut self, cx: &mut Context<'_>) {
        self.poll_own_port(cx);
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn link_changed(&mut self, cx: &mut Context<'_>, port: PortNumber, up: bool) {
        self.agent.link_changed(port, up);
        self.tables.note_link_change();
        self.agent
            .raise(SWITCH_PORT, Notice::link_changed(self.lid()));
        self.settle(cx);
    }
}
