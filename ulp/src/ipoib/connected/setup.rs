//! Opening and accepting connections.

use tavor_ib::verbs::{Control, QpCapacity, QpConfig, Queues, Service};
use tavor_ib::{Duration, Instant, Qpn, RnrTimer, ServiceId};
use zerocopy::network_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Connection, Connections, IDLE_LIMIT};
use crate::cm::{self, Cause, Endpoint, EventKind, Listen, Options, RejectReason};
use crate::ipoib::engine::{Engine, VERBS_PER_STEP, lowest};
use crate::ipoib::paths::State;
use crate::ipoib::queues::Ring;
use crate::ipoib::wire::{IPOIB_HEADER, read};
use crate::ipoib::{HardwareAddress, Mode};
use crate::tools::{Index, Key};
use crate::{Context, Error, Token};

/// How long a neighbour gets datagrams after it would not connect.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);
/// The same after a passing obstacle; also how long a connection is safe from being outbid.
const A_MOMENT: Duration = Duration::from_secs(1);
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

/// Offers a connection's local end to the peer, in a request or a reply.
type Start<'a, D> = dyn Fn(
        &mut Context<'_, '_, D>,
        &Endpoint<'_, <D as Queues>::Qp>,
        Token,
    ) -> Result<cm::Connection, Error>
    + 'a;

/// Whether the table has a slot for another connection.
enum Room {
    Now,
    Soon,
    None,
}

impl<Qp> Connections<'_, Qp> {
    pub(crate) fn listen<D: Control>(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        mode: Mode,
        qpn: Qpn,
    ) -> Result<(), Error> {
        if mode == Mode::Connected {
            for (listener, standard) in self.listeners.iter_mut().zip([false, true]) {
                *listener = Some(cx.listen(&Listen::new(service(qpn, standard)), Token(0))?);
            }
        }
        Ok(())
    }

    pub(crate) fn unlisten<D: Control>(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(request) = self.deferred.take() {
            cx.release(request);
        }
        for listener in self.listeners.iter_mut().filter_map(Option::take) {
            cx.unlisten(listener);
        }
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
        if table.iter().any(|(_, it)| it.id.is_none()) {
            return Room::Soon;
        }
        let victim = lowest(table, |_, it| {
            let lossless = it.peer.is_some() && it.is_working && it.in_flight == 0;
            let is_idle = it.used + A_MOMENT <= cx.now;
            let allowed = match to_accept {
                true => it.is_working || is_idle,
                false => lossless && is_idle,
            };
            allowed.then_some((!lossless, it.used))
        });
        victim.map_or(Room::None, |victim| {
            self.counters.evicted = self.counters.evicted.wrapping_add(1);
            self.close_connection(cx, victim);
            Room::Soon
        })
    }

    /// Makes a connection's queue pair and entry, and has `start` offer it to the peer.
    fn add_connection(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        (peer, mtu): (Option<HardwareAddress>, usize),
        start: &Start<'_, D>,
    ) -> Option<()> {
        let (config, srq) = (&self.config, self.queues.srq);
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
        let id = start(cx, &endpoint, Token(key.to_bits())).ok();
        let connection = Connection {
            qp,
            qpn,
            id,
            peer,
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
            table.index(Index::First, key, &peer.gid().guid());
        }
        table.set_deadline(key, Some(cx.now + IDLE_LIMIT));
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
                && peer.path.pkey.partition() == self.carrier.pkey.partition()
        };
        let mtu = cx.peer(request).filter(ours).map(|it| self.agreed_mtu(&it));
        let mut reason = RejectReason::CONSUMER;
        if let Some(mtu) = mtu {
            if let Room::Soon = self.make_room_for_connection(cx, true) {
                self.connections.deferred = Some(request);
                return;
            }
            let mtu = mtu.unwrap_or(self.carrier.datagram_mtu);
            let accepted = self.add_connection(cx, (None, mtu), &|cx, endpoint, token| {
                cx.accept(request, endpoint, token).map(|()| request)
            });
            if accepted.is_some() {
                return;
            }
            reason = RejectReason::NO_QP;
        }
        if cx.reject(request, reason, &[]).is_err() {
            cx.release(request);
        }
    }

    /// Connects to a neighbour whose path is known, or lets its packets go as datagrams.
    pub(crate) fn open_connection(&mut self, cx: &mut Context<'_, '_, D>, peer: HardwareAddress) {
        let Some((_, route)) = self.routes.get(peer.gid()) else {
            return;
        };
        let (State::Found(path), standard) = (route.state, route.standard_service) else {
            return;
        };
        let opened = match self.make_room_for_connection(cx, false) {
            Room::Soon => return,
            Room::None => None,
            Room::Now if !cx.spend(VERBS_PER_STEP) => {
                self.due = true;
                return;
            }
            Room::Now => self.add_connection(cx, (Some(peer), 0), &|cx, endpoint, token| {
                cx.connect(&path, service(peer.qpn(), standard), endpoint, token)
            }),
        };
        if opened.is_none() {
            self.fall_back(peer, cx.now + A_MOMENT);
        }
    }

    fn fall_back(&mut self, peer: HardwareAddress, until: Instant) {
        if let Some((_, route)) = self.routes.get(peer.gid()) {
            route.datagrams_until = until;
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
        let unopened = connection.peer.filter(|_| !connection.is_working);
        self.close_connection(cx, key);
        let peer = unopened?;
        let (_, route) = self.routes.get(peer.gid())?;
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
                self.routes.doubt(peer.gid());
                AFTER_REFUSAL
            }
        };
        self.fall_back(peer, cx.now + pause);
        Some(())
    }
}
