//! An interface's state, and the poll that advances it.

use core::mem;

use tavor_ib::verbs::{self, Completion, Control};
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
use crate::ip::Ip;
use crate::mad::Span;
use crate::sa::Outcome;
use crate::tools::{Key, NEVER, Table, WakerSlot, Walk};
use crate::{Cidr, Context};

/// How soon to ask again for room that no event will announce.
const ROOM_RETRY: Span = Span::of(Duration::from_millis(10));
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
    pub(super) retry_at: Instant,
}

impl<D: Control> Engine<'_, D> {
    /// Advances everything, and says whether there was anything to do.
    #[inline(never)]
    pub(super) fn poll(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let mut worked = self.reap_sends(cx);
        worked |= self.poll_receives(cx);
        if self.timers() <= cx.now {
            self.run_timers(cx);
            worked = true;
        }
        while let Some(answer) = &cx.next_answer() {
            match (Key::from_bits(answer.token.0), &answer.outcome) {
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

    pub(super) fn poll_at(&self) -> Instant {
        if self.due || self.reader.has_leftovers() {
            return Instant::ZERO;
        }
        self.timers()
            .min(self.reader.deadline)
            .min(self.pending.deadline)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn timers(&self) -> Instant {
        (self.carrier.examine_at.min(self.retry_at))
            .min(self.neighbours.table.poll_at())
            .min(self.routes.table.poll_at())
            .min(self.groups.table.poll_at())
            .min(self.connections.table.poll_at())
    }

    #[inline(never)]
    fn run_timers(&mut self, cx: &mut Context<'_, '_, D>) {
        let now = cx.now;
        self.news();
        if self.retry_at <= now {
            self.retry_at = NEVER;
        }
        if self.carrier.examine_at <= now {
            self.carrier.examine_at = NEVER;
            self.examine_port(cx);
        }
        while let Some(key) = self.routes.table.pop_expired(now) {
            self.route_expired(key);
        }
        while let Some(key) = self.neighbours.table.pop_expired(now) {
            self.neighbour_expired(cx, key);
        }
        while self.groups.table.poll_at() <= now
            && cx.spend(VERBS_PER_STEP)
            && let Some(key) = self.groups.table.pop_expired(now)
        {
            self.reconcile_group(cx, key);
        }
        while self.connections.table.poll_at() <= now
            && cx.spend(VERBS_PER_STEP)
            && let Some(key) = self.connections.table.pop_expired(now)
        {
            self.connection_expired(cx, key);
        }
    }

    /// Says that waiting packets and searches may now get further.
    #[inline(never)]
    pub(super) fn news(&mut self) {
        self.due = true;
        self.epoch = self.epoch.wrapping_add(1);
    }

    /// Says that something found no room, and is to try again.
    #[inline(never)]
    pub(super) fn retry_soon(&mut self, cx: &Context<'_, '_, D>) {
        self.retry_at = self.retry_at.min(cx.now + ROOM_RETRY);
    }

    /// Says whether a verb succeeded. A failure takes the link down, to be brought up afresh.
    #[inline(never)]
    pub(super) fn check(&mut self, result: Result<(), verbs::Error>) -> bool {
        if let Err(error) = result {
            self.carrier.fail(error);
            self.due = true;
        }
        result.is_ok()
    }

    /// [`Engine::check`] for a verb that every poll repeats, which must not keep a poll due.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn check_refill(&mut self, result: Result<(), verbs::Error>) -> bool {
        result.is_ok() || self.carrier.is_bound && self.check(result)
    }

    /// The completion that was polled, where it lies.
    #[inline]
    pub(super) fn check_poll<'c>(
        &mut self,
        polled: &'c mut Result<Option<Completion<D::Buffer>>, verbs::Error>,
    ) -> Option<&'c mut Completion<D::Buffer>> {
        let completion = polled
            .as_mut()
            .map_err(|error| self.check_refill(Err(*error)));
        completion.ok()?.as_mut()
    }

    #[inline(never)]
    pub(super) fn hardware_address(&self) -> HardwareAddress {
        let connected = self.config.mode == Mode::Connected;
        HardwareAddress::new(self.carrier.binding.gid, self.queues.qpn, connected)
    }

    pub(super) fn has_address(&self, ip: &Ip) -> bool {
        self.addresses.iter().any(|cidr| cidr.address == *ip)
    }
}

/// The value to evict: of those that `rank` gives a class, the one of the lowest class that was
/// used longest ago. The eviction is counted.
pub(super) fn victim<T>(
    table: &Table<'_, T>,
    evicted: &mut u32,
    mut rank: impl FnMut(Key, &T) -> Option<(u8, Instant)>,
) -> Option<Key> {
    let (mut walk, mut best, mut lowest) = (Walk::START, None, u64::MAX);
    while let Some(key) = walk.next(table) {
        if let Some((class, used)) = rank(key, table.get(key)?) {
            let rank = u64::from(class) << 60 | used.as_nanos() >> 4;
            if rank < lowest {
                (best, lowest) = (Some(key), rank);
            }
        }
    }
    *evicted = evicted.wrapping_add(best.is_some().into());
    best
}
