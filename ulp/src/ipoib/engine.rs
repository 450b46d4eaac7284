//! An interface's state, and the poll that advances it.

use core::mem;
use core::net::IpAddr;

use tavor_ib::verbs::{self, Control};
use tavor_ib::{Duration, Instant};

use super::carrier::Carrier;
use super::connected::Connections;
use super::groups::Groups;
use super::neighbours::Neighbours;
use super::paths::Routes;
use super::pending::Pending;
use super::queues::Queues;
use super::receive::Reader;
use super::{Config, Counters, HardwareAddress, Mac, Mode};
use crate::sa::Outcome;
use crate::tools::{Key, Table, WakerSlot};
use crate::{Cidr, Context};

/// How soon to ask again for room that no event will announce.
const ROOM_RETRY: Duration = Duration::from_millis(10);
/// About what dealing with one deadline or piece of news takes from a poll's budget.
pub(super) const VERBS_PER_STEP: u32 = 2;

/// An interface's state. Each sibling module adds the methods of its own concern.
pub(super) struct Engine<'s, D: Control> {
    pub(super) config: Config,
    pub(super) mac: Mac,
    pub(super) addresses: heapless::Vec<Cidr, 8>,
    pub(super) queues: Queues<D>,
    pub(super) carrier: Carrier,
    pub(super) neighbours: Neighbours<'s>,
    pub(super) routes: Routes<'s, D::Address>,
    pub(super) groups: Groups<'s, D::Address>,
    pub(super) connections: Connections<'s, D::Qp>,
    pub(super) pending: Pending<'s, D::Buffer>,
    pub(super) reader: Reader<D::Buffer>,
    pub(super) counters: Counters,
    /// The IP stack's task, which waits for a frame, for room to send or for the link.
    pub(super) waker: WakerSlot,
    /// Whether the next poll has work that no deadline or completion shows.
    pub(super) due: bool,
    /// Changes whenever a search for a peer may have come further.
    pub(super) epoch: u32,
    pub(super) retry_at: Option<Instant>,
}

impl<D: Control> Engine<'_, D> {
    /// Advances everything, and says whether there was anything to do.
    #[inline(never)]
    pub(super) fn poll(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let mut worked = self.reap_sends(cx);
        worked |= self.poll_receives(cx);
        if self.timers().is_some_and(|at| at <= cx.now) {
            self.run_timers(cx);
            worked = true;
        }
        while let Some(answer) = cx.next_answer() {
            match (Key::from_bits(answer.token.0), answer.outcome) {
                (Some(key), Outcome::Path(path)) => self.path_answered(cx, key, path),
                (Some(key), Outcome::Group(group)) => self.join_answered(cx, key, group),
                (None, _) => {}
            }
            self.news();
            if !cx.spend(VERBS_PER_STEP) {
                break;
            }
        }
        self.poll_connections(cx);
        if mem::take(&mut self.due) {
            self.resume(cx);
            worked = true;
        }
        self.watch_congestion(cx);
        worked
    }

    pub(super) fn poll_at(&self) -> Option<Instant> {
        if self.due || self.reader.has_leftovers() {
            return Some(Instant::ZERO);
        }
        let waits = Instant::earliest(self.reader.deadline, self.pending.deadline);
        Instant::earliest(self.timers(), waits)
    }

    #[inline(never)]
    fn timers(&self) -> Option<Instant> {
        let deadlines = [
            self.carrier.examine_at,
            self.retry_at,
            self.neighbours.table.next_deadline(),
            self.routes.table.next_deadline(),
            self.groups.table.next_deadline(),
            self.connections.table.next_deadline(),
        ];
        deadlines.iter().flatten().min().copied()
    }

    #[inline(never)]
    fn run_timers(&mut self, cx: &mut Context<'_, '_, D>) {
        let now = cx.now;
        self.news();
        self.retry_at.take_if(|at| *at <= now);
        if self.carrier.examine_at.take_if(|at| *at <= now).is_some() {
            self.examine_port(cx);
        }
        while let Some(key) = self.routes.table.pop_expired(now) {
            self.route_expired(key);
        }
        while let Some(key) = self.neighbours.table.pop_expired(now) {
            self.neighbour_expired(cx, key);
        }
        while self.groups.table.is_due(now)
            && cx.spend(VERBS_PER_STEP)
            && let Some(key) = self.groups.table.pop_expired(now)
        {
            self.reconcile_group(cx, key);
        }
        while self.connections.table.is_due(now)
            && cx.spend(VERBS_PER_STEP)
            && let Some(key) = self.connections.table.pop_expired(now)
        {
            self.connection_expired(cx, key);
        }
    }

    /// Says that waiting packets and searches may now get further.
    pub(super) fn news(&mut self) {
        self.due = true;
        self.epoch = self.epoch.wrapping_add(1);
    }

    /// Says that something found no room, and is to try again.
    pub(super) fn retry_soon(&mut self, now: Instant) {
        self.retry_at.get_or_insert(now + ROOM_RETRY);
    }

    /// Passes on a verb's result. A failure takes the link down, to be brought up afresh.
    pub(super) fn check<T>(&mut self, result: Result<T, verbs::Error>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        self.carrier.fail(error);
        self.due = true;
        None
    }

    /// [`Engine::check`] for a verb that every poll repeats, which must not keep a poll due.
    #[inline]
    pub(super) fn check_poll<T>(&mut self, result: Result<Option<T>, verbs::Error>) -> Option<T> {
        match result {
            Ok(value) => value,
            Err(_) if self.carrier.binding.is_none() => None,
            Err(error) => self.check(Err(error)),
        }
    }

    pub(super) fn hardware_address(&self) -> HardwareAddress {
        let connected = self.config.mode == Mode::Connected;
        HardwareAddress::new(self.carrier.gid, self.queues.qpn, connected)
    }

    pub(super) fn has_address(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|cidr| cidr.address() == ip)
    }
}

/// The value that `rank` puts lowest, of those that it ranks at all.
pub(super) fn lowest<T, R: Ord>(
    table: &Table<'_, T>,
    mut rank: impl FnMut(Key, &T) -> Option<R>,
) -> Option<Key> {
    let mut best = None;
    for (key, value) in table.iter() {
        if let Some(rank) = rank(key, value)
            && best.as_ref().is_none_or(|(_, lowest)| rank < *lowest)
        {
            best = Some((key, rank));
        }
    }
    best.map(|(key, _)| key)
}
