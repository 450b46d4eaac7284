//! The table from IP address to hardware address.

use core::net::{IpAddr, Ipv4Addr};

use tavor_ib::verbs::Control;
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::engine::{Engine, lowest};
use super::wire::short_name;
use super::{HardwareAddress, Mac};
use crate::tools::{Index, Key, Slot, Store, Table};
use crate::{Context, Resolution};

/// The source of a search that no address is known for.
pub(super) const NOBODY: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

const SOLICITATIONS: u8 = 3;
/// The wait for each answer, and how long the end of a search stays readable.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum State {
    Unknown,
    Soliciting {
        /// The address on whose behalf it is sought.
        source: IpAddr,
        left: u8,
    },
    Known {
        address: HardwareAddress,
        /// Where its latest datagram came from.
        lid: Option<Lid>,
    },
    Unreachable,
}

/// An IP address on the link. While it has a deadline it is not evicted.
pub(super) struct Neighbour {
    ip: IpAddr,
    pub(super) mac: Mac,
    pub(super) state: State,
    pub(super) used: Instant,
    /// Whether a socket waits for its path.
    awaited: bool,
    /// Whether it is an IPv6 router, which no packet would name again once it was evicted.
    is_router: bool,
}

/// Whether one host could have this address.
pub(super) fn is_unicast(ip: IpAddr) -> bool {
    !ip.is_unspecified() && !ip.is_multicast() && ip != Ipv4Addr::BROADCAST
}

pub(super) struct Neighbours<'s> {
    pub(super) table: Table<'s, Neighbour>,
}

impl<'s> Neighbours<'s> {
    pub(super) fn new(slots: Store<'s, Slot<Neighbour>>) -> Self {
        let table = Table::new(slots);
        Self { table }
    }

    #[inline]
    fn key(&self, ip: IpAddr) -> Option<Key> {
        (self.table).find(Index::First, &short_name(ip), |it| it.ip == ip)
    }

    fn key_of_mac(&self, mac: Mac) -> Option<Key> {
        (self.table).find(Index::First, &mac.short_name(), |it| it.mac == mac)
    }

    #[inline]
    pub(super) fn get(&mut self, ip: IpAddr) -> Option<&mut Neighbour> {
        self.table.get_mut(self.key(ip)?)
    }

    pub(super) fn address_of(&mut self, ip: IpAddr) -> Option<HardwareAddress> {
        match self.get(ip)?.state {
            State::Known { address, .. } => Some(address),
            _ => None,
        }
    }

    /// The address under which the IP stack knows `ip`.
    pub(super) fn mac_of(&mut self, ip: IpAddr) -> Mac {
        self.get(ip).map_or(Mac::of_neighbour(ip, 0), |it| it.mac)
    }

    /// The neighbour that a frame for `mac`, with a packet for `destination`, goes to.
    ///
    /// The IP stack's cache outlives an entry here, so this must do without one where it can.
    #[inline]
    pub(super) fn next_hop(&mut self, mac: Mac, destination: Option<IpAddr>) -> Option<IpAddr> {
        if let Some(ip) = mac.ipv4() {
            return Some(ip.into());
        }
        let direct = destination.is_some_and(|ip| short_name(ip) == mac.short_name());
        if !direct && let Some(key) = self.key_of_mac(mac) {
            let router = self.table.get_mut(key)?;
            router.is_router = true;
            return Some(router.ip);
        }
        destination
    }

    /// Makes the next packet for `ip` seek it again, and says which port it was on.
    pub(super) fn forget(&mut self, ip: IpAddr) -> Option<Gid> {
        let gid = self.address_of(ip)?.gid();
        self.get(ip)?.state = State::Unknown;
        Some(gid)
    }

    pub(super) fn abandon_searches(&mut self) {
        self.forget_all(&|state| !matches!(state, State::Known { .. }));
    }

    /// Forgets the neighbours on a port that no path leads to.
    pub(super) fn forget_port(&mut self, gid: Gid) {
        self.forget_all(&|it| matches!(it, State::Known { address, .. } if address.gid() == gid));
    }

    fn forget_all(&mut self, which: &dyn Fn(&State) -> bool) {
        for position in 0..self.table.capacity() {
            let key = self.table.key_at(position);
            if let Some(neighbour) = key.and_then(|key| self.table.get_mut(key))
                && which(&neighbour.state)
            {
                neighbour.state = State::Unknown;
            }
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// The entry for `ip`, made if need be in place of the one that has been idle longest.
    fn neighbour(&mut self, ip: IpAddr) -> Option<Key> {
        if let Some(key) = self.neighbours.key(ip) {
            return Some(key);
        }
        let (neighbours, pending) = (&mut self.neighbours, &self.pending);
        if neighbours.table.is_full() {
            let victim = lowest(&neighbours.table, |key, it| {
                let idle = neighbours.table.deadline(key).is_none() && !pending.holds(it.ip);
                idle.then_some((it.is_router, it.used))
            })?;
            neighbours.table.remove(victim);
            self.counters.evicted = self.counters.evicted.wrapping_add(1);
        }
        let mut macs = (0..=u8::MAX).map(|serial| Mac::of_neighbour(ip, serial));
        let neighbour = Neighbour {
            ip,
            mac: macs.find(|&mac| neighbours.key_of_mac(mac).is_none())?,
            state: State::Unknown,
            used: Instant::ZERO,
            awaited: false,
            is_router: false,
        };
        let key = neighbours.table.insert(neighbour).ok()?;
        neighbours.table.index(Index::First, key, &short_name(ip));
        Some(key)
    }

    /// Records that `ip` is at `address`. Unless `may_add`, that only updates an entry.
    ///
    /// A new entry counts as never used, so that a crowd of strangers evicts only itself.
    pub(super) fn learn(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        (ip, address, lid): (IpAddr, HardwareAddress, Option<Lid>),
        may_add: bool,
    ) -> Option<()> {
        if !is_unicast(ip) || !address.is_unicast() || self.has_address(ip) {
            return None;
        }
        let key = match may_add {
            true => self.neighbour(ip)?,
            false => self.neighbours.key(ip)?,
        };
        let neighbour = self.neighbours.table.get_mut(key)?;
        let before = neighbour.state;
        let (old, last_lid) = match before {
            State::Known { address, lid } => (address, lid),
            _ => (address, None),
        };
        let lid = lid.or(last_lid);
        neighbour.state = State::Known { address, lid };
        if !neighbour.awaited {
            self.neighbours.table.set_deadline(key, None);
        }
        // A port with several LIDs need not speak from the one that its path leads to.
        let moved = match last_lid {
            Some(_) => lid != last_lid,
            None => self.routes.contradicts(address.gid(), lid),
        };
        if moved || old != address {
            self.routes.doubt(address.gid());
            if let Some(connection) = self.connections.opened_to(&old) {
                self.close_connection(cx, connection);
            }
        }
        if moved || old != address || !matches!(before, State::Known { .. }) {
            self.news();
        }
        Some(())
    }

    /// Starts the search for a neighbour, unless it is known or sought already.
    pub(super) fn seek(&mut self, now: Instant, source: IpAddr, ip: IpAddr) -> Option<Key> {
        let Some(key) = self.neighbour(ip) else {
            self.retry_soon(now);
            return None;
        };
        let neighbour = self.neighbours.table.get_mut(key)?;
        neighbour.used = now;
        if matches!(neighbour.state, State::Unknown) {
            let left = SOLICITATIONS;
            neighbour.state = State::Soliciting { source, left };
            self.neighbours.table.set_deadline(key, Some(Instant::ZERO));
        }
        Some(key)
    }

    pub(super) fn neighbour_expired(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(neighbour) = self.neighbours.table.get_mut(key) else {
            return;
        };
        match neighbour.state {
            State::Soliciting { left: 0, .. } => neighbour.state = State::Unreachable,
            State::Soliciting { source, left } => {
                let (ip, left) = (neighbour.ip, left - 1);
                neighbour.state = State::Soliciting { source, left };
                self.solicit(cx, source, ip);
            }
            state => {
                neighbour.awaited = false;
                if matches!(state, State::Unreachable) {
                    neighbour.state = State::Unknown;
                }
                return;
            }
        }
        (self.neighbours.table).set_deadline(key, Some(cx.now + INTERVAL));
    }

    pub(super) fn resolve_neighbour(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        source: IpAddr,
        ip: IpAddr,
    ) -> Resolution {
        let key = self.seek(cx.now, source, ip);
        let Some((key, it)) = key.and_then(|key| Some((key, self.neighbours.table.get(key)?)))
        else {
            return Resolution::Pending;
        };
        let resolution = match it.state {
            State::Known { address, .. } => {
                let resolution = self.resolve_path(cx, address.gid());
                let until = (resolution == Resolution::Pending).then(|| cx.now + INTERVAL);
                self.neighbours.table.set_deadline(key, until);
                resolution
            }
            State::Unreachable => Resolution::Unreachable,
            State::Unknown | State::Soliciting { .. } => Resolution::Pending,
        };
        if let Some(neighbour) = self.neighbours.table.get_mut(key) {
            neighbour.awaited = resolution == Resolution::Pending;
        }
        resolution
    }
}
