//! Packets that follow each other along one route, and cross each node together.

use std::collections::VecDeque;

use tavor_ib::PortNumber;
use tavor_ib::packet::Lrh;
use zerocopy::IntoBytes;

use super::network::InFlight;
use super::train::{Cargo, Cars};
use crate::agent::Traffic;

/// One packet or more, in order, that agree in lane, service level and DLID, and so meet the same
/// decisions in a switch. Each has the length that its LRH claims.
#[derive(Clone, Copy)]
pub struct Burst<'a> {
    flights: &'a [InFlight<Cargo>],
    lrh: Lrh,
    count: usize,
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
    pub(super) fn leading(queue: &'a VecDeque<InFlight<Cargo>>) -> Option<Self> {
        let route = |lrh: Lrh| lrh.as_bytes().first_chunk::<4>().copied();
        let flights = queue.as_slices().0;
        let first = flights.first()?;
        let (lrh, mut entries, mut count, mut bytes) = (first.packet.lrh(), 0, 0, 0);
        for flight in flights {
            let (own, (packets, length)) = (flight.packet.lrh(), flight.packet.size());
            if !flight.follows(first) || route(own) != route(lrh) || own.wire_len() != length {
                break;
            }
            (entries, count, bytes) = (entries + 1, count + packets, bytes + packets * length);
        }
        (entries > 0).then_some(Self {
            flights: &flights[..entries],
            lrh,
            count,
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
        Packets {
            current: Cars::default(),
            later: self.flights,
            count: self.count,
        }
    }

    /// What it adds to a port's counters.
    #[inline]
    pub fn traffic(&self) -> Traffic {
        let multicast = self.lrh.destination().is_multicast();
        Traffic::of(self.count, self.bytes, multicast)
    }

    /// Its entries in the queue, its packets, and their length on the wire.
    #[inline]
    pub(super) fn size(&self) -> (usize, usize, usize) {
        (self.flights.len(), self.count, self.bytes)
    }
}

impl std::fmt::Debug for Burst<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.packets()).finish()
    }
}

/// What is left of a [`Burst`]: each packet, from its LRH through its VCRC.
#[derive(Clone, Default)]
pub struct Packets<'a> {
    current: Cars<'a>,
    later: &'a [InFlight<Cargo>],
    count: usize,
}

impl<'a> Packets<'a> {
    #[inline]
    pub(crate) fn of(cargo: &'a Cargo) -> Self {
        Self {
            current: cargo.cars(),
            later: &[],
            count: cargo.size().0,
        }
    }

    /// Takes the next packet only if `pick` makes something of it.
    #[inline(always)]
    pub(crate) fn next_map<T>(&mut self, pick: impl FnOnce(&'a [u8]) -> Option<T>) -> Option<T> {
        if self.current.is_empty() {
            self.current = self.later.split_off_first()?.packet.cars();
        }
        let mut rest = self.current;
        let picked = pick(rest.next()?)?;
        (self.current, self.count) = (rest, self.count - 1);
        Some(picked)
    }
}

impl<'a> Iterator for Packets<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.next_map(Some)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Packets<'_> {}

impl std::fmt::Debug for Packets<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}
