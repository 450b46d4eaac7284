//! What a [`Stack`](crate::Stack) calls.

use tavor_ib::verbs::{self, Control, Event, Notify};
use tavor_ib::{Instant, PKey, PortNumber};

use super::buffers::Pools;
use super::carrier::Carrier;
use super::connected::{Connections, Listeners};
use super::engine::Engine;
use super::groups::{Groups, Listener};
use super::neighbours::{Neighbours, State};
use super::objects::Objects;
use super::paths::Routes;
use super::pending::Pending;
use super::queues::Queues;
use super::receive::Reader;
use super::wire::discovery::solicited_node;
use super::{Config, Counters, Error, Frame, Mac, Storage};
use crate::context::Client;
use crate::ip::Ip;
use crate::tools::{NEVER, Table, WakerSlot, Walk};
use crate::{Cidr, Context, Resolution};

/// One port's presence in one partition.
pub(crate) struct Interface<'s, D: Control> {
    pub(super) engine: Engine<'s, D>,
    pub(crate) client: Client,
    /// The frame that an adapter has lent to its IP stack, which may send meanwhile.
    pub(super) lent: Option<Frame<D::Buffer>>,
}

impl<'s, D: Control> Interface<'s, D> {
    /// Makes an interface in `table`, which has room for it.
    #[inline]
    pub(crate) fn create(
        cx: &mut Context<'_, '_, D>,
        config: &mut Config,
        storage: Storage<'s, D>,
        table: &mut Table<'s, Self>,
    ) -> Result<(), Error> {
        let limits = cx.device.limits();
        config.validate()?;
        storage.validate(config, limits.ports)?;
        config.gather = config.gather.min(limits.gather);
        let gid = cx.known_port(config.port)?.gid;
        let (mut objects, mut listeners) = (Objects::NONE, Listeners::default());
        let mut pools = Pools {
            pools: [const { None }; 4],
            small: config.datagram_mtu.into(),
        };
        let made = objects.create(cx.device, &mut pools, config, storage.connections.len());
        let made = made.map_err(Into::into).and_then(|handles| {
            listeners
                .listen(cx, config.mode, handles.3)
                .map(|()| handles)
        });
        let handles = match made {
            Ok(handles) => handles,
            Err(error) => {
                listeners.unlisten(cx);
                // The first error is the one that explains.
                let _ = objects.destroy(cx.device, &mut pools);
                return Err(error.into());
            }
        };
        table.insert_with(|_| Self {
            client: cx.client,
            lent: None,
            engine: Engine {
                config: *config,
                mac: Mac::of_port(gid.guid()),
                addresses: heapless::Vec::new(),
                queues: Queues::new(objects, pools, handles, config),
                carrier: Carrier::new(gid),
                neighbours: Neighbours::new(storage.neighbours),
                routes: Routes::new(storage.routes),
                groups: Groups::new(storage.groups, config),
                connections: Connections::new(storage.connections, listeners),
                pending: Pending::new(storage.pending, cx.random()),
                reader: Reader::new(),
                counters: Counters::default(),
                waker: WakerSlot::new(),
                due: true,
                epoch: 0,
                retry_at: NEVER,
            },
        });
        Ok(())
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        self.release_lent();
        self.engine.poll(cx)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn release_lent(&mut self) {
        if let Some(frame) = self.lent.take() {
            self.engine.release(frame);
        }
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.engine.poll_at()
    }

    /// Takes note of an event, and says whether it was about this interface's own objects.
    pub(crate) fn handle_event(&mut self, cx: &mut Context<'_, '_, D>, event: Event) -> bool {
        self.engine.handle_event(cx, event)
    }

    pub(crate) fn arm(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        let Engine {
            queues, pending, ..
        } = &self.engine;
        // A send that succeeds is worth an interrupt only to someone who waits for its room.
        let sends = match pending.awaits_room() {
            true => Notify::Next,
            false => Notify::Solicited,
        };
        device.arm(queues.send_cq, sends)?;
        device.arm(queues.receive_cq, Notify::Next)
    }

    /// Frees all that it took of the device. It can then only be dropped.
    #[inline(never)]
    pub(crate) fn shutdown(&mut self, cx: &mut Context<'_, '_, D>) -> Result<(), verbs::Error> {
        self.release_lent();
        let engine = &mut self.engine;
        engine.connections.unlisten(cx);
        engine.unbind(cx);
        // With the link down, this drops every waiting packet.
        engine.resume(cx);
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&engine.connections.table) {
            engine.destroy_connection(cx.device, key);
        }
        engine.release_ready();
        engine.waker.wake();
        let failure = engine.carrier.failure.map_or(Ok(()), Err);
        let Queues { objects, pools, .. } = &mut engine.queues;
        failure.and(objects.destroy(cx.device, pools))
    }

    pub(crate) fn port(&self) -> PortNumber {
        self.engine.config.port
    }

    /// The partition. That of a parent is known only once its port has been active.
    pub(crate) fn pkey(&self) -> PKey {
        let engine = &self.engine;
        engine
            .config
            .partition
            .unwrap_or(engine.carrier.binding.pkey)
    }

    pub(crate) fn addresses(&self) -> &[Cidr] {
        &self.engine.addresses
    }

    pub(crate) fn has_address(&self, ip: &Ip) -> bool {
        self.engine.has_address(ip)
    }

    /// Tells the interface of an address, or of a new prefix length for one.
    pub(crate) fn add_address(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        cidr: &Cidr,
    ) -> Result<(), Error> {
        let (engine, ip) = (&mut self.engine, &cidr.address);
        if !ip.is_unicast() {
            return Err(Error::NotUnicast);
        }
        if let Some(known) = engine.addresses.iter_mut().find(|it| it.address == *ip) {
            *known = *cidr;
            return Ok(());
        }
        let has_room = !engine.addresses.is_full()
            && (!ip.is_v6() || engine.listen(cx, &solicited_node(ip), Listener::Interface, true));
        (has_room && engine.addresses.push(*cidr).is_ok()).ok_or(Error::TooManyAddresses)
    }

    pub(crate) fn remove_address(&mut self, cx: &mut Context<'_, '_, D>, ip: &Ip) {
        let (engine, group) = (&mut self.engine, solicited_node(ip));
        engine.addresses.retain(|cidr| cidr.address != *ip);
        let shares_group = |it: &Cidr| it.address.is_v6() && solicited_node(&it.address) == group;
        if ip.is_v6() && !engine.addresses.iter().any(shares_group) {
            engine.listen(cx, &group, Listener::Interface, false);
        }
    }

    /// Starts the search for `peer` on behalf of `source`, or says how it stands.
    pub(crate) fn resolve(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        source: &Ip,
        peer: &Ip,
    ) -> Resolution {
        let engine = &mut self.engine;
        if !peer.is_unicast() {
            Resolution::Unreachable
        } else if !engine.carrier.is_up() {
            Resolution::Pending
        } else if engine.has_address(peer) {
            engine.resolve_path(cx, &{ engine.carrier.binding.gid })
        } else {
            engine.resolve_neighbour(cx, source, peer)
        }
    }

    /// Makes the next search for `peer` start afresh.
    pub(crate) fn forget(&mut self, peer: &Ip) {
        let engine = &mut self.engine;
        if engine.has_address(peer) {
            engine.routes.doubt(&engine.carrier.binding.gid);
        } else if let Some(neighbour) = engine.neighbours.get(peer)
            && let State::Known { address, .. } = &neighbour.state
        {
            engine.routes.doubt(&address.gid);
            neighbour.state = State::Unknown;
        } else {
            return;
        }
        engine.news();
    }

    pub(crate) fn epoch(&self) -> u32 {
        self.engine.epoch
    }
}
