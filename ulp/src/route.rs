//! From an IP address to a path, which is all that SDP needs of IPoIB.

use core::net::IpAddr;

use tavor_ib::verbs::Control;

use crate::ip::Ip;
use crate::{Context, Path};

/// An address of an interface, and the length of its network's prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cidr {
    pub(crate) address: Ip,
    prefix: u8,
}

impl Cidr {
    /// `address`/`prefix`, unless the prefix is longer than the address.
    pub fn new(address: impl Into<IpAddr>, prefix: u8) -> Option<Self> {
        let address = Ip::from(address.into());
        let bits = if address.is_v6() { 128 } else { 32 };
        (prefix <= bits).then_some(Self { address, prefix })
    }

    /// The interface's own address.
    pub const fn address(&self) -> IpAddr {
        self.address.to_core()
    }

    /// How many leading bits the network's addresses share.
    pub const fn prefix(&self) -> u8 {
        self.prefix
    }

    /// Whether `other` is on the network.
    pub fn contains(&self, other: IpAddr) -> bool {
        self.covers(&other.into())
    }

    pub(crate) fn covers(&self, other: &Ip) -> bool {
        let mut unmatched = u32::from(self.prefix) + if other.is_v6() { 0 } else { 96 };
        for (own, other) in self.address.octets.iter().zip(&other.octets) {
            if (own ^ other).leading_zeros() < unmatched.min(8) {
                return false;
            }
            unmatched = unmatched.saturating_sub(8);
        }
        self.address.is_v6() == other.is_v6()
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
