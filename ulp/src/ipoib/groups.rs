//! Multicast groups: those that are listened to, and those that are only sent to.

use tavor_ib::verbs::{self, Control};
use tavor_ib::{Duration, Gid, Instant, Lid};

use super::Config;
use super::engine::{Engine, victim};
use super::queues::Handle;
use super::wire::discovery::{ALL_NODES, solicited_node};
use super::wire::listeners::Dialect;
use super::wire::{group_gid, short_name};
use crate::ip::Ip;
use crate::mad::Span;
use crate::sa::{self, Failure, Join, Membership, Role};
use crate::tools::{Index, Key, NEVER, Slot, Store, Table, Walk};
use crate::{Context, Token};

const ALL_HOSTS: Ip = Ip::v4([224, 0, 0, 1]);

/// How soon to try again when the device or the administrator's client had no room.
const RETRY: Span = Span::of(Duration::from_secs(1));
/// The interface's own bit among a group's listeners.
const OWN: u32 = 1 << 16;

/// Who listens to a group.
#[derive(Clone, Copy)]
pub(super) enum Listener {
    Interface,
    Stack,
}

/// The one name of all the IP groups that share a group of the fabric.
#[inline(never)]
pub(super) fn canonical(group: &Ip) -> Ip {
    let mut name = *group;
    if group.is_v6() {
        let octets = &mut name.octets;
        [octets[1], octets[2], octets[3], octets[4], octets[5]] = [2, 0, 0, 0, 0];
    }
    name
}

/// A group that packets can be sent to.
pub(super) struct Joined<A> {
    pub(super) handle: Handle<A>,
    mgid: Gid,
    mlid: Lid,
    attached: bool,
}

impl<A> Joined<A> {
    /// Attaches the queue pair, or detaches it.
    #[inline(never)]
    fn attach<D: Control>(
        &mut self,
        device: &mut D,
        qp: D::Qp,
        attached: bool,
    ) -> Result<(), verbs::Error> {
        match attached {
            true => device.attach_multicast(qp, self.mgid, self.mlid),
            false => device.detach_multicast(qp, self.mgid, self.mlid),
        }?;
        self.attached = attached;
        Ok(())
    }
}

/// A group. At its deadline the fabric and the device are brought into line with it.
pub(super) struct Group<A> {
    name: Ip,
    /// [`OWN`], and a bit for each IPv6 scope in which the stack listens.
    listeners: u32,
    membership: Option<(Membership, Role)>,
    pub(super) joined: Option<Joined<A>>,
    /// Whether the latest attempt to join failed.
    pub(super) failed: bool,
    /// Whether the manager refused to let the port join only to send.
    needs_full_member: bool,
    /// Until when it is kept for having been sent to, since it was last listened to.
    pub(super) kept_until: Instant,
}

pub(super) struct Groups<'s, A> {
    pub(super) table: Table<'s, Group<A>>,
    pub(super) dialect: Dialect,
    pub(super) idle_time: Span,
}

impl<'s, A> Groups<'s, A> {
    pub(super) fn new(slots: Store<'s, Slot<Group<A>>>, config: &Config) -> Self {
        let (table, dialect) = (Table::new(slots), Dialect::default());
        let mut groups = Self {
            table,
            dialect,
            idle_time: Span::of(config.group_idle_time),
        };
        for name in &[Ip::BROADCAST, ALL_HOSTS, ALL_NODES] {
            groups.add(name, OWN);
        }
        groups
    }

    pub(super) fn key(&self, name: &Ip) -> Option<Key> {
        (self.table).find(Index::First, &short_name(name), |it| it.name == *name)
    }

    fn add(&mut self, name: &Ip, listeners: u32) -> Option<Key> {
        let key = self.table.insert_with(|_| Group {
            name: *name,
            listeners,
            membership: None,
            joined: None,
            failed: false,
            needs_full_member: false,
            kept_until: Instant::ZERO,
        })?;
        self.table.index(Index::First, key, &short_name(name));
        self.table.schedule(key, Instant::ZERO);
        Some(key)
    }

    /// Whether groups that are listened to fill the table.
    pub(super) fn is_crowded(&self) -> bool {
        self.table.is_full() && self.table.values().all(|it| it.listeners != 0)
    }

    pub(super) fn reconsider_all(&mut self) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.table) {
            self.table.schedule(key, Instant::ZERO);
        }
    }
}

impl<D: Control> Engine<'_, D> {
    /// Records that someone listens to `group`, or no longer does. Says whether there was room.
    pub(super) fn listen(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        group: &Ip,
        listener: Listener,
        listens: bool,
    ) -> bool {
        let bit = match listener {
            Listener::Interface => OWN,
            // An IPv4 address has zeros there.
            Listener::Stack => 1 << (group.octets[1] & 0xf),
        };
        let name = &canonical(group);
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
            group.kept_until = Instant::ZERO;
            self.groups.table.schedule(key, Instant::ZERO);
            self.due = true;
        }
        true
    }

    /// Listens to the group in which the IP stack's `address` is asked for.
    pub(super) fn listen_for_solicitations(&mut self, cx: &mut Context<'_, '_, D>, address: &Ip) {
        self.listen(cx, &solicited_node(address), Listener::Stack, true);
    }

    /// Starts to join a group that a packet waits for.
    pub(super) fn join_to_send(&mut self, cx: &mut Context<'_, '_, D>, name: &Ip) {
        match self.make_room_for_group(cx, false) {
            Some(()) => drop(self.groups.add(name, 0)),
            None => self.retry_soon(cx),
        }
    }

    fn is_idle(&self, group: &Group<D::Address>) -> bool {
        let busy = |joined: &Joined<_>| self.queues.is_using(&joined.handle);
        !group.joined.as_ref().is_some_and(busy) && !self.pending.holds(&group.name)
    }

    /// A listener may evict any group but the interface's own; a sender only an idle sender's.
    fn make_room_for_group(&mut self, cx: &mut Context<'_, '_, D>, to_listen: bool) -> Option<()> {
        if self.groups.table.is_full() {
            let mut evicted = self.counters.evicted;
            let victim = victim(&self.groups.table, &mut evicted, |_, it| {
                let cost = 2 * u8::from(it.listeners != 0) + u8::from(!self.is_idle(it));
                let allowed = cost == 0 || to_listen && it.listeners & OWN == 0;
                allowed.then_some((cost, it.kept_until))
            })?;
            self.remove_group(cx, victim);
            self.counters.evicted = evicted;
        }
        Some(())
    }

    fn remove_group(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        self.leave(cx, key);
        self.groups.table.discard(key);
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
        if let Some(mut joined) = (self.groups.table.get_mut(key)).and_then(|it| it.joined.take()) {
            if joined.attached {
                let detached = joined.attach(cx.device, self.queues.qp, false);
                self.check(detached);
            }
            self.retire(cx, joined.handle);
        }
    }

    pub(super) fn leave_broadcast(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(key) = self.groups.key(&Ip::BROADCAST) {
            self.leave(cx, key);
        }
    }

    /// Leaves every group but the broadcast group, and withdraws from that.
    pub(super) fn withdraw_from_groups(&mut self, cx: &mut Context<'_, '_, D>) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.groups.table) {
            match self.groups.table.get(key) {
                Some(group) if group.name == Ip::BROADCAST => self.withdraw(cx, key),
                Some(group) if group.listeners == 0 => self.remove_group(cx, key),
                _ => self.leave(cx, key),
            }
        }
    }

    /// Joins, attaches, detaches or sweeps a group, as its listeners and its use now call for.
    pub(super) fn reconcile_group(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(group) = self.groups.table.get(key) else {
            return;
        };
        let mut deadline = match group.listeners {
            1.. => NEVER,
            0 if group.kept_until > cx.now => group.kept_until,
            0 if self.is_idle(group) => return self.remove_group(cx, key),
            0 => cx.now + self.groups.idle_time,
        };
        if self
            .ask_to_join(cx, key)
            .and(self.attach(cx, key))
            .is_none()
        {
            deadline = cx.now + RETRY;
        }
        self.groups.table.schedule(key, deadline);
    }

    #[inline(never)]
    fn ask_to_join(&mut self, cx: &mut Context<'_, '_, D>, key: Key) -> Option<()> {
        let group = self.groups.table.get_mut(key)?;
        let role = match group.listeners != 0 || group.needs_full_member {
            true => Role::Full,
            false => Role::SendOnlyFull,
        };
        let (may_join, parameters) = match group.name == Ip::BROADCAST {
            true => (self.carrier.is_bound, None),
            false => (self.carrier.parameters.is_some(), self.carrier.parameters),
        };
        let suffices = |(_, held)| held == role || held == Role::Full;
        if !may_join || group.membership.is_some_and(suffices) {
            return Some(());
        }
        let join = Join {
            port: self.config.port,
            mgid: group_gid(&group.name, self.carrier.binding.pkey),
            pkey: self.carrier.binding.pkey.to_full(),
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
        let result = joined.attach(cx.device, self.queues.qp, listens);
        if group.name == Ip::BROADCAST && self.check(result) {
            self.broadcast_attached(cx);
        }
        result.ok()
    }

    #[inline(never)]
    pub(super) fn join_answered(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        answer: &Result<sa::Group, Failure>,
    ) {
        if self.groups.key(&Ip::BROADCAST) == Some(key) && !self.broadcast_answered(cx, answer) {
            return;
        }
        let Some(group) = self.groups.table.get_mut(key) else {
            return;
        };
        let sends_only = matches!(group.membership, Some((_, Role::SendOnlyFull)));
        let mlid = group.joined.as_ref().map(|joined| joined.mlid);
        match answer {
            Ok(answer) if mlid != Some(answer.mlid) => self.adopt(cx, key, answer),
            Ok(_) => {}
            Err(Failure::Refused(_)) if sends_only => group.needs_full_member = true,
            &Err(failure) => {
                log!(debug, "ipoib: cannot join {}: {}", group.name, failure);
                group.failed = true;
                // Switches go on forwarding while their manager is away.
                if !matches!(failure, Failure::TimedOut) {
                    self.withdraw(cx, key);
                }
            }
        }
        self.reconcile_group(cx, key);
    }

    fn adopt(&mut self, cx: &mut Context<'_, '_, D>, key: Key, answer: &sa::Group) {
        self.withdraw(cx, key);
        match (
            Handle::create(cx.device, &answer.address_vector()),
            self.groups.table.get_mut(key),
        ) {
            (Ok(handle), Some(group)) => {
                group.joined = Some(Joined {
                    handle,
                    mgid: answer.mgid,
                    mlid: answer.mlid,
                    attached: false,
                })
            }
            (created, _) => drop(self.check(created.map(drop))),
        }
    }
}
