//! IPv6 neighbour discovery (RFC 4861), whose options carry link-layer addresses.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::ip::{ICMPV6, Layout};
use super::{EtherType, HardwareAddress, Mac, read, read_ip, shift, view, view_mut, write};
use crate::ip::Ip;

pub(crate) const ALL_NODES: Ip = Ip::v6([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);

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
#[inline(never)]
pub(crate) fn solicited_node(address: &Ip) -> Ip {
    let [_, a, b, c] = address.tail();
    Ip::v6([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c])
}

/// A link-layer address option, with room for either form.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct AddressOption {
    kind: u8,
    /// Its length, in units of 8 bytes.
    size: u8,
    body: [u8; 22],
}

impl AddressOption {
    const ETHERNET: u8 = 1;
    const INFINIBAND: u8 = 3;

    pub(crate) fn ethernet(&self) -> Option<&Mac> {
        view(&self.body, 0).filter(|_| self.size == Self::ETHERNET)
    }

    pub(crate) fn infiniband(&self) -> Option<&HardwareAddress> {
        view(&self.body, 2).filter(|_| self.size == Self::INFINIBAND)
    }

    pub(crate) fn set_ethernet(&mut self, mac: Mac) {
        self.size = Self::ETHERNET;
        write(&mut self.body, 0, &mac);
    }

    pub(crate) fn set_infiniband(&mut self, address: &HardwareAddress) {
        (self.size, self.body[0], self.body[1]) = (Self::INFINIBAND, 0, 0);
        write(&mut self.body, 2, address);
    }

    pub(crate) fn remove(&mut self) {
        self.size = 0;
    }
}

/// A discovery message.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    kind: u8,
    /// Its length without options.
    fixed: u8,
}

impl Message {
    /// The discovery message that a packet holds, if it holds one.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn find(packet: &[u8], layout: &Layout) -> Option<Self> {
        (layout.is_v6 && layout.carries(ICMPV6)).then_some(())?;
        let message = layout.message(packet)?;
        let (kind, has_target) = (*message.first()?, message.len() >= 24);
        let fixed = match kind {
            ROUTER_SOLICITATION => 8,
            ROUTER_ADVERTISEMENT => 16,
            SOLICITATION | ADVERTISEMENT if has_target => 24,
            REDIRECT if has_target => 40,
            _ => return None,
        };
        Some(Self { kind, fixed })
    }

    /// The address that it is about, which for a router's messages is the sender's.
    pub(crate) fn target(self, packet: &[u8], layout: &Layout) -> Ip {
        match self.kind {
            ROUTER_SOLICITATION | ROUTER_ADVERTISEMENT => layout.source(packet),
            _ => read_ip(packet, layout.payload + 8, true),
        }
    }

    pub(crate) fn is_solicitation(self) -> bool {
        self.kind == SOLICITATION
    }

    pub(crate) fn is_redirect(self) -> bool {
        self.kind == REDIRECT
    }

    /// Whether the packet comes from the link itself.
    pub(crate) fn is_on_link(packet: &[u8]) -> bool {
        packet.get(7) == Some(&ON_LINK)
    }

    /// Lets `translate` change or remove each link-layer address, given the IP address that it
    /// belongs to. `packet` has room to grow into.
    pub(crate) fn translate(
        self,
        packet: &mut [u8],
        layout: &mut Layout,
        translate: &mut dyn FnMut(&Ip, &mut AddressOption),
    ) -> Option<()> {
        let (mut at, mut end) = (layout.payload + usize::from(self.fixed), layout.length);
        while at < end {
            let [kind, size] = read::<[u8; 2]>(packet, at)?;
            let next = Some(at + 8 * usize::from(size)).filter(|&next| at < next && next <= end)?;
            let owner = match kind {
                SOURCE_ADDRESS => layout.source(packet),
                TARGET_ADDRESS => self.target(packet, layout),
                _ => {
                    at = next;
                    continue;
                }
            };
            matches!(size, AddressOption::ETHERNET | AddressOption::INFINIBAND).then_some(())?;
            let mut option = AddressOption::new_zeroed();
            write(option.as_mut_bytes(), 0, packet.get(at..next)?)?;
            translate(&owner, &mut option);
            let option = option.as_bytes().get(..8 * usize::from(option.size))?;
            shift(packet, next..end, at + option.len())?;
            at = write(packet, at, option)?;
            end = at + (end - next);
        }
        layout.resize(packet, end)?;
        layout.seal(packet)
    }
}

/// A neighbour solicitation or advertisement that the interface sends itself.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub(crate) struct Own {
    ip_header: [u8; 8],
    source: [u8; 16],
    destination: [u8; 16],
    icmp_header: [u8; 8],
    target: [u8; 16],
    option: AddressOption,
}

impl Own {
    pub(crate) const LENGTH: usize = size_of::<Self>();

    /// Writes a solicitation of `sought`, or with none an advertisement of `source`.
    pub(crate) fn emit(
        packet: &mut [u8],
        (source, address): (&Ip, &HardwareAddress),
        destination: &Ip,
        sought: Option<&Ip>,
    ) -> Option<()> {
        let (kind, flags, option) = match (sought, destination.is_multicast()) {
            (Some(_), _) => (SOLICITATION, 0, SOURCE_ADDRESS),
            (None, true) => (ADVERTISEMENT, OVERRIDE, TARGET_ADDRESS),
            (None, false) => (ADVERTISEMENT, OVERRIDE | SOLICITED, TARGET_ADDRESS),
        };
        let own: &mut Self = view_mut(packet, 0)?;
        own.ip_header = [0x60, 0, 0, 0, 0, 48, ICMPV6, ON_LINK];
        own.source = source.octets;
        own.destination = destination.octets;
        own.icmp_header = [kind, 0, 0, 0, flags, 0, 0, 0];
        own.target = sought.unwrap_or(source).octets;
        own.option.kind = option;
        own.option.set_infiniband(address);
        Layout::parse(EtherType::IPV6, packet, Self::LENGTH)
            .as_ref()?
            .seal(packet)
    }
}
