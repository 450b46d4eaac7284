//! Opening and accepting connections.

use tavor_ib::verbs::{Control, QpCapacity, QpConfig, Service};
use tavor_ib::{Duration, Qpn, RnrTimer, ServiceId};
use zerocopy::network_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Connection, Connections, IDLE_LIMIT};
use crate::cm::{self, Cause, Endpoint, EventKind, Listen, Options, RejectReason};
use crate::ipoib::buffers::Ring;
use crate::ipoib::engine::{Engine, VERBS_PER_STEP, victim};
use crate::ipoib::paths::State;
use crate::ipoib::wire::{IPOIB_HEADER, read};
use crate::ipoib::{HardwareAddress, Mode};
use crate::mad::Span;
use crate::tools::{Index, Key};
use crate::{Context, Error, Token};

/// How long a neighbour gets datagrams after it would not connect.
const AFTER_REFUSAL: Span = Span::of(Duration::from_secs(10));
/// The same after a passing obstacle; also how long a connection is safe from being outbid.
const A_MOMENT: Span = Span::of(Duration::from_secs(1));
/// A peer that takes less is better served by datagrams.
const LEAST_MTU: usize = 512;

/// The service of the interface `qpn`: Linux's, or the one that RFC 4755 names.
fn service(qpn: Qpn, standard: bool) -> ServiceId {
    let prefix = if standard { 0x01 } else { 0x10 };
    ServiceId(prefix << 56 | u64::from(qpn.get()))
}

/// What a request and its reply both carry.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PrivateData {
    datagram_qpn: U32,
    /// The longest message that the sender takes, with its IPoIB header.
    receive_size: U32,
}

/// How a connection begins.
#[derive(Clone, Copy)]
enum Start<'a> {
    /// With a request to a neighbour whose path is known.
    Open(&'a HardwareAddress),
    /// With the peer's request, and the MTU that it allows.
    Accept(cm::Connection, usize),
}

/// Whether the table has a slot for another connection.
enum Room {
    Now,
    Soon,
    None,
}

/// An interface's two services, in connected mode.
#[derive(Default)]
pub(crate) struct Listeners([Option<cm::Listener>; 2]);

impl Listeners {
    pub(crate) fn listen<D: Control>(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        mode: Mode,
        qpn: Qpn,
    ) -> Result<(), Error> {
        if mode == Mode::Connected {
            for (position, listener) in self.0.iter_mut().enumerate() {
                let standard = position > 0;
                *listener = Some(cx.listen(&Listen::new(service(qpn, standard)), Token(0))?);
            }
        }
        Ok(())
    }

    pub(crate) fn unlisten<D: Control>(&self, cx: &mut Context<'_, '_, D>) {
        self.0
            .iter()
            .flatten()
            .for_each(|&listener| cx.unlisten(listener));
    }
}

impl<Qp> Connections<'_, Qp> {
    pub(crate) fn unlisten<D: Control>(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(request) = self.deferred.take() {
            cx.release(request);
        }
        self.listeners.unlisten(cx);
    }
}

impl<D: Control> Engine<'_, D> {
    /// Takes the connection manager's news.
    #[inline]
    pub(crate) fn poll_connections(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(request) = self.connections.deferred.take() {
            self.requested(cx, request);
        }
        while self.connections.deferred.is_none()
            && let Some(event) = cx.next_connection_event()
        {
            match (event.kind, Key::from_bits(event.token.0)) {
                (EventKind::Requested, _) => self.requested(cx, event.connection),
                (kind, Some(key)) => drop(self.progressed(cx, key, kind)),
                // A request that ended before it was decided.
                (_, None) => cx.release(event.connection),
            }
            self.due = true;
            if !cx.spend(VERBS_PER_STEP) {
                break;
            }
        }
    }

    /// A request may evict any connection that has had its turn, since Linux has no other way to
    /// reach the interface. A packet can go as a datagram, and evicts only where nothing is lost.
    fn make_room_for_connection(&mut self, cx: &mut Context<'_, '_, D>, to_accept: bool) -> Room {
        let table = &self.connections.table;
        if !table.is_full() {
            return Room::Now;
        }
        if table.values().any(|it| it.id.is_none()) {
            return Room::Soon;
        }
        let victim = victim(table, &mut self.counters.evicted, |_, it| {
            let lossless = it.peer.is_some() && it.is_working && it.in_flight == 0;
            let is_idle = it.used + A_MOMENT <= cx.now;
            let allowed = match to_accept {
                true => it.is_working || is_idle,
                false => lossless && is_idle,
            };
            allowed.then_some(((!lossless).into(), it.used))
        });
        victim.map_or(Room::None, |victim| {
            self.close_connection(cx, victim);
            Room::Soon
        })
    }

    /// Makes a connection's queue pair and entry, and offers it to the peer.
    fn add_connection(&mut self, cx: &mut Context<'_, '_, D>, start: Start<'_>) -> Option<()> {
        let (peer, mtu) = match start {
            Start::Open(peer) => (Some(peer), 0),
            Start::Accept(_, mtu) => (None, mtu),
        };
        let (config, srq) = (&self.config, self.queues.objects.srq);
        let key = self.connections.table.next_key()?;
        let depth = srq.map_or(config.unshared_depth, |_| 0);
        let capacity = QpCapacity {
            gather: config.gather,
            ..QpCapacity::new(
                peer.map_or(1, |_| config.connected_depth.into()),
                depth.into(),
            )
        };
        let created = cx.device.create_qp(&QpConfig {
            receive_cq: self.queues.receive_cq,
            srq,
            ..QpConfig::new(Service::Rc, self.queues.send_cq, capacity)
        });
        let (qp, qpn) = created.ok()?;
        let private_data = PrivateData {
            datagram_qpn: self.queues.qpn.get().into(),
            receive_size: ((config.mtu() + IPOIB_HEADER) as u32).into(),
        };
        let endpoint = Endpoint {
            private_data: private_data.as_bytes(),
            options: Options {
                responder_resources: 0,
                initiator_depth: 0,
                rnr_timer: RnrTimer::new(7),
                srq: srq.is_some(),
                // IP recovers by itself, so a peer that has gone is not waited for long.
                retries: 3,
                message_retries: 4,
                ..Options::DEFAULT
            },
            ..Endpoint::new(qp, qpn)
        };
        let token = Token(key.to_bits());
        let id = match start {
            Start::Accept(request, _) => {
                cx.accept(request, &endpoint, token).ok().map(|()| request)
            }
            Start::Open(peer) => self.routes.get(&peer.gid).and_then(|route| {
                let State::Found(path) = &route.state else {
                    return None;
                };
                cx.connect(
                    path,
                    service(peer.qpn(), route.standard_service),
                    &endpoint,
                    token,
                )
                .ok()
            }),
        };
        let connection = Connection {
            qp,
            qpn,
            id,
            peer: peer.copied(),
            is_working: false,
            mtu,
            in_flight: 0,
            is_stuck: false,
            ring: Ring::new(depth, config),
            used: cx.now,
        };
        let Connections { table, hungry, .. } = &mut self.connections;
        table.insert(connection).ok()?;
        if id.is_none() {
            self.destroy_connection(cx.device, key);
            return None;
        }
        table.index(Index::Second, key, &qpn);
        if let Some(peer) = peer {
            table.index(Index::First, key, &peer.gid.guid());
        }
        table.schedule(key, cx.now + IDLE_LIMIT);
        if srq.is_none() {
            hungry.push(table, key);
        }
        self.refill(cx);
        Some(())
    }

    /// The MTU that the peer's private data allows.
    fn agreed_mtu(&self, peer: &cm::Peer<'_>) -> Option<usize> {
        let size = read::<PrivateData>(peer.private_data, 0)?
            .receive_size
            .get();
        let mtu = (size as usize).checked_sub(IPOIB_HEADER)?;
        (mtu >= LEAST_MTU).then_some(mtu.min(self.config.mtu()))
    }

    fn requested(&mut self, cx: &mut Context<'_, '_, D>, request: cm::Connection) {
        let ours = |peer: &cm::Peer<'_>| {
            self.carrier.is_up()
                && peer.path.port == self.config.port
                && peer.path.pkey.partition() == self.carrier.binding.pkey.partition()
        };
        let mtu = cx.peer(request).filter(ours).map(|it| self.agreed_mtu(&it));
        let mut reason = RejectReason::CONSUMER;
        if let Some(mtu) = mtu {
            if let Room::Soon = self.make_room_for_connection(cx, true) {
                self.connections.deferred = Some(request);
                return;
            }
            let mtu = mtu.unwrap_or(self.carrier.datagram_mtu);
            if self
                .add_connection(cx, Start::Accept(request, mtu))
                .is_some()
            {
                return;
            }
            reason = RejectReason::NO_QP;
        }
        if cx.reject(request, reason, &[]).is_err() {
            cx.release(request);
        }
    }

    /// Connects to a neighbour whose path is known, or lets its packets go as datagrams.
    pub(crate) fn open_connection(&mut self, cx: &mut Context<'_, '_, D>, peer: &HardwareAddress) {
        let opened = match self.make_room_for_connection(cx, false) {
            Room::Soon => return,
            Room::None => None,
            Room::Now if !cx.spend(VERBS_PER_STEP) => {
                self.due = true;
                return;
            }
            Room::Now => self.add_connection(cx, Start::Open(peer)),
        };
        if opened.is_none() {
            self.fall_back(cx, peer, A_MOMENT);
        }
    }

    fn fall_back(&mut self, cx: &Context<'_, '_, D>, peer: &HardwareAddress, pause: Span) {
        if let Some(route) = self.routes.get(&peer.gid) {
            route.datagrams_until = cx.now + pause;
        }
        self.due = true;
    }

    #[inline(never)]
    fn progressed(&mut self, cx: &mut Context<'_, '_, D>, key: Key, news: EventKind) -> Option<()> {
        let id = self.connections.table.get(key)?.id?;
        let mtu = cx.peer(id).and_then(|peer| self.agreed_mtu(&peer));
        let connection = self.connections.table.get_mut(key)?;
        let cause = match news {
            EventKind::Replied if mtu.is_some() && cx.confirm(id).is_ok() => {
                connection.mtu = mtu?;
                return Some(());
            }
            EventKind::Replied => Cause::Rejected(RejectReason::CONSUMER),
            EventKind::Established => {
                connection.is_working |= connection.peer.is_some();
                return Some(());
            }
            EventKind::Closed(cause) => cause,
            EventKind::Requested | EventKind::TimewaitOver => return Some(()),
        };
        log!(
            debug,
            "ipoib: connection {} ended: {}",
            connection.qpn,
            cause
        );
        let (peer, was_working) = (connection.peer, connection.is_working);
        self.close_connection(cx, key);
        let peer = peer.as_ref().filter(|_| !was_working)?;
        let route = self.routes.get(&peer.gid)?;
        let pause = match cause {
            Cause::Rejected(RejectReason::INVALID_SERVICE) => {
                route.standard_service ^= true;
                if route.standard_service {
                    return Some(());
                }
                AFTER_REFUSAL
            }
            Cause::Rejected(RejectReason::STALE_CONNECTION) => A_MOMENT,
            Cause::Rejected(_) => AFTER_REFUSAL,
            _ => {
                self.routes.doubt(&peer.gid);
                AFTER_REFUSAL
            }
        };
        self.fall_back(cx, peer, pause);
        Some(())
    }
}
