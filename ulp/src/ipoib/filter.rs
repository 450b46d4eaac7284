//! The Ethernet face: what becomes of a frame on its way out, and of a packet on its way in.

use tavor_ib::Lid;
use tavor_ib::verbs::Control;

use super::engine::Engine;
use super::groups::{Listener, canonical};
use super::wire::arp::{Arp, Packet};
use super::wire::discovery::Message;
use super::wire::ip::{self, Layout};
use super::wire::{EtherType, EthernetHeader, dhcp, listeners, tcp};
use super::{Checksums, ClientId, HardwareAddress, Loss, Mac};
use crate::Context;
use crate::ip::Ip;

/// Where an outgoing packet goes, and how.
#[derive(Clone, Copy)]
pub(super) struct Heading {
    pub(super) kind: EtherType,
    /// A neighbour, a group's canonical name, or the broadcast address.
    pub(super) next_hop: Ip,
    pub(super) length: usize,
    /// Whether it must go as a datagram even where there is a connection.
    pub(super) datagram_only: bool,
    /// Whether it may offer a TCP segment size.
    pub(super) is_opening: bool,
}

impl Heading {
    /// That of a broadcast.
    #[inline]
    pub(super) fn new(kind: EtherType, length: usize) -> Self {
        Self {
            kind,
            next_hop: Ip::BROADCAST,
            length,
            datagram_only: true,
            is_opening: false,
        }
    }
}

/// How a packet arrived.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The port that a datagram came from.
    pub(super) lid: Option<Lid>,
    /// The longest packet that can go back the same way.
    pub(super) mtu: usize,
}

/// Whether a packet is of a kind that the filter rewrites or watches.
#[inline]
pub(super) fn is_special(packet: &[u8], ip: &Layout) -> bool {
    ip.carries(ip::IGMP) || ip.carries(ip::ICMPV6) || dhcp::is_request(packet, ip)
}

impl<D: Control> Engine<'_, D> {
    /// Points a broadcast's heading where an IP packet for `mac` goes, if it needs no rewriting.
    #[inline]
    pub(super) fn steer(
        &mut self,
        mac: Mac,
        packet: &[u8],
        ip: &Layout,
        heading: &mut Heading,
    ) -> Result<(), Loss> {
        (heading.length, heading.is_opening) = (ip.length, tcp::is_opening(packet, ip));
        heading.next_hop = ip.destination(packet);
        if heading.next_hop.is_multicast() {
            heading.next_hop = canonical(&heading.next_hop);
            return Ok(());
        }
        self.neighbours.next_hop(mac, &mut heading.next_hop)
    }

    /// Rewrites an outgoing packet, in a buffer with room to grow, and points a broadcast's heading
    /// where it goes.
    #[inline]
    pub(super) fn outbound(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        mac: Mac,
        packet: &mut [u8],
        heading: &mut Heading,
        is_large_send: bool,
    ) -> Result<(), Loss> {
        if heading.kind == EtherType::ARP {
            return self
                .arp_out(mac, packet, heading)
                .ok_or(Loss::MalformedFrame);
        }
        if !heading.kind.is_ip() {
            return self.neighbours.next_hop(mac, &mut heading.next_hop);
        }
        let mut ip = Layout::parse(heading.kind, packet, heading.length);
        let ip = ip.as_mut().ok_or(Loss::MalformedFrame)?;
        heading.datagram_only = is_special(packet, ip)
            && self
                .special_out(cx, packet, ip)
                .ok_or(Loss::MalformedFrame)?;
        // Each segment of a large send gets its own checksums.
        if self.config.send_checksums == Checksums::Interface && !is_large_send {
            ip.seal(packet).ok_or(Loss::MalformedFrame)?;
        }
        self.steer(mac, packet, ip, heading)
    }

    #[inline(never)]
    fn arp_out(&mut self, mac: Mac, packet: &mut [u8], heading: &mut Heading) -> Option<()> {
        let arp = Packet::<Mac>::parse(packet.get(..heading.length)?)?.arp();
        self.emit_arp(&arp, !mac.is_multicast(), packet, heading)
    }

    /// Writes an ARP packet. Its heading stays a broadcast's unless it is for a known neighbour
    /// alone.
    pub(super) fn emit_arp(
        &mut self,
        arp: &Arp,
        is_for_one: bool,
        packet: &mut [u8],
        heading: &mut Heading,
    ) -> Option<()> {
        (heading.kind, heading.length) = (EtherType::ARP, Packet::<HardwareAddress>::LENGTH);
        let packet = arp.emit(packet)?;
        (packet.sender, packet.target) = (self.hardware_address(), HardwareAddress::default());
        // A broadcast reaches a neighbour that has been evicted, too.
        if is_for_one && let Some(known) = self.neighbours.address_of(&arp.target) {
            heading.next_hop = arp.target;
            if arp.is_reply {
                packet.target = *known;
            }
        }
        Some(())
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
            let source = &ip.source(packet);
            if !source.is_unspecified() {
                // Not every stack reports the groups of its own addresses.
                self.listen_for_solicitations(cx, source);
            }
            message.translate(packet, ip, &mut |owner, option| {
                if option.ethernet() == Some(&self.mac) {
                    option.set_infiniband(&self.hardware_address());
                } else if let Some(address) = self.neighbours.address_of(owner) {
                    option.set_infiniband(address);
                } else {
                    option.remove();
                }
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

    #[inline(never)]
    pub(super) fn client_id(&self) -> ClientId {
        (self.config.client_id)
            .unwrap_or_else(|| ClientId::of_port(self.carrier.binding.gid.guid()))
    }

    /// Learns from an incoming packet, rewrites it and improves its header. Gives its new length,
    /// or `None` if it has been dealt with.
    #[inline]
    pub(super) fn inbound(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        header: &mut EthernetHeader,
        packet: &mut [u8],
    ) -> Result<Option<usize>, Loss> {
        let (mut length, mut is_resolution) = (packet.len(), header.kind == EtherType::ARP);
        if is_resolution {
            self.arp_in(cx, arrival, header, packet)
                .ok_or(Loss::MalformedPacket)?;
            length = Packet::<Mac>::LENGTH;
        } else if header.kind.is_ip() {
            let mut ip = Layout::parse(header.kind, packet, length);
            let ip = ip.as_mut().ok_or(Loss::MalformedPacket)?;
            let (message, is_lease) = (Message::find(packet, ip), dhcp::is_reply(packet, ip));
            is_resolution = message.is_some();
            // Rewriting renews the checksum, which must not make a damaged packet whole.
            if is_resolution || is_lease || self.config.receive_checksums == Checksums::Interface {
                ip.verify(packet).ok_or(Loss::Checksum)?;
            }
            if let Some(message) = message {
                self.discovery_in(cx, arrival, message, packet, ip)
                    .ok_or(Loss::MalformedPacket)?;
            } else if is_lease {
                self.lease_in(packet, ip).ok_or(Loss::MalformedPacket)?;
            } else if tcp::is_opening(packet, ip) {
                tcp::clamp(packet, ip, arrival.mtu);
            }
            length = ip.length;
            if let Some(neighbour) = self.neighbours.get(&ip.source(packet)) {
                header.source = neighbour.mac;
            }
            let destination = &ip.destination(packet);
            if destination.is_multicast() {
                header.destination = Mac::of_group(destination);
            }
        }
        match (self.reader.attached, is_resolution) {
            (true, _) => Ok(Some(length)),
            (false, true) => Ok(None),
            (false, false) => Err(Loss::Unread),
        }
    }

    #[inline(never)]
    fn lease_in(&self, packet: &mut [u8], ip: &Layout) -> Option<()> {
        dhcp::to_ethernet(packet, ip, self.client_id().as_bytes(), &self.mac)
    }

    #[inline(never)]
    fn arp_in(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        header: &mut EthernetHeader,
        packet: &mut [u8],
    ) -> Option<()> {
        let arrived =
            Packet::<HardwareAddress>::parse(packet).filter(|it| it.sender.is_unicast())?;
        let (arp, attached) = (&arrived.arp(), self.reader.attached);
        let is_for_us = self.has_address(&arp.target);
        // The IP stack may have addresses that the interface was not told.
        let concerns_us = is_for_us || attached && arp.sender != arp.target;
        self.learn(cx, &arp.sender, &arrived.sender, arrival.lid, concerns_us);
        if is_for_us && !arp.is_reply && !attached {
            self.advertise(cx, &arp.target, &arp.sender);
        }
        header.source = Mac::of_neighbour(&arp.sender, 0);
        let packet = arp.emit(packet)?;
        packet.sender = header.source;
        packet.target = if arp.is_reply { self.mac } else { Mac([0; 6]) };
        Some(())
    }

    #[inline(never)]
    fn discovery_in(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        arrival: &Arrival,
        message: Message,
        packet: &mut [u8],
        ip: &mut Layout,
    ) -> Option<()> {
        Message::is_on_link(packet).then_some(())?;
        let (target, attached) = (&message.target(packet, ip), self.reader.attached);
        let is_asked = message.is_solicitation() && self.has_address(target);
        // A redirect comes from another port than the one that it tells of.
        let lid = arrival.lid.filter(|_| !message.is_redirect());
        message.translate(packet, ip, &mut |owner, option| match option.infiniband() {
            Some(address) => {
                self.learn(cx, owner, address, lid, is_asked || attached);
                option.set_ethernet(self.neighbours.mac_of(owner));
            }
            None => option.remove(),
        })?;
        if is_asked && !attached {
            self.advertise(cx, target, &ip.source(packet));
        }
        Some(())
    }
}
