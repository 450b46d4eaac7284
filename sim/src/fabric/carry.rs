//! Taking packets from their first link to where they end.

use super::network::{InFlight, QUEUE_LIMIT};
use super::{Burst, Context, Fabric, Passage};

impl Fabric {
    /// Delivers queued packets and the answers that they draw, and returns their length in bytes.
    #[inline(always)]
    pub(super) fn deliver_sent(&mut self) -> u64 {
        let network = &self.network;
        match network.sent.is_empty() && network.requests.is_empty() {
            true => 0,
            false => self.deliver_queue(),
        }
    }

    fn deliver_queue(&mut self) -> u64 {
        let (mut packets, mut bytes) = (0, 0);
        while packets < 2 * QUEUE_LIMIT && !self.network.sent.is_empty() {
            let (count, length) = self.carry_burst().unwrap_or_else(|| self.carry_first());
            (packets, bytes) = (packets + count, bytes + length);
        }
        if !self.network.requests.is_empty() {
            self.serve_link_requests();
        }
        bytes as u64
    }

    /// Takes the first burst all the way, unless packets are watched. Returns its packets and bytes.
    #[inline(always)]
    fn carry_burst(&mut self) -> Option<(usize, usize)> {
        let network = &mut self.network;
        let burst = self
            .watch
            .is_none()
            .then(|| Burst::leading(&network.sent))??;
        let (entries, count, bytes) = burst.size();
        let (mut to, mut crossings) = (network.sent[0].to(), network.longest_trip());
        let declined = loop {
            if crossings == 0 {
                break true;
            }
            let node = &mut self.slots[to.node.index()].node;
            let mut deadline = None;
            match node.offer(network.now, to.port, &burst, &mut deadline) {
                Passage::Forwarded(port) => match network.reachable(to.node.port(port)) {
                    Some(next) => (to, crossings) = (next, crossings - 1),
                    None => break false,
                },
                Passage::Taken => {
                    self.agenda.schedule(to.node, deadline, network.now);
                    break false;
                }
                Passage::Declined => break true,
            }
        };
        if declined {
            for _ in 0..count {
                let packet = self.network.take_first()?.packet;
                self.carry(InFlight::new(to, packet), crossings);
            }
        } else {
            network.discard(entries, count);
        }
        Some((count, bytes))
    }

    #[inline(never)]
    fn carry_first(&mut self) -> (usize, usize) {
        let Some(flight) = self.network.take_first() else {
            return (0, 0);
        };
        let bytes = flight.packet.wire_len();
        self.carry(flight, self.network.longest_trip());
        (1, bytes)
    }

    /// Takes one packet all the way, so that however far it is copied, few buffers are in use.
    #[inline(never)]
    fn carry(&mut self, flight: InFlight, crossings: usize) {
        self.network.crossings_left = crossings;
        let watched = self.watch.is_some() && !flight.is_resumed();
        let (mut next, mut leaving) = (Some(flight), true);
        while let Some(flight) = next {
            let flight = if watched {
                self.inspect(flight, leaving)
            } else {
                Some(flight)
            };
            if let Some(flight) = flight {
                let (to, packet) = (flight.to(), flight.packet);
                let cx = Context {
                    network: &mut self.network,
                    node: to.node,
                };
                let node = &mut self.slots[to.node.index()].node;
                let deadline = node.deliver(cx, to.port, packet);
                self.agenda.schedule(to.node, deadline, self.network.now);
            }
            (next, leaving) = (self.network.forwarded.pop(), false);
        }
    }
}
