//! The ARP and neighbour discovery messages that an interface sends in its own name.

use core::net::{IpAddr, Ipv4Addr};

use tavor_ib::verbs::Control;

use super::engine::Engine;
use super::groups::{BROADCAST, Listener};
use super::pending::Outgoing;
use super::queues::SEND_PACKET;
use super::wire::arp::Arp;
use super::wire::discovery::{ALL_NODES, Own, solicited_node};
use super::wire::{EtherType, link_local};
use super::{HardwareAddress, Loss};
use crate::Context;

impl<D: Control> Engine<'_, D> {
    /// Asks who has `target`. A `source` of the other family is replaced by one that will do.
    pub(super) fn solicit(&mut self, cx: &mut Context<'_, '_, D>, source: IpAddr, target: IpAddr) {
        match (source, target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => self.send_arp(cx, source, target, None),
            (_, IpAddr::V4(target)) => self.send_arp(cx, Ipv4Addr::UNSPECIFIED, target, None),
            (source, IpAddr::V6(target)) => {
                let source = match source {
                    IpAddr::V6(source) if !source.is_unspecified() => source,
                    _ => link_local(self.carrier.gid.guid()),
                };
                // The neighbour may have to ask back before it can answer.
                self.listen(cx, solicited_node(source).into(), Listener::Stack, true);
                let message = Own {
                    is_advertisement: false,
                    source,
                    destination: solicited_node(target),
                    target,
                };
                self.send_discovery(cx, &message);
            }
        }
    }

    /// Tells `asker`, or every node if it has no address yet, that `own` is here.
    pub(super) fn advertise(&mut self, cx: &mut Context<'_, '_, D>, own: IpAddr, asker: IpAddr) {
        match (own, asker) {
            (IpAddr::V4(own), IpAddr::V4(asker)) => {
                let known = self.neighbours.address_of(asker.into());
                self.send_arp(cx, own, asker, Some(known));
            }
            (IpAddr::V6(own), asker) => {
                let destination = match asker {
                    IpAddr::V6(asker) if !asker.is_unspecified() => asker,
                    _ => ALL_NODES,
                };
                let message = Own {
                    is_advertisement: true,
                    source: own,
                    destination,
                    target: own,
                };
                self.send_discovery(cx, &message);
            }
            (IpAddr::V4(_), IpAddr::V6(_)) => {}
        }
    }

    /// Speaks from every address, so that neighbours see the port's new LID.
    pub(super) fn announce(&mut self, cx: &mut Context<'_, '_, D>) {
        for position in 0..self.addresses.len() {
            match self.addresses.get(position).map(|cidr| cidr.address()) {
                Some(IpAddr::V4(own)) => self.send_arp(cx, own, own, None),
                Some(own) => self.advertise(cx, own, ALL_NODES.into()),
                None => {}
            }
        }
    }

    /// Sends a request, or with `reply_to` a reply, which is broadcast if its target is unknown.
    fn send_arp(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        sender_ip: Ipv4Addr,
        target_ip: Ipv4Addr,
        reply_to: Option<Option<HardwareAddress>>,
    ) {
        let arp = Arp {
            is_reply: reply_to.is_some(),
            sender: self.hardware_address(),
            sender_ip,
            target: reply_to.flatten().unwrap_or_default(),
            target_ip,
        };
        let next_hop = reply_to.flatten().map_or(BROADCAST, |_| target_ip.into());
        self.send_own(cx, EtherType::ARP, next_hop, &|packet| arp.emit(packet));
    }

    fn send_discovery(&mut self, cx: &mut Context<'_, '_, D>, message: &Own) {
        let (address, next_hop) = (self.hardware_address(), message.destination.into());
        let emit = |packet: &mut [u8]| message.emit(packet, address);
        self.send_own(cx, EtherType::IPV6, next_hop, &emit);
    }

    fn send_own(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        kind: EtherType,
        next_hop: IpAddr,
        emit: &dyn Fn(&mut [u8]) -> Option<usize>,
    ) {
        let Some(mut buffer) = self.queues.pools.take(0) else {
            self.counters.lose(Loss::Congested);
            return;
        };
        let length = buffer.get_mut(SEND_PACKET..).and_then(emit).unwrap_or(0);
        // Whatever becomes of it has been counted.
        let _ = self.submit(cx, Outgoing::datagram(buffer, kind, length, next_hop));
    }
}
