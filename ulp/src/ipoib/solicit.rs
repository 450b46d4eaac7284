//! The ARP and neighbour discovery messages that an interface sends in its own name.

use tavor_ib::verbs::Control;

use super::Loss;
use super::buffers::SEND_PACKET;
use super::engine::Engine;
use super::pending::Outgoing;
use super::wire::arp::Arp;
use super::wire::discovery::{ALL_NODES, Own, solicited_node};
use super::wire::{EtherType, link_local};
use crate::Context;
use crate::ip::Ip;

impl<D: Control> Engine<'_, D> {
    /// Asks who has `target`. A `source` of the other family is replaced by one that will do.
    pub(super) fn solicit(&mut self, cx: &mut Context<'_, '_, D>, mut source: Ip, target: &Ip) {
        if target.is_v6() {
            if !source.is_v6() || source.is_unspecified() {
                source = Ip::v6(link_local(self.carrier.binding.gid.guid()).octets());
            }
            // The neighbour may have to ask back before it can answer.
            self.listen_for_solicitations(cx, &source);
        } else if source.is_v6() {
            source = Ip::NONE;
        }
        self.send_own(cx, &source, target, false);
    }

    /// Tells `asker`, or every node if it has no address yet, that `own` is here.
    pub(super) fn advertise(&mut self, cx: &mut Context<'_, '_, D>, own: &Ip, asker: &Ip) {
        self.send_own(cx, own, asker, true);
    }

    /// Speaks from every address, so that neighbours see the port's new LID.
    pub(super) fn announce(&mut self, cx: &mut Context<'_, '_, D>) {
        let mut position = 0;
        while let Some(own) = self.addresses.get(position).map(|cidr| cidr.address) {
            let other = if own.is_v6() { &ALL_NODES } else { &own };
            self.send_own(cx, &own, other, own.is_v6());
            position += 1;
        }
    }

    /// Asks for `other`, or answers it. Both addresses are of one family.
    fn send_own(&mut self, cx: &mut Context<'_, '_, D>, own: &Ip, other: &Ip, is_reply: bool) {
        let Some(buffer) = self.queues.pools.take(0) else {
            self.counters.lose(Loss::Congested);
            return;
        };
        let mut packet = Outgoing::new(buffer, EtherType::IPV6, Own::LENGTH, None);
        let bytes = packet.buffer.get_mut(SEND_PACKET..).unwrap_or_default();
        let heading = &mut packet.heading;
        // Even the smallest buffer has room for either message.
        if own.is_v6() {
            heading.next_hop = match is_reply {
                true if other.is_unspecified() => ALL_NODES,
                true => *other,
                false => solicited_node(other),
            };
            let sought = (!is_reply).then_some(other);
            Own::emit(
                bytes,
                (own, &self.hardware_address()),
                &heading.next_hop,
                sought,
            );
        } else {
            let (sender, target) = (*own, *other);
            self.emit_arp(
                &Arp {
                    is_reply,
                    sender,
                    target,
                },
                is_reply,
                bytes,
                heading,
            );
        }
        // Whatever becomes of it has been counted.
        let _ = self.dispatch(cx, packet, true);
    }
}
