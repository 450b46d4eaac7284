//! Names of ports, nodes and services.

use core::fmt;
use core::net::Ipv6Addr;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

identifier! {
    /// A local identifier: the address by which switches forward.
    Lid(pub u16), "{}"
}

impl Lid {
    /// A port's LID until the subnet manager gives it one.
    pub const UNASSIGNED: Self = Self(0);
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);
    /// Accepted by any port's QP0, for directed routes.
    pub const PERMISSIVE: Self = Self(0xffff);

    /// Whether this names one port.
    #[inline]
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::FIRST_MULTICAST.0
    }

    /// Whether this names a multicast group.
    #[inline]
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

identifier! {
    /// The globally unique identifier of a node or port.
    Guid(pub u64), "{:#018x}"
}

identifier! {
    /// A port of a node. Cabled ports count from 1; a switch's own agents are at 0.
    PortNumber(pub u8), "{}"
}

impl PortNumber {
    /// The first cabled port.
    pub const ONE: Self = Self(1);
    /// The second cabled port.
    pub const TWO: Self = Self(2);
}

identifier! {
    /// What a connection request asks for.
    ServiceId(pub u64), "{:#018x}"
}

/// A global identifier, in wire order: a subnet prefix and a port GUID, or a multicast group.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// All zeros, which names nothing.
    pub const ZERO: Self = Self([0; 16]);
    /// `fe80::`, the prefix of a subnet that was given no other.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of the port `guid` on the subnet `prefix`.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The GID of the port `guid` under the default prefix.
    pub const fn link_local(guid: Guid) -> Self {
        Self::new(Self::DEFAULT_PREFIX, guid)
    }

    /// The upper 64 bits.
    pub const fn prefix(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }

    /// The lower 64 bits.
    pub const fn guid(self) -> Guid {
        Guid(u128::from_be_bytes(self.0) as u64)
    }

    /// Whether this names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}
