//! The way to a packet's next hop, or what is still missing for one.

use tavor_ib::Qpn;
use tavor_ib::verbs::Control;

use super::engine::Engine;
use super::filter::Heading;
use super::wire::IPOIB_HEADER;
use super::{Loss, Mode, neighbours, paths};
use crate::Context;
use crate::ip::Ip;
use crate::tools::Key;

/// What carries a packet to its next hop.
#[derive(Clone, Copy)]
pub(super) struct Way {
    /// The table that `key` is of.
    pub(super) by: By,
    pub(super) key: Key,
    /// Where a datagram goes.
    pub(super) qpn: Qpn,
    pub(super) mtu: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum By {
    Route,
    Group,
    Connection,
}

/// What a packet waits for, on the way to its next hop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    /// The end of other sends.
    Room,
    /// The end of something that has been started.
    Answer,
    Neighbour,
    Path,
    Group,
    Connection,
}

/// Why a packet cannot go now.
#[derive(Clone, Copy)]
pub(super) enum Obstacle {
    Wait(Need),
    Drop(Loss),
}

impl From<Need> for Obstacle {
    #[inline]
    fn from(need: Need) -> Self {
        Self::Wait(need)
    }
}

impl From<Loss> for Obstacle {
    #[inline]
    fn from(loss: Loss) -> Self {
        Self::Drop(loss)
    }
}

impl<D: Control> Engine<'_, D> {
    /// The way that a packet can take now.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn way(
        &mut self,
        cx: &Context<'_, '_, D>,
        heading: &Heading,
    ) -> Result<Way, Obstacle> {
        if !self.carrier.is_up() {
            Err(Loss::LinkDown.into())
        } else if heading.next_hop.is_for_many() {
            self.way_to_group(cx, &heading.next_hop)
        } else {
            self.way_to_neighbour(cx, heading)
        }
    }

    fn way_to_group(&mut self, cx: &Context<'_, '_, D>, name: &Ip) -> Result<Way, Obstacle> {
        let groups = &mut self.groups;
        // With no room to join a group, its listeners can still be reached by broadcast.
        let crowded = || groups.key(&Ip::BROADCAST).filter(|_| groups.is_crowded());
        let key = groups.key(name).or_else(crowded).ok_or(Need::Group)?;
        let group = groups.table.get_mut(key).ok_or(Need::Group)?;
        group.kept_until = cx.now + groups.idle_time;
        let (by, qpn, mtu) = (By::Group, Qpn::MULTICAST, self.carrier.datagram_mtu);
        match (&group.joined, group.failed) {
            (Some(_), _) => Ok(Way { by, key, qpn, mtu }),
            (None, true) => Err(Loss::NoGroup.into()),
            (None, false) => Err(Need::Answer.into()),
        }
    }

    #[inline]
    fn way_to_neighbour(
        &mut self,
        cx: &Context<'_, '_, D>,
        heading: &Heading,
    ) -> Result<Way, Obstacle> {
        let neighbour = self
            .neighbours
            .get(&heading.next_hop)
            .ok_or(Need::Neighbour)?;
        neighbour.used = cx.now;
        let address = match &neighbour.state {
            neighbours::State::Known { address, .. } => address,
            neighbours::State::Unreachable => return Err(Loss::Unreachable.into()),
            _ => return Err(Need::Neighbour.into()),
        };
        let qpn = address.qpn();
        let connects = self.config.mode == Mode::Connected
            && address.accepts_connections()
            && !heading.datagram_only;
        if connects && let Some(key) = self.connections.opened_to(address) {
            let (by, mtu) = (
                By::Connection,
                self.connections.claim(key, &self.config, cx.now)?,
            );
            return Ok(Way { by, key, qpn, mtu });
        }
        let key = self.routes.key(&address.gid).ok_or(Need::Path)?;
        let route = self.routes.table.get_mut(key).ok_or(Need::Path)?;
        route.used = cx.now;
        match &route.state {
            paths::State::Found(_) if connects && route.datagrams_until <= cx.now => {
                Err(Need::Connection.into())
            }
            paths::State::Found(path) => {
                let mtu = (self.carrier.datagram_mtu).min(path.mtu.bytes() - IPOIB_HEADER);
                Ok(Way {
                    by: By::Route,
                    key,
                    qpn,
                    mtu,
                })
            }
            paths::State::Failed => Err(Loss::NoPath.into()),
            _ => Err(Need::Path.into()),
        }
    }

    /// Starts whatever brings what the waiting packet `key` needs.
    pub(super) fn provide(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        need: Need,
    ) -> Option<()> {
        let packet = self.pending.table.get_mut(key)?;
        let next_hop = &{ packet.heading.next_hop };
        match need {
            Need::Room | Need::Answer => {}
            Need::Neighbour => {
                let source = match self.addresses.iter().find(|cidr| cidr.covers(next_hop)) {
                    Some(own) => own.address,
                    None => packet.ip().map_or(Ip::NONE, |(bytes, ip)| ip.source(bytes)),
                };
                self.seek(cx, &source, next_hop);
            }
            Need::Group => self.join_to_send(cx, next_hop),
            Need::Path | Need::Connection => {
                let address = *self.neighbours.address_of(next_hop)?;
                match need {
                    Need::Path => drop(self.resolve_path(cx, &address.gid)),
                    _ => self.open_connection(cx, &address),
                }
            }
        }
        Some(())
    }
}
