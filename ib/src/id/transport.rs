//! Numbers of the transport layer.

use core::ops::{Add, AddAssign, Sub};

identifier! {
    /// A 24-bit queue pair number.
    Qpn(u32: 24), "{:#08x}"
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SUBNET: Self = Self(0);
    /// QP1, for every other management class.
    pub const GENERAL: Self = Self(1);
    /// The destination of a multicast datagram.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

identifier! {
    /// A device's number for a completion queue.
    CqNumber(u32: 24), "{:#08x}"
}

identifier! {
    /// A device's number for a shared receive queue.
    SrqNumber(u32: 24), "{:#08x}"
}

identifier! {
    /// A 24-bit packet sequence number. It wraps, so order two of them with [`Psn::since`].
    Psn(u32: 24), "{:#08x}"
}

impl Psn {
    /// How far this is past `other`, the short way round; negative if it is behind.
    #[inline]
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

impl AddAssign<u32> for Psn {
    #[inline]
    fn add_assign(&mut self, packets: u32) {
        *self = *self + packets;
    }
}

impl Sub<u32> for Psn {
    type Output = Self;

    #[inline]
    fn sub(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_sub(packets))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_compare_the_short_way_round() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last + 1, Psn::new(0));
        assert_eq!(Psn::new(0) - 1, last);
        assert_eq!((last + 5).since(last), 5);
        assert_eq!(last.since(last + 5), -5);
        assert_eq!((last + 0x7f_ffff).since(last), 0x7f_ffff);
        assert_eq!((last + 0x80_0000).since(last), -0x80_0000);
    }
}
