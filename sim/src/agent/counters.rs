//! A port's counters, wide enough that the data path never checks them for overflow.

use std::ops::Add;

/// The packets that have crossed a port in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Their length from the LRH through the ICRC, in 4-byte words.
    pub words: u64,
    /// Their number.
    pub packets: u64,
    /// How many of them were multicast.
    pub multicast: u64,
}

impl Traffic {
    #[inline]
    fn count(&mut self, wire_len: usize, multicast: bool) {
        self.words += wire_len as u64 / 4;
        self.packets += 1;
        self.multicast += u64::from(multicast);
    }
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            words: self.words + other.words,
            packets: self.packets + other.packets,
            multicast: self.multicast + other.multicast,
        }
    }
}

/// What a port has counted since a performance manager last cleared each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// What it has sent.
    pub transmit: Traffic,
    /// What it has received.
    pub receive: Traffic,
    /// Times that its link went down.
    pub link_downed: u64,
    /// Packets that arrived damaged or malformed.
    pub receive_errors: u64,
    /// Packets that a switch could not route.
    pub relay_errors: u64,
    /// Packets that it could not send.
    pub transmit_discards: u64,
    /// SMPs dropped for want of a buffer.
    pub management_dropped: u64,
}

impl Counters {
    /// Counts a packet sent, of `wire_len` bytes through the VCRC.
    #[inline]
    pub fn sent(&mut self, wire_len: usize, multicast: bool) {
        self.transmit.count(wire_len, multicast);
    }

    /// Counts a packet received, of `wire_len` bytes through the VCRC.
    #[inline]
    pub fn received(&mut self, wire_len: usize, multicast: bool) {
        self.receive.count(wire_len, multicast);
    }
}

impl Add for Counters {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            transmit: self.transmit + other.transmit,
            receive: self.receive + other.receive,
            link_downed: self.link_downed + other.link_downed,
            receive_errors: self.receive_errors + other.receive_errors,
            relay_errors: self.relay_errors + other.relay_errors,
            transmit_discards: self.transmit_discards + other.transmit_discards,
            management_dropped: self.management_dropped + other.management_dropped,
        }
    }
}
