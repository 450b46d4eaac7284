//! The table from IP address to hardware address.

use tavor_ib::verbs::Control;
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::engine::{Engine, victim};
use super::wire::short_name;
use super::{HardwareAddress, Loss, Mac};
use crate::ip::Ip;
use crate::mad::Span;
use crate::tools::{Index, Key, NEVER, Slot, Store, Table};
use crate::{Context, Resolution};

const SOLICITATIONS: u8 = 3;
/// The wait for each answer, and how long the end of a search stays readable.
const INTERVAL: Span = Span::of(Duration::from_secs(1));

#[repr(u8)]
pub(super) enum State {
    Unknown,
    Soliciting {
        /// The address on whose behalf it is sought.
        source: Ip,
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
    ip: Ip,
    pub(super) mac: Mac,
    pub(super) state: State,
    pub(super) used: Instant,
    /// Whether a socket waits for its path.
    awaited: bool,
    /// Whether it is an IPv6 router, which no packet would name again once it was evicted.
    is_router: bool,
}

pub(super) struct Neighbours<'s> {
    pub(super) table: Table<'s, Neighbour>,
}

impl<'s> Neighbours<'s> {
    pub(super) fn new(slots: Store<'s, Slot<Neighbour>>) -> Self {
        let table = Table::new(slots);
        Self { table }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn key(&self, ip: &Ip) -> Option<Key> {
        (self.table).find(Index::First, &short_name(ip), |it| it.ip == *ip)
    }

    fn key_of_mac(&self, mac: Mac) -> Option<Key> {
        (self.table).find(Index::First, &mac.short_name(), |it| it.mac == mac)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn get(&mut self, ip: &Ip) -> Option<&mut Neighbour> {
        self.table.get_mut(self.key(ip)?)
    }

    pub(super) fn address_of(&mut self, ip: &Ip) -> Option<&HardwareAddress> {
        match &self.get(ip)?.state {
            State::Known { address, .. } => Some(address),
            _ => None,
        }
    }

    /// The address under which the IP stack knows `ip`.
    pub(super) fn mac_of(&mut self, ip: &Ip) -> Mac {
        self.get(ip)
            .map_or_else(|| Mac::of_neighbour(ip, 0), |it| it.mac)
    }

    /// Turns a packet's destination, or the broadcast address if it has none, into the next hop of
    /// its frame for `mac`.
    ///
    /// The IP stack's cache outlives an entry here, so this must do without one where it can.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn next_hop(&mut self, mac: Mac, hop: &mut Ip) -> Result<(), Loss> {
        if mac.is_multicast() {
            *hop = Ip::BROADCAST;
            return Ok(());
        } else if let Some(ip) = mac.ipv4() {
            *hop = Ip::v4(ip);
        } else if short_name(hop) != mac.short_name()
            && let Some(router) = self.key_of_mac(mac).and_then(|key| self.table.get_mut(key))
        {
            (router.is_router, *hop) = (true, router.ip);
        }
        hop.is_unicast().ok_or(Loss::Unreachable)
    }

    pub(super) fn abandon_searches(&mut self) {
        for neighbour in self.table.values_mut() {
            if !matches!(neighbour.state, State::Known { .. }) {
                neighbour.state = State::Unknown;
            }
        }
    }

    /// Forgets the neighbours on a port that no path leads to.
    pub(super) fn forget_port(&mut self, gid: &Gid) {
        for neighbour in self.table.values_mut() {
            if matches!(&neighbour.state, State::Known { address, .. } if address.gid == *gid) {
                neighbour.state = State::Unknown;
            }
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// The entry for `ip`, made if need be in place of the one that has been idle longest.
    fn neighbour(&mut self, ip: &Ip) -> Option<Key> {
        if let Some(key) = self.neighbours.key(ip) {
            return Some(key);
        }
        let (neighbours, pending) = (&mut self.neighbours, &self.pending);
        if neighbours.table.is_full() {
            let victim = victim(&neighbours.table, &mut self.counters.evicted, |key, it| {
                let idle = neighbours.table.due_at(key) == NEVER && !pending.holds(&it.ip);
                idle.then_some((it.is_router.into(), it.used))
            })?;
            neighbours.table.discard(victim);
        }
        let (mut mac, mut serial) = (Mac::of_neighbour(ip, 0), 0u8);
        while neighbours.key_of_mac(mac).is_some() {
            serial = serial.checked_add(1)?;
            mac = Mac::of_neighbour(ip, serial);
        }
        let key = neighbours.table.insert_with(|_| Neighbour {
            ip: *ip,
            mac,
            state: State::Unknown,
            used: Instant::ZERO,
            awaited: false,
            is_router: false,
        })?;
        neighbours.table.index(Index::First, key, &short_name(ip));
        Some(key)
    }

    /// Records that `ip` is at `address`. Unless `may_add`, that only updates an entry.
    ///
    /// A new entry counts as never used, so that a crowd of strangers evicts only itself.
    pub(super) fn learn(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        ip: &Ip,
        address: &HardwareAddress,
        lid: Option<Lid>,
        may_add: bool,
    ) -> Option<()> {
        if !ip.is_unicast() || !address.is_unicast() || self.has_address(ip) {
            return None;
        }
        let key = match may_add {
            true => self.neighbour(ip)?,
            false => self.neighbours.key(ip)?,
        };
        let neighbour = self.neighbours.table.get_mut(key)?;
        let (known, last_lid) = match &neighbour.state {
            State::Known { address, lid } => (Some(address), *lid),
            _ => (None, None),
        };
        let (old, lid) = (known.unwrap_or(address), lid.or(last_lid));
        // A port with several LIDs need not speak from the one that its path leads to.
        let moved = old != address
            || match last_lid {
                Some(_) => lid != last_lid,
                None => self.routes.contradicts(&address.gid, lid),
            };
        let (is_news, connection) = (moved || known.is_none(), self.connections.opened_to(old));
        neighbour.state = State::Known {
            address: *address,
            lid,
        };
        if !neighbour.awaited {
            self.neighbours.table.schedule(key, NEVER);
        }
        if moved {
            self.routes.doubt(&address.gid);
            if let Some(connection) = connection {
                self.close_connection(cx, connection);
            }
        }
        if is_news {
            self.news();
        }
        Some(())
    }

    /// Starts the search for a neighbour, unless it is known or sought already.
    pub(super) fn seek(&mut self, cx: &Context<'_, '_, D>, source: &Ip, ip: &Ip) -> Option<Key> {
        let Some(key) = self.neighbour(ip) else {
            self.retry_soon(cx);
            return None;
        };
        let neighbour = self.neighbours.table.get_mut(key)?;
        neighbour.used = cx.now;
        if matches!(neighbour.state, State::Unknown) {
            let (source, left) = (*source, SOLICITATIONS);
            neighbour.state = State::Soliciting { source, left };
            self.neighbours.table.schedule(key, Instant::ZERO);
        }
        Some(key)
    }

    pub(super) fn neighbour_expired(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(neighbour) = self.neighbours.table.get_mut(key) else {
            return;
        };
        match &mut neighbour.state {
            State::Soliciting { left: 0, .. } => neighbour.state = State::Unreachable,
            State::Soliciting { source, left } => {
                *left -= 1;
                let (source, ip) = (*source, neighbour.ip);
                self.solicit(cx, source, &ip);
            }
            state => {
                neighbour.awaited = false;
                if matches!(state, State::Unreachable) {
                    neighbour.state = State::Unknown;
                }
                return;
            }
        }
        (self.neighbours.table).schedule(key, cx.now + INTERVAL);
    }

    pub(super) fn resolve_neighbour(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        source: &Ip,
        ip: &Ip,
    ) -> Resolution {
        let key = self.seek(cx, source, ip);
        let Some((key, it)) = key.and_then(|key| Some((key, self.neighbours.table.get_mut(key)?)))
        else {
            return Resolution::Pending;
        };
        it.awaited = !matches!(it.state, State::Unreachable);
        let gid = match &it.state {
            State::Known { address, .. } => address.gid,
            State::Unreachable => return Resolution::Unreachable,
            State::Unknown | State::Soliciting { .. } => return Resolution::Pending,
        };
        let resolution = self.resolve_path(cx, &gid);
        let awaited = matches!(resolution, Resolution::Pending);
        (self.neighbours.table).schedule(key, if awaited { cx.now + INTERVAL } else { NEVER });
        if let Some(neighbour) = self.neighbours.table.get_mut(key) {
            neighbour.awaited = awaited;
        }
        resolution
    }
}
