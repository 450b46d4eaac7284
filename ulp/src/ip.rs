//! IP addresses in the form that tables and packets want.

use core::fmt;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An IP address. Unlike an [`IpAddr`] it is aligned and has one shape for both families, so it is
/// copied and compared in words, with no branch.
#[derive(Clone, Copy, Eq)]
#[repr(C)]
pub(crate) struct Ip {
    /// An IPv4 address is the last four, after zeros.
    pub(crate) octets: [u8; 16],
    family: Family,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
enum Family {
    V4,
    V6,
}

impl Ip {
    /// 0.0.0.0.
    pub(crate) const NONE: Self = Self::v4([0; 4]);
    pub(crate) const BROADCAST: Self = Self::v4([0xff; 4]);

    #[inline]
    pub(crate) const fn v4([a, b, c, d]: [u8; 4]) -> Self {
        let octets = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, a, b, c, d];
        Self {
            octets,
            family: Family::V4,
        }
    }

    #[inline]
    pub(crate) const fn v6(octets: [u8; 16]) -> Self {
        Self {
            octets,
            family: Family::V6,
        }
    }

    #[inline]
    pub(crate) const fn is_v6(&self) -> bool {
        matches!(self.family, Family::V6)
    }

    /// All of an IPv4 address, or the end of an IPv6 one.
    #[inline]
    pub(crate) const fn tail(&self) -> [u8; 4] {
        let [.., a, b, c, d] = self.octets;
        [a, b, c, d]
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn is_unspecified(&self) -> bool {
        u128::from_ne_bytes(self.octets) == 0
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn is_multicast(&self) -> bool {
        self.octets[0] == 0xff || !self.is_v6() && self.octets[12] >> 4 == 0xe
    }

    /// Whether it names a group, or is the IPv4 broadcast address.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn is_for_many(&self) -> bool {
        self.is_multicast() || *self == Self::BROADCAST
    }

    /// Whether one host could have this address.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn is_unicast(&self) -> bool {
        !self.is_unspecified() && !self.is_for_many()
    }

    #[inline(never)]
    pub(crate) const fn to_core(self) -> IpAddr {
        match self.is_v6() {
            true => IpAddr::V6(Ipv6Addr::from_octets(self.octets)),
            false => IpAddr::V4(Ipv4Addr::from_octets(self.tail())),
        }
    }
}

impl From<IpAddr> for Ip {
    #[inline(never)]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::v4(address.octets()),
            IpAddr::V6(address) => Self::v6(address.octets()),
        }
    }
}

impl PartialEq for Ip {
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn eq(&self, other: &Self) -> bool {
        self.octets == other.octets && self.family == other.family
    }
}

impl fmt::Debug for Ip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_core().fmt(f)
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for Ip {
    fn format(&self, f: defmt::Formatter<'_>) {
        self.to_core().format(f)
    }
}
