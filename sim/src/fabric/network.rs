//! The state of every link, and the packets that are on them.

use std::collections::VecDeque;

use tavor_ib::{Instant, PortNumber};

use super::{Endpoint, NodeId, Packet};

/// How many packets may be queued before senders are asked to pause. Their buffers fit in a cache.
pub(super) const BURST: usize = 32;
/// How many packets may be queued at all. Only answers to a flood of multicast come near it.
pub(super) const QUEUE_LIMIT: usize = 16_384;
/// The most links on a route: 63 directed hops, and as many again by LID.
const LONGEST_ROUTE: usize = 128;

/// One end of a link.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Port {
    pub peer: Option<Endpoint>,
    pub cut: bool,
    pub disabled: bool,
    pub up: bool,
}

/// What a node may ask of one of its links.
#[derive(Clone, Copy, Debug)]
pub(super) enum LinkRequest {
    Retrain,
    Enable(bool),
}

/// A packet on its way to a port.
#[derive(Clone)]
pub(super) struct InFlight {
    /// The node, the port above it, and [`Self::RESUMED`]. As one word they travel in a register;
    /// as fields they are stored narrow and loaded wide, which stalls the processor at every hop.
    label: u64,
    pub packet: Packet,
}

impl InFlight {
    const RESUMED: u64 = 1 << 40;

    #[inline]
    pub(super) fn new(to: Endpoint, packet: Packet) -> Self {
        let label = u64::from(to.port.0) << 32 | u64::from(to.node.0);
        Self { label, packet }
    }

    #[inline]
    pub(super) fn to(&self) -> Endpoint {
        NodeId(self.label as u32).port(PortNumber((self.label >> 32) as u8))
    }

    /// Whether it is on the same link as `other`.
    #[inline]
    pub(super) fn follows(&self, other: &Self) -> bool {
        self.label == other.label
    }

    /// Whether a fault held it back or made it. No fault meets it again, so faults cannot feed
    /// themselves.
    #[inline]
    pub(super) fn is_resumed(&self) -> bool {
        self.label & Self::RESUMED != 0
    }

    fn resumed(mut self) -> Self {
        self.label |= Self::RESUMED;
        self
    }
}

/// All that a node can reach through its context.
pub(super) struct Network {
    pub now: Instant,
    pub random: fastrand::Rng,
    /// By node, and then by port number less one.
    pub ports: Vec<Vec<Port>>,
    pub cables: usize,
    /// Packets on their first link, oldest first.
    pub sent: VecDeque<InFlight>,
    /// Copies of the one packet that is being carried through the switches.
    pub forwarded: Vec<InFlight>,
    /// How many more links that packet and its copies may cross.
    pub crossings_left: usize,
    pub requests: VecDeque<(Endpoint, LinkRequest)>,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            now: Instant::ZERO,
            random: fastrand::Rng::with_seed(seed),
            ports: Vec::new(),
            cables: 0,
            sent: VecDeque::new(),
            forwarded: Vec::new(),
            crossings_left: 0,
            requests: VecDeque::new(),
        }
    }

    #[inline]
    pub(super) fn port(&self, end: Endpoint) -> Option<&Port> {
        self.ports
            .get(end.node.index())?
            .get(usize::from(end.port.0).wrapping_sub(1))
    }

    pub(super) fn port_mut(&mut self, end: Endpoint) -> Option<&mut Port> {
        self.ports
            .get_mut(end.node.index())?
            .get_mut(usize::from(end.port.0).wrapping_sub(1))
    }

    /// The far end of the link at `end`, if the link is up.
    #[inline]
    pub(super) fn reachable(&self, end: Endpoint) -> Option<Endpoint> {
        self.port(end).filter(|port| port.up)?.peer
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.sent.len() < BURST
    }

    #[inline(always)]
    pub(super) fn send(&mut self, from: Endpoint, packets: impl Iterator<Item = Packet>) -> bool {
        let to = self.reachable(from);
        let Some(to) = to.filter(|_| self.sent.len() < QUEUE_LIMIT) else {
            return false;
        };
        packets.for_each(|packet| self.sent.push_back(InFlight::new(to, packet)));
        true
    }

    /// Makes a packet that a fault held back or made the next to be delivered.
    pub(super) fn resume_next(&mut self, flight: InFlight) {
        self.sent.push_front(flight.resumed());
    }

    /// Queues a packet that a fault held back, unless its link is down by now.
    pub(super) fn resume_last(&mut self, flight: InFlight) {
        if self.reachable(flight.to()).is_some() {
            self.sent.push_back(flight.resumed());
        }
    }

    /// The links that a packet may cross. No sound route or multicast tree uses a cable twice, so a
    /// packet that outruns this allowance is in a forwarding loop.
    #[inline]
    pub(super) fn longest_trip(&self) -> usize {
        self.cables + LONGEST_ROUTE
    }

    #[inline]
    pub(super) fn forward(&mut self, from: Endpoint, packet: Packet) -> bool {
        let Some(to) = self.reachable(from).filter(|_| self.crossings_left > 0) else {
            return false;
        };
        self.crossings_left -= 1;
        self.forwarded.push(InFlight::new(to, packet));
        true
    }
}
