//! The state of every link, and the packets that are on them.

use std::collections::VecDeque;

use tavor_ib::{Instant, PortNumber};

use super::{Cargo, Endpoint, NodeId, Packet};

/// How many packets may be queued before senders are asked to pause. Their buffers fit in a cache.
pub(super) const BURST: usize = 64;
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
pub(super) struct InFlight<T = Packet> {
    /// The node, the port above it, and [`Self::RESUMED`]. As one word they travel in a register;
    /// as fields they are stored narrow and loaded wide, which stalls the processor at every hop.
    label: u64,
    pub packet: T,
}

impl<T> InFlight<T> {
    const RESUMED: u64 = 1 << 40;

    #[inline]
    pub(super) fn new(to: Endpoint, packet: T) -> Self {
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
}

impl InFlight {
    fn resumed(self) -> InFlight<Cargo> {
        InFlight {
            label: self.label | Self::RESUMED,
            packet: Cargo::Packet(self.packet),
        }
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
    pub sent: VecDeque<InFlight<Cargo>>,
    /// How many packets the trains in `sent` have, besides the first of each.
    followers: usize,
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
            followers: 0,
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

    /// How many packets are on their first link.
    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.sent.len() + self.followers
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.queued() < BURST
    }

    #[inline(always)]
    pub(super) fn send(&mut self, from: Endpoint, cargo: Cargo) -> bool {
        let to = self.reachable(from);
        let Some(to) = to.filter(|_| self.queued() < QUEUE_LIMIT) else {
            return false;
        };
        self.followers += cargo.size().0 - 1;
        self.sent.push_back(InFlight::new(to, cargo));
        true
    }

    /// Takes the oldest packet, first breaking up its train if it has one.
    pub(super) fn take_first(&mut self) -> Option<InFlight> {
        let InFlight { label, packet } = self.sent.pop_front()?;
        if let Cargo::Packet(packet) = packet {
            return Some(InFlight { label, packet });
        }
        self.followers -= packet.size().0 - 1;
        let others = self.sent.len();
        packet.split(|packet| {
            let packet = Cargo::Packet(packet);
            self.sent.push_back(InFlight { label, packet });
        });
        self.sent.rotate_left(others);
        self.take_first()
    }

    /// Drops the first `entries` of `sent`, which hold that many `packets`.
    #[inline(always)]
    pub(super) fn discard(&mut self, entries: usize, packets: usize) {
        self.followers -= packets - entries;
        for _ in 0..entries {
            self.sent.pop_front();
        }
        if self.sent.is_empty() {
            // Starting again at the front keeps the next burst in one piece.
            self.sent.clear();
        }
    }

    /// Drops the packets that are on their way to one of `ends`.
    pub(super) fn discard_to(&mut self, ends: [Endpoint; 2]) {
        self.sent.retain(|flight| !ends.contains(&flight.to()));
        self.followers = self.sent.iter().map(|it| it.packet.size().0 - 1).sum();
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
