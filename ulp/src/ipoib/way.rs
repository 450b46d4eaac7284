//! The way to a packet's next hop, or what is still missing for one.

use core::net::IpAddr;

use tavor_ib::verbs::Control;
use tavor_ib::{Gid, Qpn};

use super::engine::Engine;
use super::filter::Heading;
use super::groups::BROADCAST;
use super::wire::IPOIB_HEADER;
use super::{HardwareAddress, Loss, Mode, neighbours, paths};
use crate::Context;
use crate::tools::Key;

/// What carries a packet to its next hop.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Route(Key, Qpn),
    Group(Key),
    Connection(Key),
}

/// What a packet waits for.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// The end of other sends.
    Room,
    /// The end of something that has been started.
    Answer,
    Neighbour(IpAddr),
    Path(Gid),
    Group(IpAddr),
    Connection(HardwareAddress),
}

impl Need {
    pub(super) fn is_stall(self) -> bool {
        !matches!(self, Self::Room)
    }
}

/// Why a packet cannot go now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Wait(Need),
    Drop(Loss),
}

impl<D: Control> Engine<'_, D> {
    /// The way that a packet can take now, and its MTU.
    #[inline]
    pub(super) fn way(
        &mut self,
        cx: &Context<'_, '_, D>,
        heading: &Heading,
    ) -> Result<(Way, usize), Obstacle> {
        let next_hop = heading.next_hop;
        let way = if !self.carrier.is_up() {
            Err(Obstacle::Drop(Loss::LinkDown))
        } else if next_hop.is_multicast() || next_hop == BROADCAST {
            self.way_to_group(cx, next_hop)
        } else {
            self.way_to_neighbour(cx, heading)
        }?;
        match self.pending.ahead(next_hop, 1) {
            0 => Ok(way),
            _ => Err(Obstacle::Wait(Need::Room)),
        }
    }

    fn way_to_group(
        &mut self,
        cx: &Context<'_, '_, D>,
        name: IpAddr,
    ) -> Result<(Way, usize), Obstacle> {
        let groups = &mut self.groups;
        // With no room to join a group, its listeners can still be reached by broadcast.
        let crowded = || groups.key(BROADCAST).filter(|_| groups.is_crowded());
        let key = groups.key(name).or_else(crowded);
        let group = key.and_then(|key| Some((key, groups.table.get_mut(key)?)));
        let (key, group) = group.ok_or(Obstacle::Wait(Need::Group(name)))?;
        group.used = Some(cx.now);
        match (&group.joined, group.failed) {
            (Some(_), _) => Ok((Way::Group(key), self.carrier.datagram_mtu)),
            (None, true) => Err(Obstacle::Drop(Loss::NoGroup)),
            (None, false) => Err(Obstacle::Wait(Need::Answer)),
        }
    }

    #[inline]
    fn way_to_neighbour(
        &mut self,
        cx: &Context<'_, '_, D>,
        heading: &Heading,
    ) -> Result<(Way, usize), Obstacle> {
        let unknown = Obstacle::Wait(Need::Neighbour(heading.next_hop));
        let neighbour = self.neighbours.get(heading.next_hop).ok_or(unknown)?;
        neighbour.used = cx.now;
        let address = match neighbour.state {
            neighbours::State::Known { address, .. } => address,
            neighbours::State::Unreachable => return Err(Obstacle::Drop(Loss::Unreachable)),
            _ => return Err(unknown),
        };
        let connects = self.config.mode == Mode::Connected
            && address.accepts_connections()
            && !heading.datagram_only;
        if connects && let Some(way) = self.connections.way_to(&address, &self.config, cx.now) {
            return way;
        }
        let no_path = Obstacle::Wait(Need::Path(address.gid()));
        let (key, route) = self.routes.get(address.gid()).ok_or(no_path)?;
        route.used = cx.now;
        match route.state {
            paths::State::Found(_) if connects && route.datagrams_until <= cx.now => {
                Err(Obstacle::Wait(Need::Connection(address)))
            }
            paths::State::Found(ref path) => {
                let mtu = (self.carrier.datagram_mtu).min(path.mtu.bytes() - IPOIB_HEADER);
                Ok((Way::Route(key, address.qpn()), mtu))
            }
            paths::State::Failed => Err(Obstacle::Drop(Loss::NoPath)),
            _ => Err(no_path),
        }
    }

    /// Starts whatever brings what a packet from `source` waits for.
    pub(super) fn provide(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        need: Need,
        source: Option<IpAddr>,
    ) {
        match need {
            Need::Room | Need::Answer => {}
            Need::Neighbour(ip) => {
                let own = self.addresses.iter().find(|cidr| cidr.contains(ip));
                let source = own.map(|cidr| cidr.address()).or(source);
                self.seek(cx.now, source.unwrap_or(neighbours::NOBODY), ip);
            }
            Need::Path(gid) => drop(self.resolve_path(cx, gid)),
            Need::Group(name) => self.join_to_send(cx, name),
            Need::Connection(address) => self.open_connection(cx, address),
        }
    }
}
