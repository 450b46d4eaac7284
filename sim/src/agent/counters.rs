//! A port's counters, wide enough that the data path never checks them for overflow.

use std::ops::{Add, AddAssign};

const VCRC_LEN: usize = 2;

/// The packets that have crossed a port in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Their length from the LRH through the ICRC, in 4-byte words.
    pub words: u64,
    /// Their number.
    pub packets: u64,
    /// How many were unicast. Each of the three is cleared by itself, so they need not add up.
    pub unicast: u64,
    /// How many were multicast.
    pub multicast: u64,
}

impl Traffic {
    /// That many packets, of `bytes` in all through their VCRCs.
    #[inline]
    pub(crate) fn of(packets: usize, bytes: usize, multicast: bool) -> Self {
        Self {
            words: (bytes - packets * VCRC_LEN) as u64 / 4,
            packets: packets as u64,
            unicast: if multicast { 0 } else { packets as u64 },
            multicast: if multicast { packets as u64 } else { 0 },
        }
    }
}

impl AddAssign for Traffic {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Add for Traffic {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            words: self.words + other.words,
            packets: self.packets + other.packets,
            unicast: self.unicast + other.unicast,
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
        self.transmit += Traffic::of(1, wire_len, multicast);
    }

    /// Counts a packet received, of `wire_len` bytes through the VCRC.
    #[inline]
    pub fn received(&mut self, wire_len: usize, multicast: bool) {
        self.receive += Traffic::of(1, wire_len, multicast);
    }

    /// Counts as an error a packet that was counted as received with the rest of its burst.
    #[cold]
    pub(crate) fn received_malformed(&mut self, wire_len: usize, multicast: bool) {
        let packet = Traffic::of(1, wire_len, multicast);
        self.receive.words -= packet.words;
        self.receive.packets -= packet.packets;
        self.receive.unicast -= packet.unicast;
        self.receive.multicast -= packet.multicast;
        self.receive_errors += 1;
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
