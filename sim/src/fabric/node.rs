//! The seam between the fabric and whatever is plugged into it.

use std::any::Any;
use std::fmt;

use tavor_ib::{Instant, PortNumber};

use super::network::{LinkRequest, Network};
use super::{Burst, Cargo, Packet, Passage};
use crate::agent::{Agent, Event};

/// A node of one fabric. A node that replaces another keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// One of this node's ports.
    #[inline]
    pub fn port(self, port: PortNumber) -> Endpoint {
        Endpoint { node: self, port }
    }

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.0)
    }
}

/// A port of a node: one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    /// The node.
    pub node: NodeId,
    /// Its port, counting from 1.
    pub port: PortNumber,
}

/// An adapter or a switch. Every method must return after a bounded amount of work.
pub trait Node: Any + Send {
    /// How many cabled ports it has.
    fn ports(&self) -> u8;

    /// The state and counters of those ports, for listing.
    fn agent(&self) -> Option<&Agent> {
        None
    }

    /// Called once, when it joins the fabric. Its ports are enabled and their links are down.
    fn added(&mut self, _cx: &mut Context<'_>) {}

    /// Takes a packet that arrived on `port`. It may be malformed.
    fn receive(&mut self, cx: &mut Context<'_>, port: PortNumber, packet: Packet);

    /// Offers it packets that arrived on `port` together, so that it can decide once what holds for
    /// all. It must do just what [`Node::receive`] would do with each, which gets them if it
    /// declines, and whenever a capture, a tap or a fault is watching the fabric.
    fn receive_burst(&mut self, _now: Instant, _port: PortNumber, _burst: &Burst<'_>) -> Passage {
        Passage::Declined
    }

    /// A packet arrived on `port` with a bad CRC, and was dropped.
    fn receive_damaged(&mut self, _port: PortNumber) {}

    /// Does some queued work and fires timers that are due. It may be called with nothing to do.
    ///
    /// Commands come before data, and a stream of packets stops when [`Context::has_room`] does.
    fn work(&mut self, cx: &mut Context<'_>);

    /// When [`Node::work`] is next needed: [`Instant::ZERO`] if work is queued, else the earliest
    /// timer, if any. The fabric asks after every other call, so this must be cheap.
    fn deadline(&self) -> Option<Instant>;

    /// The physical link on `port` came up or went down.
    fn link_changed(&mut self, cx: &mut Context<'_>, port: PortNumber, up: bool);
}

/// What a node can do while the fabric is calling it.
pub struct Context<'a> {
    pub(super) network: &'a mut Network,
    pub(super) node: NodeId,
}

impl Context<'_> {
    /// The time, which stands still during a step.
    #[inline]
    pub fn now(&self) -> Instant {
        self.network.now
    }

    /// Whether the node may go on with a stream of packets. It is always true as [`Node::work`]
    /// begins, unless the fabric is flooded. An answer to a packet need not ask.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.network.has_room()
    }

    /// Sends a packet of the node's own. Packets from one node arrive in order.
    ///
    /// Returns false, and drops the packet, if the link is down or the fabric is flooded.
    #[inline]
    pub fn send(&mut self, port: PortNumber, packet: Packet) -> bool {
        self.send_cargo(port, Cargo::Packet(packet))
    }

    /// [`Context::send`] for a packet or a train.
    #[inline(always)]
    pub(crate) fn send_cargo(&mut self, port: PortNumber, cargo: Cargo) -> bool {
        self.network.send(self.node.port(port), cargo)
    }

    /// Passes on the packet that [`Node::receive`] was just given, or a copy of it, as a switch does.
    ///
    /// Returns false, and drops the packet, if the link is down or the packet is going in circles.
    #[inline]
    pub fn forward(&mut self, port: PortNumber, packet: Packet) -> bool {
        self.network.forward(self.node.port(port), packet)
    }

    /// Takes the link on `port` down and up again, once the packets already sent have arrived. Both
    /// ends are told through [`Node::link_changed`].
    pub fn retrain(&mut self, port: PortNumber) {
        self.network
            .requests
            .push_back((self.node.port(port), LinkRequest::Retrain));
    }

    /// Enables or disables `port`, once the packets already sent have arrived. A link is up while
    /// it is cabled, not cut, and enabled at both ends.
    pub fn set_enabled(&mut self, port: PortNumber, enabled: bool) {
        self.network
            .requests
            .push_back((self.node.port(port), LinkRequest::Enable(enabled)));
    }

    /// Does what a node's agent asks of its links, if the event asks anything.
    pub fn obey(&mut self, event: Event) {
        match event {
            Event::Retrain(port) => self.retrain(port),
            Event::Disable(port) => self.set_enabled(port, false),
            Event::Enable(port) => self.set_enabled(port, true),
            Event::StateChanged { .. } => {}
        }
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("node", &self.node)
            .finish_non_exhaustive()
    }
}

/// A node as the fabric holds it: one dynamic call both runs it and asks for its deadline.
pub(super) trait Scheduled: Node {
    fn deliver(&mut self, cx: Context<'_>, port: PortNumber, packet: Packet) -> Option<Instant>;
    /// Sets `deadline` if the node took the burst.
    fn offer(
        &mut self,
        now: Instant,
        port: PortNumber,
        burst: &Burst<'_>,
        deadline: &mut Option<Instant>,
    ) -> Passage;
    fn run(&mut self, cx: Context<'_>) -> Option<Instant>;
}

impl<T: Node> Scheduled for T {
    fn deliver(
        &mut self,
        mut cx: Context<'_>,
        port: PortNumber,
        packet: Packet,
    ) -> Option<Instant> {
        self.receive(&mut cx, port, packet);
        self.deadline()
    }

    fn offer(
        &mut self,
        now: Instant,
        port: PortNumber,
        burst: &Burst<'_>,
        deadline: &mut Option<Instant>,
    ) -> Passage {
        let passage = self.receive_burst(now, port, burst);
        if passage == Passage::Taken {
            *deadline = self.deadline();
        }
        passage
    }

    fn run(&mut self, mut cx: Context<'_>) -> Option<Instant> {
        self.work(&mut cx);
        self.deadline()
    }
}
