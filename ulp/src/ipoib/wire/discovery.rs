//! IPv6 neighbour discovery (RFC 4861), whose options carry link-layer addresses.

use core::net::{IpAddr, Ipv6Addr};

use zerocopy::IntoBytes;

use super::ip::{ICMPV6, IPV6_HEADER, Layout};
use super::{EtherType, HardwareAddress, Mac, read, shift, write};

pub(crate) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;

const SOURCE_ADDRESS: u8 = 1;
const TARGET_ADDRESS: u8 = 2;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
/// The hop limit that proves that a packet crossed no router.
const ON_LINK: u8 = 255;

/// The group in which `address` is asked for.
pub(crate) fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let [.., a, b, c] = address.octets();
    [0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c].into()
}

/// A link-layer address option of either form, after its type and length.
pub(crate) enum Address {
    Ethernet(Mac),
    InfiniBand(HardwareAddress),
}

impl Address {
    fn parse(option: &[u8]) -> Option<Self> {
        match option.len() {
            8 => read(option, 2).map(Self::Ethernet),
            24 => read(option, 4).map(Self::InfiniBand),
            _ => None,
        }
    }

    /// The option, and how much of the array it fills.
    fn option(&self, kind: u8) -> Option<([u8; 24], usize)> {
        let (at, address) = match self {
            Self::Ethernet(mac) => (2, mac.as_bytes()),
            Self::InfiniBand(address) => (4, address.as_bytes()),
        };
        let mut option = [0; 24];
        let length = write(&mut option, at, address)?;
        (option[0], option[1]) = (kind, (length / 8) as u8);
        Some((option, length))
    }
}

/// A discovery message.
pub(crate) struct Message {
    kind: u8,
    /// Where its options start.
    options: usize,
    /// The address that it is about, which for a router's messages is the sender's.
    pub(crate) target: Ipv6Addr,
}

impl Message {
    /// The discovery message that a packet holds, if it holds one.
    pub(crate) fn find(packet: &[u8], layout: &Layout) -> Option<Self> {
        let (IpAddr::V6(source), true) = (layout.source, layout.carries(ICMPV6)) else {
            return None;
        };
        let message = layout.message(packet)?;
        let kind = *message.first()?;
        let target = || read::<[u8; 16]>(message, 8).map(Ipv6Addr::from);
        let (options, target) = match kind {
            ROUTER_SOLICITATION => (8, source),
            ROUTER_ADVERTISEMENT => (16, source),
            SOLICITATION | ADVERTISEMENT => (24, target()?),
            REDIRECT => (40, target()?),
            _ => return None,
        };
        Some(Self {
            kind,
            options: layout.payload + options,
            target,
        })
    }

    pub(crate) fn is_solicitation(&self) -> bool {
        self.kind == SOLICITATION
    }

    pub(crate) fn is_redirect(&self) -> bool {
        self.kind == REDIRECT
    }

    /// Whether the packet comes from the link itself.
    pub(crate) fn is_on_link(packet: &[u8]) -> bool {
        packet.get(7) == Some(&ON_LINK)
    }

    /// Replaces each link-layer address by what `translate` makes of it and of the IP address that
    /// it belongs to, or removes it if that is nothing. `packet` has room to grow into.
    pub(crate) fn translate(
        &self,
        packet: &mut [u8],
        layout: &mut Layout,
        translate: &mut dyn FnMut(IpAddr, Address) -> Option<Address>,
    ) -> Option<()> {
        let (mut at, mut end) = (self.options, layout.length);
        while at < end {
            let [kind, size] = read::<[u8; 2]>(packet, at)?;
            let next = Some(at + 8 * usize::from(size)).filter(|&next| at < next && next <= end)?;
            let owner = match kind {
                SOURCE_ADDRESS => layout.source,
                TARGET_ADDRESS => self.target.into(),
                _ => {
                    at = next;
                    continue;
                }
            };
            let address = translate(owner, Address::parse(packet.get(at..next)?)?);
            let (option, length) = address.map_or(Some(([0; 24], 0)), |new| new.option(kind))?;
            shift(packet, next..end, at + length)?;
            at = write(packet, at, option.get(..length)?)?;
            end = at + (end - next);
        }
        layout.resize(packet, end)?;
        layout.seal(packet)
    }
}

/// A neighbour solicitation or advertisement that the interface sends itself.
pub(crate) struct Own {
    pub(crate) is_advertisement: bool,
    pub(crate) source: Ipv6Addr,
    pub(crate) destination: Ipv6Addr,
    pub(crate) target: Ipv6Addr,
}

impl Own {
    /// Writes the packet, and gives its length.
    pub(crate) fn emit(&self, packet: &mut [u8], address: HardwareAddress) -> Option<usize> {
        let (kind, flags, option) = match (self.is_advertisement, self.destination.is_multicast()) {
            (false, _) => (SOLICITATION, 0, SOURCE_ADDRESS),
            (true, true) => (ADVERTISEMENT, OVERRIDE, TARGET_ADDRESS),
            (true, false) => (ADVERTISEMENT, OVERRIDE | SOLICITED, TARGET_ADDRESS),
        };
        let at = write(packet, 0, &[0x60, 0, 0, 0, 0, 48, ICMPV6, ON_LINK])?;
        let at = write(packet, at, &self.source.octets())?;
        write(packet, at, &self.destination.octets())?;
        let at = write(packet, IPV6_HEADER, &[kind, 0, 0, 0, flags, 0, 0, 0])?;
        let at = write(packet, at, &self.target.octets())?;
        let length = write(packet, at, &Address::InfiniBand(address).option(option)?.0)?;
        Layout::parse(EtherType::IPV6, packet, length)?.seal(packet)?;
        Some(length)
    }
}
