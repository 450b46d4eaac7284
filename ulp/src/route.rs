//! From an IP address to a path, which is all that SDP needs of IPoIB.

use core::net::IpAddr;

use tavor_ib::verbs::Control;

use crate::{Context, Path};

/// An address of an interface, and the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cidr {
    address: IpAddr,
    prefix: u8,
}

impl Cidr {
    /// `address`/`prefix`, unless the prefix is longer than the address.
    pub fn new(address: impl Into<IpAddr>, prefix: u8) -> Option<Self> {
        let address = address.into();
        let bits = if address.is_ipv4() { 32 } else { 128 };
        (prefix <= bits).then_some(Self { address, prefix })
    }

    /// The interface's own address.
    pub const fn address(&self) -> IpAddr {
        self.address
    }

    /// How many leading bits the network's addresses share.
    pub const fn prefix(&self) -> u8 {
        self.prefix
    }

    /// Whether `other` is on the network.
    pub fn contains(&self, other: IpAddr) -> bool {
        let shared = match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared >= self.prefix.into()
    }
}

/// How far the search for a peer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Resolution {
    /// It goes on, or waits for the link. Ask again after a later poll.
    Pending,
    /// This way leads to the peer.
    Found(Path),
    /// Nobody answered, or no path leads there.
    Unreachable,
}

/// Finds the peers that IP addresses name.
pub trait Resolver<D: Control> {
    /// The local address from which to reach `peer`, if some interface is on its network.
    fn source(&self, peer: IpAddr) -> Option<IpAddr>;

    /// Starts the search for `peer`, or says how it stands.
    fn resolve(&mut self, cx: &mut Context<'_, '_, D>, peer: IpAddr) -> Resolution;

    /// Says that the path found for `peer` led nowhere, so that the next search starts afresh.
    fn forget(&mut self, peer: IpAddr);

    /// A number that changes whenever a pending search may have ended.
    fn epoch(&self) -> u32;

    /// Whether `address` belongs to an interface on the port and partition of `path`.
    fn is_local(&self, address: IpAddr, path: &Path) -> bool;
}
