//! The Ethernet face: what becomes of a frame on its way out, and of a packet on its way in.

use core::net::IpAddr;

use tavor_ib::Lid;
use tavor_ib::verbs::Control;

use super::engine::Engine;
use super::groups::{BROADCAST, Listener, canonical};
use super::neighbours::is_unicast;
use super::wire::arp::Arp;
use super::wire::discovery::{Address, Message, solicited_node};
use super::wire::ip::{self, Layout};
use super::wire::{EtherType, dhcp, listeners, tcp};
use super::{Checksums, ClientId, HardwareAddress, Loss, Mac};
use crate::Context;

/// Where an outgoing packet goes, and how.
#[derive(Clone, Copy)]
pub(super) struct Heading {
    pub(super) kind: EtherType,
    /// A neighbour, a group's canonical name, or [`BROADCAST`].
    pub(super) next_hop: IpAddr,
    pub(super) length: usize,
    /// Whether it must go as a datagram even where there is a connection.
    pub(super) datagram_only: bool,
    /// Whether it may offer a TCP segment size.
    pub(super) is_opening: bool,
}

/// How a packet arrived.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) kind: EtherType,
    pub(super) length: usize,
    /// The port that a datagram came from.
    pub(super) lid: Option<Lid>,
    /// The longest packet that can go back the same way.
    pub(super) mtu: usize,
}

/// An incoming packet in its Ethernet form.
pub(super) struct Translated {
    pub(super) length: usize,
    /// The sender, if it is a known neighbour.
    pub(super) source: Option<Mac>,
    /// The IP group that it was sent to.
    pub(super) group: Option<IpAddr>,
}

/// Whether a packet is of a kind that the filter rewrites or watches.
#[inline]
pub(super) fn is_special(packet: &[u8], ip: &Layout) -> bool {
    ip.carries(ip::IGMP) || ip.carries(ip::ICMPV6) || dhcp::is_request(packet, ip)
}

impl<D: Control> Engine<'_, D> {
    /// Where a packet for `mac` goes, if it needs no rewriting. `ip` is its layout, if it is IP.
    #[inline]
    pub(super) fn heading(
        &mut self,
        (mac, kind, length): (Mac, EtherType, usize),
        packet: &[u8],
        ip: Option<&Layout>,
    ) -> Result<Heading, Loss> {
        let destination = ip.map(|ip| ip.destination);
        let next_hop = match destination {
            Some(group) if group.is_multicast() => canonical(group),
            _ if mac.is_multicast() => BROADCAST,
            _ => (self.neighbours.next_hop(mac, destination))
                .filter(|&ip| is_unicast(ip))
                .ok_or(Loss::Unreachable)?,
        };
        Ok(Heading {
            kind,
            next_hop,
            length: ip.map_or(length, |ip| ip.length),
            datagram_only: ip.is_none(),
            is_opening: ip.is_some_and(|ip| tcp::is_opening(packet, ip)),
        })
    }

    /// Rewrites an outgoing packet, in a buffer with room to grow, and says where it goes.
    #[inline]
    pub(super) fn outbound(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        (mac, kind, length): (Mac, EtherType, usize),
        packet: &mut [u8],
        is_large_send: bool,
    ) -> Result<Heading, Loss> {
        if kind == EtherType::ARP {
            return (self.arp_out(mac, packet, length)).ok_or(Loss::MalformedFrame);
        }
        if !kind.is_ip() {
            return self.heading((mac, kind, length), packet, None);
        }
        let mut ip = Layout::parse(kind, packet, length).ok_or(Loss::MalformedFrame)?;
        let mut datagram_only = false;
        if is_special(packet, &ip) {
            datagram_only = (self.special_out(cx, packet, &mut ip)).ok_or(Loss::MalformedFrame)?;
        }
        // Each segment of a large send gets its own checksums.
        if self.config.send_checksums == Checksums::Interface && !is_large_send {
            ip.seal(packet).ok_or(Loss::MalformedFrame)?;
        }
        let heading = self.heading((mac, kind, length), packet, Some(&ip))?;
        Ok(Heading {
            datagram_only,
            ..heading
        })
    }

    #[inline(never)]
    fn arp_out(&mut self, mac: Mac, packet: &mut [u8], length: usize) -> Option<Heading> {
        let arp = Arp::<Mac>::parse(packet.get(..length)?)?;
        let target_ip = arp.target_ip.into();
        let known = (self.neighbours.address_of(target_ip)).filter(|_| !mac.is_multicast());
        let target = known.filter(|_| arp.is_reply).unwrap_or_default();
        Some(Heading {
            kind: EtherType::ARP,
            // A broadcast reaches a neighbour that has been evicted, too.
            next_hop: known.map_or(BROADCAST, |_| target_ip),
            length: arp.between(self.hardware_address(), target).emit(packet)?,
            datagram_only: true,
            is_opening: false,
        })
    }

    /// Rewrites DHCP and discovery, and watches reports. Says whether it must go as a datagram.
    #[inline(never)]
    fn special_out(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        packet: &mut [u8],
        ip: &mut Layout,
    ) -> Option<bool> {
        if dhcp::is_request(packet, ip) {
            dhcp::to_infiniband(packet, ip, self.client_id().as_bytes())?;
        } else if let Some(message) = Message::find(packet, ip) {
            if let IpAddr::V6(source) = ip.source
                && !source.is_unspecified()
            {
                // Not every stack reports the groups of its own addresses.
                self.listen(cx, solicited_node(source).into(), Listener::Stack, true);
            }
            let (own, mac) = (self.hardware_address(), self.mac);
            message.translate(packet, ip, &mut |owner, address| match address {
                Address::Ethernet(it) if it == mac => Some(Address::InfiniBand(own)),
                _ => self.neighbours.address_of(owner).map(Address::InfiniBand),
            })?;
        } else {
            let mut dialect = self.groups.dialect;
            listeners::watch(packet, ip, &mut dialect, &mut |group, listens| {
                self.listen(cx, group, Listener::Stack, listens);
            });
            self.groups.dialect = dialect;
            return Some(ip.carries(ip::IGMP));
        }
        Some(true)
    }

    pub(super) fn client_id(&self) -> ClientId {
        (self.config.client_id).unwrap_or_else(|| ClientId::of_port(self.carrier.gid.guid()))
    }

    /// Learns from an incoming packet and rewrites it. Gives `None` for one that it has dealt with.
    #[inline]
    pub(super) fn inbound(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        packet: &mut [u8],
    ) -> Result<Option<Translated>, Loss> {
        let mut translated = Translated {
            length: arrival.length,
            source: None,
            group: None,
        };
        let mut is_resolution = arrival.kind == EtherType::ARP;
        if is_resolution {
            translated = (self.arp_in(cx, arrival, packet)).ok_or(Loss::MalformedPacket)?;
        } else if arrival.kind.is_ip() {
            let ip = Layout::parse(arrival.kind, packet, arrival.length);
            let mut ip = ip.ok_or(Loss::MalformedPacket)?;
            let (message, is_lease) = (Message::find(packet, &ip), dhcp::is_reply(packet, &ip));
            is_resolution = message.is_some();
            // Rewriting renews the checksum, which must not make a damaged packet whole.
            if is_resolution || is_lease || self.config.receive_checksums == Checksums::Interface {
                ip.verify(packet).ok_or(Loss::Checksum)?;
            }
            if let Some(message) = message {
                (self.discovery_in(cx, arrival, &message, packet, &mut ip))
                    .ok_or(Loss::MalformedPacket)?;
            } else if is_lease {
                dhcp::to_ethernet(packet, &ip, self.client_id().as_bytes(), self.mac)
                    .ok_or(Loss::MalformedPacket)?;
            } else if tcp::is_opening(packet, &ip) {
                tcp::clamp(packet, &ip, arrival.mtu);
            }
            translated = Translated {
                length: ip.length,
                source: self.neighbours.get(ip.source).map(|it| it.mac),
                group: Some(ip.destination).filter(IpAddr::is_multicast),
            };
        }
        match (self.reader.attached, is_resolution) {
            (true, _) => Ok(Some(translated)),
            (false, true) => Ok(None),
            (false, false) => Err(Loss::Unread),
        }
    }

    #[inline(never)]
    fn arp_in(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        packet: &mut [u8],
    ) -> Option<Translated> {
        let arp = Arp::<HardwareAddress>::parse(packet).filter(|it| it.sender.is_unicast())?;
        let (sender, target) = (arp.sender_ip.into(), arp.target_ip.into());
        // The IP stack may have addresses that the interface was not told.
        let concerns_us = self.has_address(target) || self.reader.attached && sender != target;
        self.learn(cx, (sender, arp.sender, arrival.lid), concerns_us);
        if !arp.is_reply && !self.reader.attached && self.has_address(target) {
            self.advertise(cx, target, sender);
        }
        let source = Mac::of_neighbour(sender, 0);
        let target = if arp.is_reply { self.mac } else { Mac([0; 6]) };
        Some(Translated {
            length: arp.between(source, target).emit(packet)?,
            source: Some(source),
            group: None,
        })
    }

    #[inline(never)]
    fn discovery_in(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        message: &Message,
        packet: &mut [u8],
        ip: &mut Layout,
    ) -> Option<()> {
        Message::is_on_link(packet).then_some(())?;
        let target = message.target.into();
        let is_asked = message.is_solicitation() && self.has_address(target);
        // A redirect comes from another port than the one that it tells of.
        let lid = arrival.lid.filter(|_| !message.is_redirect());
        message.translate(packet, ip, &mut |owner, address| {
            let Address::InfiniBand(address) = address else {
                return None;
            };
            self.learn(cx, (owner, address, lid), is_asked || self.reader.attached);
            Some(Address::Ethernet(self.neighbours.mac_of(owner)))
        })?;
        if is_asked && !self.reader.attached {
            self.advertise(cx, target, ip.source);
        }
        Some(())
    }
}
