//! A stack's IPoIB interfaces, and the choice of one for a peer.

use core::net::IpAddr;

use tavor_ib::Instant;
use tavor_ib::verbs::{self, Control, Event};

use super::{SetupError, Stack};
use crate::context::Client;
use crate::ip::Ip;
use crate::ipoib::{self, Interface, Link};
use crate::tools::{Key, NEVER, Slot, Store, Table};
use crate::{Cidr, Context, Path, Resolution, Resolver};

/// Names one of a stack's interfaces until it is removed, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct InterfaceId(Key);

pub(super) struct Interfaces<'s, D: Control> {
    table: Table<'s, Interface<'s, D>>,
    /// Keeps the epoch changing when an interface takes its own share away.
    removals: u32,
}

impl<'s, D: Control> Interfaces<'s, D> {
    pub(super) fn new(slots: Store<'s, Slot<Interface<'s, D>>>) -> Self {
        Self {
            table: Table::new(slots),
            removals: 0,
        }
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_, 's, D>) -> bool {
        let mut worked = false;
        for interface in self.table.values_mut() {
            worked |= interface.poll(cx.turn_to(interface.client));
        }
        worked
    }

    #[inline(never)]
    pub(super) fn handle_event(&mut self, cx: &mut Context<'_, 's, D>, event: Event) -> bool {
        let mut claimed = false;
        for interface in self.table.values_mut() {
            claimed |= interface.handle_event(cx.turn_to(interface.client), event);
        }
        claimed
    }

    #[inline]
    pub(super) fn poll_at(&self) -> Instant {
        self.table
            .values()
            .map(Interface::poll_at)
            .fold(NEVER, Instant::min)
    }

    pub(super) fn arm(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        let armed = self.table.values_mut().map(|it| it.arm(device));
        armed.fold(Ok(()), Result::and)
    }

    #[inline(never)]
    fn remove(
        &mut self,
        cx: &mut Context<'_, 's, D>,
        key: Key,
    ) -> Option<Result<(), verbs::Error>> {
        let interface = self.table.get_mut(key)?;
        self.removals = (self.removals.wrapping_add(1)).wrapping_add(interface.epoch());
        cx.request_poll();
        let outcome = interface.shutdown(cx.turn_to(interface.client));
        self.table.discard(key);
        Some(outcome)
    }

    pub(super) fn shutdown(&mut self, cx: &mut Context<'_, 's, D>) -> Result<(), verbs::Error> {
        let outcomes = (self.table.values_mut()).map(|it| it.shutdown(cx.turn_to(it.client)));
        outcomes.fold(Ok(()), Result::and)
    }

    /// The interface and address to reach `peer` from: its own, or the first with the longest
    /// prefix.
    fn choose(&self, peer: &Ip) -> Option<(Key, &Ip)> {
        let (mut best, mut choice) = (0, None);
        for (key, interface) in self.table.iter() {
            for cidr in interface.addresses() {
                let is_own = cidr.address == *peer;
                let fit = if is_own { u8::MAX } else { cidr.prefix() + 1 };
                if fit > best && cidr.covers(peer) {
                    (best, choice) = (fit, Some((key, &cidr.address)));
                }
            }
        }
        choice
    }
}

fn client(key: Key) -> Client {
    Client(Client::FIRST_INTERFACE.0.wrapping_add(key.position() as u8))
}

impl<D: Control> Resolver<D> for Interfaces<'_, D> {
    fn source(&self, peer: IpAddr) -> Option<IpAddr> {
        Some(self.choose(&peer.into())?.1.to_core())
    }

    fn resolve(&mut self, cx: &mut Context<'_, '_, D>, peer: IpAddr) -> Resolution {
        let peer = &peer.into();
        if let Some((key, &source)) = self.choose(peer)
            && let Some(interface) = self.table.get_mut(key)
        {
            return interface.resolve(&mut cx.on_behalf_of(interface.client), &source, peer);
        }
        Resolution::Unreachable
    }

    fn forget(&mut self, peer: IpAddr) {
        let peer = &peer.into();
        if let Some((key, _)) = self.choose(peer)
            && let Some(interface) = self.table.get_mut(key)
        {
            interface.forget(peer);
        }
    }

    fn epoch(&self) -> u32 {
        let epochs = self.table.values().map(Interface::epoch);
        epochs.fold(self.removals, u32::wrapping_add)
    }

    fn is_local(&self, address: IpAddr, path: &Path) -> bool {
        let address = &address.into();
        self.table.values().any(|it| {
            (it.port(), it.pkey().partition()) == (path.port, path.pkey.partition())
                && it.has_address(address)
        })
    }
}

impl<'s, D: Control> Stack<'s, D> {
    /// Adds an IPoIB interface on a port, or with [`ipoib::Config::partition`] a child of one.
    ///
    /// The port need not be active yet: the link comes up by itself, in later polls.
    #[inline(never)]
    pub fn add_interface(
        &mut self,
        mut config: ipoib::Config,
        storage: ipoib::Storage<'s, D>,
    ) -> Result<InterfaceId, SetupError> {
        let interfaces = &mut self.interfaces;
        let key = interfaces.table.next_key();
        let key = key.filter(|key| key.position() < Client::INTERFACES);
        let key = key.ok_or(SetupError::TooManyInterfaces)?;
        let mut cx = self.management.context_of(client(key), &mut self.device);
        cx.request_poll();
        Interface::create(&mut cx, &mut config, storage, &mut interfaces.table)?;
        Ok(InterfaceId(key))
    }

    /// Takes an interface down and frees all that it took of the device. Sockets stay connected.
    pub fn remove_interface(&mut self, id: InterfaceId) -> Result<(), SetupError> {
        let cx = &mut self.management.context(&mut self.device);
        let removed = self.interfaces.remove(cx, id.0);
        Ok(removed.ok_or(SetupError::NoSuchInterface)??)
    }

    /// Tells an interface of an address, which SDP then uses. As [`Link::add_address`].
    pub fn add_address(&mut self, id: InterfaceId, address: Cidr) -> Result<(), SetupError> {
        let mut link = self.link(id).ok_or(SetupError::NoSuchInterface)?;
        Ok(link.add_address(address)?)
    }

    /// Every interface.
    pub fn interfaces(&self) -> impl Iterator<Item = InterfaceId> {
        (self.interfaces.table.iter()).map(|(key, _)| InterfaceId(key))
    }

    /// An interface's frames, state and counters, unless it has been removed.
    #[inline]
    pub fn link(&mut self, id: InterfaceId) -> Option<Link<'_, 's, D>> {
        let interface = self.interfaces.table.get_mut(id.0)?;
        let cx = self
            .management
            .context_of(interface.client, &mut self.device);
        Some(Link::new(interface, cx))
    }

    /// Starts the search for the path to `peer`, for a connection of the caller's own, or says how
    /// it stands. Call it straight after a poll, and again after each while it is pending.
    pub fn resolve(&mut self, peer: IpAddr) -> Resolution {
        let mut cx = self.management.context(&mut self.device);
        let before = self.interfaces.poll_at();
        let resolution = self.interfaces.resolve(&mut cx, peer);
        if self.interfaces.poll_at() < before {
            cx.request_poll();
        }
        resolution
    }
}
