//! Multicast groups: those that are listened to, and those that are only sent to.

use core::net::{IpAddr, Ipv4Addr};

use tavor_ib::verbs::Control;
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::engine::{Engine, lowest};
use super::queues::Handle;
use super::wire::discovery::ALL_NODES;
use super::wire::listeners::Dialect;
use super::wire::{group_gid, short_name};
use crate::sa::{self, Failure, Join, Membership, Role};
use crate::tools::{Index, Key, Slot, Store, Table};
use crate::{Context, Token};

pub(super) const BROADCAST: IpAddr = IpAddr::V4(Ipv4Addr::BROADCAST);
const ALL_HOSTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1));

/// How soon to try again when the device or the administrator's client had no room.
const RETRY: Duration = Duration::from_secs(1);
/// The interface's own bit among a group's listeners.
const OWN: u32 = 1 << 16;

/// Who listens to a group.
#[derive(Clone, Copy)]
pub(super) enum Listener {
    Interface,
    Stack,
}

/// The one name of all the IP groups that share a group of the fabric.
#[inline]
pub(super) fn canonical(group: IpAddr) -> IpAddr {
    let IpAddr::V6(group) = group else {
        return group;
    };
    let mut name = group.octets();
    [name[1], name[2], name[3], name[4], name[5]] = [2, 0, 0, 0, 0];
    name.into()
}

/// A group that packets can be sent to.
pub(super) struct Joined<A> {
    pub(super) handle: Handle<A>,
    mgid: Gid,
    mlid: Lid,
    attached: bool,
}

/// A group. At its deadline the fabric and the device are brought into line with it.
pub(super) struct Group<A> {
    name: IpAddr,
    /// [`OWN`], and a bit for each IPv6 scope in which the stack listens.
    listeners: u32,
    membership: Option<(Membership, Role)>,
    pub(super) joined: Option<Joined<A>>,
    /// Whether the latest attempt to join failed.
    pub(super) failed: bool,
    /// Whether the manager refused to let the port join only to send.
    needs_full_member: bool,
    /// When it was last sent to, since it was last listened to.
    pub(super) used: Option<Instant>,
}

pub(super) struct Groups<'s, A> {
    pub(super) table: Table<'s, Group<A>>,
    pub(super) dialect: Dialect,
}

impl<'s, A> Groups<'s, A> {
    pub(super) fn new(slots: Store<'s, Slot<Group<A>>>) -> Self {
        let (table, dialect) = (Table::new(slots), Dialect::default());
        let mut groups = Self { table, dialect };
        for name in [BROADCAST, ALL_HOSTS, ALL_NODES.into()] {
            groups.add(name, OWN);
        }
        groups
    }

    pub(super) fn key(&self, name: IpAddr) -> Option<Key> {
        (self.table).find(Index::First, &short_name(name), |it| it.name == name)
    }

    fn add(&mut self, name: IpAddr, listeners: u32) -> Option<Key> {
        let group = Group {
            name,
            listeners,
            membership: None,
            joined: None,
            failed: false,
            needs_full_member: false,
            used: None,
        };
        let key = self.table.insert(group).ok()?;
        self.table.index(Index::First, key, &short_name(name));
        self.table.set_deadline(key, Some(Instant::ZERO));
        Some(key)
    }

    /// Whether groups that are listened to fill the table.
    pub(super) fn is_crowded(&self) -> bool {
        self.table.is_full() && self.table.iter().all(|(_, it)| it.listeners != 0)
    }

    pub(super) fn reconsider_all(&mut self) {
        for position in 0..self.table.capacity() {
            if let Some(key) = self.table.key_at(position) {
                self.table.set_deadline(key, Some(Instant::ZERO));
            }
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// Records that someone listens to `group`, or no longer does. Says whether there was room.
    pub(super) fn listen(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        group: IpAddr,
        listener: Listener,
        listens: bool,
    ) -> bool {
        let bit = match (listener, group) {
            (Listener::Interface, _) => OWN,
            (Listener::Stack, IpAddr::V4(_)) => 1,
            (Listener::Stack, IpAddr::V6(ip)) => 1 << (ip.octets()[1] & 0xf),
        };
        let name = canonical(group);
        let key = self.groups.key(name).or_else(|| {
            listens.then(|| self.make_room_for_group(cx, true))??;
            self.groups.add(name, 0)
        });
        let Some((key, group)) = key.and_then(|key| Some((key, self.groups.table.get_mut(key)?)))
        else {
            return false;
        };
        if (group.listeners & bit != 0) != listens {
            group.listeners ^= bit;
            group.used = None;
            self.groups.table.set_deadline(key, Some(Instant::ZERO));
            self.due = true;
        }
        true
    }

    /// Starts to join a group that a packet waits for.
    pub(super) fn join_to_send(&mut self, cx: &mut Context<'_, '_, D>, name: IpAddr) {
        match self.make_room_for_group(cx, false) {
            Some(()) => drop(self.groups.add(name, 0)),
            None => self.retry_soon(cx.now),
        }
    }

    fn is_idle(&self, group: &Group<D::Address>) -> bool {
        let finished = self.queues.settled();
        let busy = |joined: &Joined<_>| joined.handle.is_busy(finished);
        !group.joined.as_ref().is_some_and(busy) && !self.pending.holds(group.name)
    }

    /// A listener may evict any group but the interface's own; a sender only an idle sender's.
    fn make_room_for_group(&mut self, cx: &mut Context<'_, '_, D>, to_listen: bool) -> Option<()> {
        if self.groups.table.is_full() {
            let victim = lowest(&self.groups.table, |_, it| {
                let cost = 2 * u8::from(it.listeners != 0) + u8::from(!self.is_idle(it));
                let allowed = cost == 0 || to_listen && it.listeners & OWN == 0;
                allowed.then_some((cost, it.used))
            })?;
            self.remove_group(cx, victim);
            self.counters.evicted = self.counters.evicted.wrapping_add(1);
        }
        Some(())
    }

    fn remove_group(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        self.leave(cx, key);
        self.groups.table.remove(key);
    }

    fn leave(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        self.withdraw(cx, key);
        if let Some(group) = self.groups.table.get_mut(key)
            && let Some((membership, _)) = group.membership.take()
        {
            group.failed = false;
            cx.leave(membership);
        }
    }

    /// Undoes on the device what a join's answer led to.
    fn withdraw(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        if let Some(joined) = (self.groups.table.get_mut(key)).and_then(|it| it.joined.take()) {
            if joined.attached {
                let detached =
                    (cx.device).detach_multicast(self.queues.qp, joined.mgid, joined.mlid);
                self.check(detached);
            }
            self.retire(cx, joined.handle);
        }
    }

    pub(super) fn leave_broadcast(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(key) = self.groups.key(BROADCAST) {
            self.leave(cx, key);
        }
    }

    /// Leaves every group but the broadcast group, and withdraws from that.
    pub(super) fn withdraw_from_groups(&mut self, cx: &mut Context<'_, '_, D>) {
        for position in 0..self.groups.table.capacity() {
            let key = self.groups.table.key_at(position);
            match key.and_then(|key| Some((key, self.groups.table.get(key)?))) {
                Some((key, group)) if group.name == BROADCAST => self.withdraw(cx, key),
                Some((key, group)) if group.listeners == 0 => self.remove_group(cx, key),
                Some((key, _)) => self.leave(cx, key),
                None => {}
            }
        }
    }

    /// Joins, attaches, detaches or sweeps a group, as its listeners and its use now call for.
    pub(super) fn reconcile_group(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(group) = self.groups.table.get(key) else {
            return;
        };
        let mut deadline = None;
        if group.listeners == 0 {
            let idle_time = self.config.group_idle_time;
            let expiry = (group.used.map(|at| at + idle_time)).filter(|&at| at > cx.now);
            if expiry.is_none() && self.is_idle(group) {
                return self.remove_group(cx, key);
            }
            deadline = expiry.or(Some(cx.now + idle_time));
        }
        if self
            .ask_to_join(cx, key)
            .and(self.attach(cx, key))
            .is_none()
        {
            deadline = Some(cx.now + RETRY);
        }
        self.groups.table.set_deadline(key, deadline);
    }

    fn ask_to_join(&mut self, cx: &mut Context<'_, '_, D>, key: Key) -> Option<()> {
        let group = self.groups.table.get_mut(key)?;
        let role = match group.listeners != 0 || group.needs_full_member {
            true => Role::Full,
            false => Role::SendOnlyFull,
        };
        let (may_join, parameters) = match group.name {
            BROADCAST => (self.carrier.binding.is_some(), None),
            _ => (self.carrier.parameters.is_some(), self.carrier.parameters),
        };
        let suffices = |(_, held)| held == role || held == Role::Full;
        if !may_join || group.membership.is_some_and(suffices) {
            return Some(());
        }
        let join = Join {
            port: self.config.port,
            mgid: group_gid(group.name, self.carrier.pkey),
            pkey: self.carrier.pkey.to_full(),
            role,
            parameters,
        };
        let joined = cx.join(&join, self.config.patience(), Token(key.to_bits()));
        group.failed = joined.is_err();
        if let Some((old, _)) = group.membership.replace((joined.ok()?, role)) {
            cx.leave(old);
        }
        Some(())
    }

    /// Attaches the queue pair to a joined group if anybody listens, and else detaches it.
    fn attach(&mut self, cx: &mut Context<'_, '_, D>, key: Key) -> Option<()> {
        let group = self.groups.table.get_mut(key)?;
        let listens = group.listeners != 0;
        let Some(joined) = group.joined.as_mut().filter(|it| it.attached != listens) else {
            return Some(());
        };
        let (qp, mgid, mlid) = (self.queues.qp, joined.mgid, joined.mlid);
        let result = match listens {
            true => cx.device.attach_multicast(qp, mgid, mlid),
            false => cx.device.detach_multicast(qp, mgid, mlid),
        };
        joined.attached ^= result.is_ok();
        if group.name == BROADCAST {
            self.check(result)?;
            self.broadcast_attached(cx);
        }
        result.ok()
    }

    #[inline(never)]
    pub(super) fn join_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        answer: Result<sa::Group, Failure>,
    ) {
        if self.groups.key(BROADCAST) == Some(key)
            && !self.broadcast_answered(cx, answer.map(|group| group.parameters))
        {
            return;
        }
        let Some(group) = self.groups.table.get_mut(key) else {
            return;
        };
        let sends_only = matches!(group.membership, Some((_, Role::SendOnlyFull)));
        let mlid = group.joined.as_ref().map(|joined| joined.mlid);
        match answer {
            Ok(answer) if mlid != Some(answer.mlid) => self.adopt(cx, key, &answer),
            Ok(_) => {}
            Err(Failure::Refused(_)) if sends_only => group.needs_full_member = true,
            Err(failure) => {
                log!(debug, "ipoib: cannot join {}: {}", group.name, failure);
                group.failed = true;
                // Switches go on forwarding while their manager is away.
                if failure != Failure::TimedOut {
                    self.withdraw(cx, key);
                }
            }
        }
        self.reconcile_group(cx, key);
    }

    fn adopt(&mut self, cx: &mut Context<'_, '_, D>, key: Key, answer: &sa::Group) {
        self.withdraw(cx, key);
        let address = cx.device.create_address(&answer.address_vector());
        if let (Some(address), Some(group)) = (self.check(address), self.groups.table.get_mut(key))
        {
            group.joined = Some(Joined {
                handle: Handle::new(address),
                mgid: answer.mgid,
                mlid: answer.mlid,
                attached: false,
            });
        }
    }
}
