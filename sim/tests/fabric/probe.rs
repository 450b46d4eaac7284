//! A node that sends what it is told to, and remembers what happens to it.

use std::collections::VecDeque;

use tavor_ib::packet::{Bth, Headers, Lrh, Opcode, Operation};
use tavor_ib::verbs::Service;
use tavor_ib::{Instant, Lid, PKey, PortNumber, Psn, Qpn};
use tavor_sim::fabric::{Context, Endpoint, Fabric, Node, NodeId, Packet};

#[derive(Default)]
pub(crate) struct Probe {
    pub outbox: VecDeque<Packet>,
    pub inbox: Vec<Packet>,
    pub echoes: bool,
    pub links: Vec<bool>,
    pub damaged: usize,
    pub runs: usize,
    pub timer: Option<Instant>,
    /// When the timer fired, and how many packets had arrived by then.
    pub fired: Vec<(Instant, usize)>,
}

impl Node for Probe {
    fn ports(&self) -> u8 {
        1
    }

    fn receive(&mut self, cx: &mut Context<'_>, port: PortNumber, packet: Packet) {
        if self.echoes {
            cx.send(port, packet);
        } else {
            self.inbox.push(packet);
        }
    }

    fn receive_damaged(&mut self, _: PortNumber) {
        self.damaged += 1;
    }

    fn work(&mut self, cx: &mut Context<'_>) {
        self.runs += 1;
        if self.timer.take_if(|time| *time <= cx.now()).is_some() {
            self.fired.push((cx.now(), self.inbox.len()));
        }
        while cx.has_room()
            && let Some(packet) = self.outbox.pop_front()
        {
            cx.send(PortNumber::ONE, packet);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        if self.outbox.is_empty() {
            self.timer
        } else {
            Some(Instant::ZERO)
        }
    }

    fn link_changed(&mut self, _: &mut Context<'_>, _: PortNumber, up: bool) {
        self.links.push(up);
    }
}

pub(crate) fn end(node: NodeId) -> Endpoint {
    node.port(PortNumber::ONE)
}

/// Two probes, back to back.
pub(crate) fn pair(seed: u64) -> (Fabric, NodeId, NodeId) {
    let mut fabric = Fabric::new(seed);
    let [a, b] = ["a", "b"].map(|name| fabric.add(name, Probe::default()));
    fabric.connect(end(a), end(b)).unwrap();
    (fabric, a, b)
}

pub(crate) fn probe(fabric: &mut Fabric, id: NodeId) -> &mut Probe {
    fabric.node_mut(id).unwrap()
}

/// A send to `destination`, told from others by its PSN.
pub(crate) fn numbered(destination: Lid, number: u32) -> Packet {
    let opcode = Opcode::new(Service::Rc, Operation::SendOnly);
    let bth = Bth::new(opcode, PKey::DEFAULT, Qpn::new(0x404), Psn::new(number));
    Packet::with_payload(
        &Headers::new(Lrh::new(Lid(1), destination), bth),
        b"hello, fabric",
    )
}

pub(crate) fn queue(fabric: &mut Fabric, id: NodeId, numbers: impl IntoIterator<Item = u32>) {
    probe(fabric, id)
        .outbox
        .extend(numbers.into_iter().map(|number| numbered(Lid(2), number)));
}

/// Empties a probe's inbox, and returns the packets' numbers.
pub(crate) fn arrivals(fabric: &mut Fabric, id: NodeId) -> Vec<u32> {
    let inbox = probe(fabric, id).inbox.drain(..);
    inbox
        .map(|packet| packet.parse().unwrap().0.bth.psn().get())
        .collect()
}
