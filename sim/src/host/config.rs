//! What a host runs with.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tavor_hca::Profile;
use tavor_ulp::{Cidr, Sizes, ipoib, sdp};

const IPV4_NETWORK: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 0);
const IPV6_NETWORK: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0);

/// What a [`Host`](super::Host) runs with. The default has no address.
#[derive(Clone, Debug, Default)]
pub struct HostConfig {
    /// How much of the card to bring up.
    pub profile: Profile,
    /// Room for the connection manager and for queries.
    pub sizes: Sizes,
    /// The IPoIB interface.
    pub ipoib: ipoib::Config,
    /// Room for its tables.
    pub ipoib_sizes: ipoib::Sizes,
    /// SDP.
    pub sdp: sdp::Config,
    /// Room for its sockets.
    pub sdp_sizes: sdp::Sizes,
    /// The interface's addresses.
    pub addresses: Vec<Cidr>,
}

impl HostConfig {
    /// The defaults, at `address` in a /24 or a /64.
    pub fn at(address: impl Into<IpAddr>) -> Self {
        Self {
            addresses: on_network(address.into()).into_iter().collect(),
            ..Self::default()
        }
    }

    /// The defaults for the host `index`, from 0: it is at 2001:db8::(`index` + 1) and, if it is
    /// among the first 254, at 192.0.2.(`index` + 1).
    pub fn numbered(index: usize) -> Self {
        let number = index as u128 + 1;
        let ipv4 =
            (number < 255).then(|| Ipv4Addr::from(IPV4_NETWORK.to_bits() + number as u32).into());
        let ipv6 = Ipv6Addr::from(IPV6_NETWORK.to_bits() + number).into();
        Self {
            addresses: ipv4
                .into_iter()
                .chain([ipv6])
                .filter_map(on_network)
                .collect(),
            ..Self::default()
        }
    }

    /// Makes room, in the card and in every table, for `count` SDP connections at once.
    pub fn with_sockets(mut self, count: u16) -> Self {
        let Profile { qps, regions, .. } = Profile::DEFAULT;
        self.profile.qps = qps.saturating_add(count);
        self.profile.regions = regions.saturating_add(count.saturating_mul(3));
        // A connection lingers in the manager's table after its socket has gone.
        self.sizes.connections = Sizes::default().connections + 2 * usize::from(count);
        self.sdp_sizes.sockets = count.into();
        self
    }
}

fn on_network(address: IpAddr) -> Option<Cidr> {
    Cidr::new(address, if address.is_ipv4() { 24 } else { 64 })
}
