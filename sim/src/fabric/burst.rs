//! Packets that follow each other along one route, and cross each node together.

use std::collections::VecDeque;

use tavor_ib::PortNumber;
use tavor_ib::packet::Lrh;
use zerocopy::IntoBytes;

use super::Packet;
use super::network::InFlight;
use crate::agent::Traffic;

/// One packet or more, in order, that agree in lane, service level and DLID, and so meet the same
/// decisions in a switch. Each has the length that its LRH claims.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    flights: &'a [InFlight],
    lrh: Lrh,
    bytes: usize,
}

/// What a node did with a [`Burst`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// It took every packet.
    Taken,
    /// It passed every packet on unchanged, by this port.
    Forwarded(PortNumber),
    /// Nothing: it wants them one at a time, through [`Node::receive`](super::Node::receive).
    Declined,
}

impl<'a> Burst<'a> {
    /// The burst at the front of `queue`, unless the first packet has the wrong length.
    #[inline(always)]
    pub(super) fn leading(queue: &'a VecDeque<InFlight>) -> Option<Self> {
        let route = |lrh: Lrh| lrh.as_bytes().first_chunk::<4>().copied();
        let flights = queue.as_slices().0;
        let first = flights.first()?;
        let (lrh, mut count, mut bytes) = (first.packet.lrh(), 0, 0);
        for flight in flights {
            let (own, length) = (flight.packet.lrh(), flight.packet.wire_len());
            if !flight.follows(first) || route(own) != route(lrh) || own.wire_len() != length {
                break;
            }
            (count, bytes) = (count + 1, bytes + length);
        }
        let flights = &flights[..count];
        (count > 0).then_some(Self {
            flights,
            lrh,
            bytes,
        })
    }

    /// The first packet's local route header.
    #[inline]
    pub fn lrh(&self) -> Lrh {
        self.lrh
    }

    /// The packets.
    #[inline]
    pub fn packets(&self) -> Packets<'a> {
        Packets(self.flights)
    }

    /// What it adds to a port's counters.
    #[inline]
    pub fn traffic(&self) -> Traffic {
        let multicast = self.lrh.destination().is_multicast();
        Traffic::of(self.flights.len(), self.bytes, multicast)
    }

    /// The packets' length on the wire.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl std::fmt::Debug for Burst<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.packets()).finish()
    }
}

/// What is left of a [`Burst`].
#[derive(Clone, Default)]
pub struct Packets<'a>(&'a [InFlight]);

impl Packets<'_> {
    /// Passes over the next `count` packets.
    #[inline]
    pub(crate) fn pass(&mut self, count: usize) {
        self.0 = self.0.get(count..).unwrap_or_default();
    }
}

impl<'a> Iterator for Packets<'a> {
    type Item = &'a Packet;

    #[inline]
    fn next(&mut self) -> Option<&'a Packet> {
        Some(&self.0.split_off_first()?.packet)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl ExactSizeIterator for Packets<'_> {}

impl std::fmt::Debug for Packets<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
