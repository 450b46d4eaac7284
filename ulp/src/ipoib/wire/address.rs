//! Link-layer addresses on either side of the Ethernet face.

use core::fmt;
use core::net::Ipv6Addr;

use tavor_ib::verbs::Source;
use tavor_ib::{Gid, Guid, PKey, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::ip::Ip;

/// The 20 bytes by which IPoIB hosts know an interface: flags, a queue pair and a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(C)]
pub struct HardwareAddress {
    flags: u8,
    qpn: [u8; 3],
    pub(crate) gid: Gid,
}

impl HardwareAddress {
    const RELIABLE: u8 = 0x80;

    /// The address of the datagram queue pair `qpn` on the port `gid`.
    pub const fn new(gid: Gid, qpn: Qpn, accepts_connections: bool) -> Self {
        let [_, qpn @ ..] = qpn.get().to_be_bytes();
        let flags = Self::RELIABLE * accepts_connections as u8;
        Self { flags, qpn, gid }
    }

    /// The port.
    #[inline]
    pub const fn gid(&self) -> Gid {
        self.gid
    }

    /// The datagram queue pair.
    #[inline]
    pub const fn qpn(&self) -> Qpn {
        let [high, middle, low] = self.qpn;
        Qpn::new(u32::from_be_bytes([0, high, middle, low]))
    }

    /// Whether the interface offers connected mode.
    #[inline]
    pub const fn accepts_connections(&self) -> bool {
        self.flags & Self::RELIABLE != 0
    }

    /// Whether one interface could have this address. QP0 and QP1 are management's.
    pub(crate) fn is_unicast(&self) -> bool {
        let qpn = self.qpn();
        qpn > Qpn::GENERAL && qpn != Qpn::MULTICAST && !self.gid.is_multicast()
    }
}

/// An Ethernet address. It exists only between an interface and its IP stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Mac(pub [u8; 6]);

// A peer's address is locally administered, and its first byte says what the rest is made of.
const FROM_IPV4: u8 = 0x02;
const FROM_IPV6: u8 = 0x06;
const FROM_QUEUE_PAIR: u8 = 0x0a;

impl Mac {
    /// Every station.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// An interface's own address. It is not locally administered, so no peer has it.
    #[inline(never)]
    pub(crate) fn of_port(guid: Guid) -> Self {
        let [a, b, c, _, _, d, e, f] = guid.0.to_be_bytes();
        Self([a & !3, b, c, d, e, f])
    }

    /// A neighbour's address. `serial` tells apart IPv6 addresses of one [`short_name`].
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn of_neighbour(ip: &Ip, serial: u8) -> Self {
        let [a, b, c, d] = short_name(ip).to_be_bytes();
        let family = if ip.is_v6() { FROM_IPV6 } else { FROM_IPV4 };
        Self([family, serial, a, b, c, d])
    }

    /// The address of a sender that is no known neighbour. That of a connection has no `source`.
    #[inline]
    pub(crate) fn of_stranger(source: Option<&Source>) -> Self {
        let (qpn, lid) = source.map_or((0, 0), |source| (source.qpn.get(), source.lid.0));
        let ([_, a, b, c], [d, e]) = (qpn.to_be_bytes(), lid.to_be_bytes());
        Self([FROM_QUEUE_PAIR, a, b, c, d, e])
    }

    /// The address that Ethernet gives a multicast group.
    pub(crate) fn of_group(group: &Ip) -> Self {
        let [a, b, c, d] = group.tail();
        match group.is_v6() {
            true => Self([0x33, 0x33, a, b, c, d]),
            false => Self([0x01, 0x00, 0x5e, b & 0x7f, c, d]),
        }
    }

    /// Whether this names a group, or every station.
    #[inline]
    pub const fn is_multicast(self) -> bool {
        self.0[0] & 1 != 0
    }

    /// The [`short_name`] that a neighbour's address holds.
    #[inline]
    pub(crate) fn short_name(self) -> u32 {
        let [_, _, name @ ..] = self.0;
        u32::from_be_bytes(name)
    }

    /// The IPv4 neighbour that this names.
    #[inline]
    pub(crate) fn ipv4(self) -> Option<[u8; 4]> {
        matches!(self.0, [FROM_IPV4, 0, ..]).then(|| self.short_name().to_be_bytes())
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(formatter, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An IPv4 address itself, or a hash of an IPv6 one.
#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
pub(crate) fn short_name(ip: &Ip) -> u32 {
    ip.octets.as_chunks().0.iter().fold(0, |hash, &word| {
        u32::wrapping_mul(hash, 0x9e37_79b9).rotate_left(13) ^ u32::from_be_bytes(word)
    })
}

/// The link-local group that carries an IP group, or IPv4 broadcast, in a partition (RFC 4391).
#[inline(never)]
pub(crate) fn group_gid(group: &Ip, pkey: PKey) -> Gid {
    let mut gid = group.octets;
    let signature = if group.is_v6() { 0x60 } else { 0x40 };
    if !group.is_v6() && group.is_multicast() {
        gid[12] &= 0x0f;
    }
    [gid[0], gid[1], gid[2], gid[3]] = [0xff, 0x12, signature, 0x1b];
    [gid[4], gid[5]] = pkey.to_full().0.to_be_bytes();
    Gid(gid)
}

/// The link-local IPv6 address of a port, formed as Linux forms it.
pub(crate) fn link_local(guid: Guid) -> Ipv6Addr {
    Gid::link_local(Guid(guid.0 | 0x02 << 56)).0.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(text: &str) -> Gid {
        Gid(text.parse::<Ipv6Addr>().unwrap().octets())
    }

    #[test]
    fn groups_map_as_rfc_4391_says() {
        for (group, expected) in [
            ("255.255.255.255", "ff12:401b:8001::ffff:ffff"),
            ("224.0.0.1", "ff12:401b:8001::1"),
            ("239.129.2.3", "ff12:401b:8001::f81:203"),
            ("ff05:0:7:1::1:3", "ff12:601b:8001:1::1:3"),
        ] {
            let group: core::net::IpAddr = group.parse().unwrap();
            assert_eq!(group_gid(&group.into(), PKey(1)), gid(expected));
        }
    }

    #[test]
    fn the_universal_bit_is_set_and_not_flipped() {
        let expected = gid("fe80::202:c902:24:f636").0;
        assert_eq!(link_local(Guid(0x0002_c902_0024_f636)).octets(), expected);
        assert_eq!(link_local(Guid(0x0202_c902_0024_f636)).octets(), expected);
    }
}
