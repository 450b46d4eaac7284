//! What a [`Stack`](crate::Stack) calls.

use core::net::IpAddr;

use tavor_ib::verbs::{self, Control, Event, Notify};
use tavor_ib::{Instant, PKey, PortNumber};

use super::carrier::Carrier;
use super::connected::Connections;
use super::engine::Engine;
use super::groups::{Groups, Listener};
use super::neighbours::{Neighbours, is_unicast};
use super::paths::Routes;
use super::pending::Pending;
use super::queues::Queues;
use super::receive::Reader;
use super::wire::discovery::solicited_node;
use super::{Config, Counters, Error, Frame, Mac, Storage};
use crate::context::Client;
use crate::tools::{NEVER, WakerSlot};
use crate::{Cidr, Context, Resolution};

/// One port's presence in one partition.
pub(crate) struct Interface<'s, D: Control> {
    pub(super) engine: Engine<'s, D>,
    pub(crate) client: Client,
    /// The frame that an adapter has lent to its IP stack, which may send meanwhile.
    pub(super) lent: Option<Frame<D::Buffer>>,
}

impl<'s, D: Control> Interface<'s, D> {
    #[inline(never)]
    pub(crate) fn new(
        cx: &mut Context<'_, '_, D>,
        mut config: Config,
        storage: Storage<'s, D>,
    ) -> Result<Self, Error> {
        config.validate()?;
        storage.validate(config.mode)?;
        let limits = cx.device.limits();
        super::config::within("port", config.port.0.into(), 1, limits.ports.into())?;
        config.gather = config.gather.min(limits.gather);
        let gid = cx.port(config.port)?.gid;
        let mut queues = Queues::new(cx.device, &config, storage.connections.len())?;
        let mut connections = Connections::new(storage.connections);
        if let Err(error) = connections.listen(cx, config.mode, queues.qpn) {
            connections.unlisten(cx);
            // The first error is the one that explains.
            let _ = queues.destroy(cx.device);
            return Err(error.into());
        }
        let engine = Engine {
            config,
            mac: Mac::of_port(gid.guid()),
            addresses: heapless::Vec::new(),
            queues,
            carrier: Carrier::new(gid),
            neighbours: Neighbours::new(storage.neighbours),
            routes: Routes::new(storage.routes),
            groups: Groups::new(storage.groups),
            connections,
            pending: Pending::new(storage.pending, cx.random()),
            reader: Reader::new(),
            counters: Counters::default(),
            waker: WakerSlot::new(),
            due: true,
            epoch: 0,
            retry_at: None,
        };
        Ok(Self {
            engine,
            client: cx.client,
            lent: None,
        })
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        if let Some(frame) = self.lent.take() {
            self.engine.release(frame);
        }
        self.engine.poll(cx)
    }

    pub(crate) fn poll_at(&self) -> Instant {
        self.engine.poll_at().unwrap_or(NEVER)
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
        let engine = &mut self.engine;
        engine.connections.unlisten(cx);
        engine.unbind(cx);
        // With the link down, this drops every waiting packet.
        engine.resume(cx);
        while let Some(key) = engine.connections.any() {
            engine.destroy_connection(cx.device, key);
        }
        for frame in [self.lent.take(), engine.reader.ready.take()] {
            frame.into_iter().for_each(|frame| engine.release(frame));
        }
        engine.waker.wake();
        let failure = engine.carrier.failure.map_or(Ok(()), Err);
        failure.and(self.engine.queues.destroy(cx.device))
    }

    pub(crate) fn port(&self) -> PortNumber {
        self.engine.config.port
    }

    /// The partition. That of a parent is known only once its port has been active.
    pub(crate) fn pkey(&self) -> PKey {
        let engine = &self.engine;
        engine.config.partition.unwrap_or(engine.carrier.pkey)
    }

    pub(crate) fn addresses(&self) -> &[Cidr] {
        &self.engine.addresses
    }

    /// Tells the interface of an address, or of a new prefix length for one.
    pub(crate) fn add_address(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        cidr: Cidr,
    ) -> Result<(), Error> {
        let (engine, ip) = (&mut self.engine, cidr.address());
        if !is_unicast(ip) {
            return Err(Error::NotUnicast);
        }
        if let Some(known) = engine.addresses.iter_mut().find(|c| c.address() == ip) {
            *known = cidr;
            return Ok(());
        }
        let pushed = engine.addresses.push(cidr);
        pushed.map_err(|_| Error::TooManyAddresses)?;
        if let IpAddr::V6(ip) = ip
            && !engine.listen(cx, solicited_node(ip).into(), Listener::Interface, true)
        {
            engine.addresses.pop();
            return Err(Error::TooManyAddresses);
        }
        Ok(())
    }

    pub(crate) fn remove_address(&mut self, cx: &mut Context<'_, '_, D>, ip: IpAddr) {
        let engine = &mut self.engine;
        engine.addresses.retain(|cidr| cidr.address() != ip);
        let group = |ip| match ip {
            IpAddr::V4(_) => None,
            IpAddr::V6(ip) => Some(solicited_node(ip)),
        };
        let shares_group = |cidr: &Cidr| group(cidr.address()) == group(ip);
        if let Some(group) = group(ip).filter(|_| !engine.addresses.iter().any(shares_group)) {
            engine.listen(cx, group.into(), Listener::Interface, false);
        }
    }

    /// Starts the search for `peer` on behalf of `source`, or says how it stands.
    pub(crate) fn resolve(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        source: IpAddr,
        peer: IpAddr,
    ) -> Resolution {
        let engine = &mut self.engine;
        if !is_unicast(peer) {
            Resolution::Unreachable
        } else if !engine.carrier.is_up() {
            Resolution::Pending
        } else if engine.has_address(peer) {
            engine.resolve_path(cx, engine.carrier.gid)
        } else {
            engine.resolve_neighbour(cx, source, peer)
        }
    }

    /// Makes the next search for `peer` start afresh.
    pub(crate) fn forget(&mut self, peer: IpAddr) {
        let engine = &mut self.engine;
        let own = engine.has_address(peer).then_some(engine.carrier.gid);
        if let Some(gid) = own.or(engine.neighbours.forget(peer)) {
            engine.routes.doubt(gid);
            engine.news();
        }
    }

    pub(crate) fn epoch(&self) -> u32 {
        self.engine.epoch
    }
}
