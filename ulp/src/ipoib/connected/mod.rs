//! Connected mode (RFC 4755), as Linux speaks it.
//!
//! Each connection is used one way: packets leave on those that the interface opened, and arrive
//! on those that it accepted. Crossing requests are therefore no conflict.

mod setup;

use core::mem;

use tavor_ib::verbs::{Control, QpState, ReceiveQueue, Status};
use tavor_ib::{Duration, Instant, Qpn};

pub(super) use setup::Listeners;

use super::buffers::{CONNECTED_RECEIVE, Ring, Use};
use super::engine::Engine;
use super::receive::UNREAD_LIMIT;
use super::way::{Need, Obstacle};
use super::{Config, HardwareAddress, Loss};
use crate::mad::Span;
use crate::teardown::destroy_qp;
use crate::tools::{Index, Key, Queue, Slot, Store, Table, Walk};
use crate::{Context, cm};

/// How long an idle connection is kept.
const IDLE_LIMIT: Span = Span::of(Duration::from_secs(512));

/// A connection. Once closed it drains: what arrived on it can still be read.
pub(super) struct Connection<Qp> {
    pub(super) qp: Qp,
    qpn: Qpn,
    /// The connection manager's name for it, until it is closed.
    id: Option<cm::Connection>,
    /// Where it leads, if the interface opened it.
    peer: Option<HardwareAddress>,
    /// Whether it can send, or if it was accepted, whether it has carried a packet.
    is_working: bool,
    /// The longest IP packet that the peer takes.
    mtu: usize,
    in_flight: u16,
    /// Whether its sends have stopped finishing while the interface was short of room.
    is_stuck: bool,
    /// Its own receives; of depth 0 with a shared queue.
    ring: Ring,
    used: Instant,
}

pub(super) struct Connections<'s, Qp> {
    /// Indexed first by the peer of an opened connection, and second by the local queue pair.
    pub(super) table: Table<'s, Connection<Qp>>,
    listeners: Listeners,
    /// A request that waits for a connection to drain and free its slot.
    deferred: Option<cm::Connection>,
    /// Those whose own ring is not full.
    hungry: Queue<0>,
    /// Those that are closed, and may have completions waiting.
    draining: Queue<1>,
}

impl<'s, Qp> Connections<'s, Qp> {
    pub(super) fn new(slots: Store<'s, Slot<Connection<Qp>>>, listeners: Listeners) -> Self {
        Self {
            table: Table::new(slots),
            listeners,
            deferred: None,
            hungry: Queue::new(),
            draining: Queue::new(),
        }
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn opened_to(&self, peer: &HardwareAddress) -> Option<Key> {
        (self.table).find(Index::First, &peer.gid.guid(), |it| {
            it.peer.as_ref() == Some(peer)
        })
    }

    /// The MTU of a connection that is to carry a packet, or why it cannot now.
    #[inline]
    pub(super) fn claim(
        &mut self,
        key: Key,
        config: &Config,
        now: Instant,
    ) -> Result<usize, Obstacle> {
        let connection = self.table.get_mut(key).ok_or(Need::Connection)?;
        connection.used = now;
        if !connection.is_working {
            Err(Need::Answer.into())
        } else if connection.is_stuck {
            Err(Loss::Congested.into())
        } else if connection.in_flight >= config.connected_depth {
            Err(Need::Room.into())
        } else {
            Ok(connection.mtu)
        }
    }

    #[inline]
    pub(super) fn posted(&mut self, key: Key) {
        if let Some(connection) = self.table.get_mut(key) {
            connection.in_flight = connection.in_flight.saturating_add(1);
        }
    }

    /// Whether a connection that is not known to be stuck has unfinished sends.
    pub(super) fn is_sending(&self) -> bool {
        (self.table.values()).any(|it| it.in_flight > 0 && !it.is_stuck)
    }

    /// Stops feeding every connection with unfinished sends, until one of them finishes.
    pub(super) fn mark_stuck(&mut self) {
        for connection in self.table.values_mut() {
            connection.is_stuck = connection.in_flight > 0;
        }
    }

    /// Says that the receive completion queue is empty, so that closed connections can go.
    #[inline]
    pub(super) fn finish_draining(&mut self) -> bool {
        let any = !self.draining.is_empty();
        while let Some(key) = self.draining.pop(&mut self.table) {
            self.table.schedule(key, Instant::ZERO);
        }
        any
    }
}

impl<D: Control> Engine<'_, D> {
    /// Accounts for a receive completion. Gives the peer's MTU, and whether the ring is low.
    #[inline]
    pub(super) fn connection_received(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        qpn: Qpn,
        status: Status,
    ) -> (usize, bool) {
        let shared = self
            .queues
            .objects
            .srq
            .map(|_| self.queues.shared.consume());
        let Connections { table, hungry, .. } = &mut self.connections;
        let key = table.find(Index::Second, &qpn, |it| it.qpn == qpn);
        let Some((key, connection)) = key.and_then(|key| Some((key, table.get_mut(key)?))) else {
            return (self.carrier.datagram_mtu, shared == Some(true));
        };
        connection.used = cx.now;
        let (mtu, is_low) = (
            connection.mtu,
            shared.unwrap_or_else(|| connection.ring.consume()),
        );
        if status != Status::Success {
            // A request that failed is left for the manager's news, which says how long to pause.
            if connection.peer.is_none() || connection.is_working {
                self.close_connection(cx, key);
            }
        } else if let Some(id) = connection.id {
            if connection.peer.is_none() && !mem::replace(&mut connection.is_working, true) {
                cx.data_arrived(id);
            }
            if shared.is_none() {
                hungry.push(table, key);
            }
        }
        (mtu, is_low)
    }

    /// Accounts for a send completion, and gives the connection's queue pair.
    #[inline]
    pub(super) fn connection_sent(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        key: Key,
        failed: bool,
    ) -> Option<D::Qp> {
        let connection = self.connections.table.get_mut(key)?;
        connection.in_flight = connection.in_flight.saturating_sub(1);
        connection.is_stuck = false;
        let qp = connection.qp;
        if failed && let (Some(_), Some(peer)) = (connection.id, &connection.peer) {
            // The peer may have moved. The next packet looks for it, and connects again.
            self.routes.doubt(&peer.gid);
            self.close_connection(cx, key);
        }
        Some(qp)
    }

    /// Refills the rings that connections receive into, and says whether all are full.
    #[inline]
    pub(super) fn refill_connections(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let (queues, purpose) = (&mut self.queues, Use::ConnectedReceive);
        if let Some(srq) = queues.objects.srq {
            let queue = ReceiveQueue::Shared(srq);
            let refilled = (queues.shared).refill(cx.device, queue, &mut queues.pools, purpose);
            return self.check_refill(refilled) && self.queues.shared.is_full();
        }
        while let Some(key) = self.connections.hungry.front(&self.connections.table) {
            let Connections { table, hungry, .. } = &mut self.connections;
            let Some(Connection { qp, ring, .. }) = table.get_mut(key) else {
                break;
            };
            let queue = ReceiveQueue::Own(*qp);
            match ring.refill(cx.device, queue, &mut self.queues.pools, purpose) {
                Ok(()) if ring.is_full() => drop(hungry.pop(table)),
                Ok(()) => return false,
                Err(_) => self.close_connection(cx, key),
            }
        }
        true
    }

    /// Ends a connection. Its slot is free once what arrived on it has been read.
    pub(super) fn close_connection(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let connections = &mut self.connections;
        let table = &mut connections.table;
        connections.hungry.remove(table, key);
        if let Some(connection) = table.get_mut(key)
            && let Some(id) = connection.id.take()
        {
            cx.release(id);
            // If this is refused, destroying the queue pair stops it a little later.
            let _ = (cx.device).modify_qp(connection.qp, QpState::Error, &cm::no_attributes());
            table.unindex(Index::First, key);
            table.schedule(key, cx.now + Span(2 * UNREAD_LIMIT.0));
            connections.draining.push(table, key);
            self.due = true;
        }
    }

    pub(super) fn close_connections(&mut self, cx: &mut Context<'_, '_, D>, only_stuck: bool) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.connections.table) {
            if !only_stuck || (self.connections.table.get(key)).is_some_and(|it| it.is_stuck) {
                self.close_connection(cx, key);
            }
        }
    }

    pub(super) fn connection_expired(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let table = &mut self.connections.table;
        match table.get(key).map(|it| (it.id, it.used + IDLE_LIMIT)) {
            Some((None, _)) => {
                self.reap_sends(cx);
                self.destroy_connection(cx.device, key);
            }
            Some((_, expiry)) if expiry > cx.now => table.schedule(key, expiry),
            _ => self.close_connection(cx, key),
        }
    }

    /// Frees a closed connection.
    pub(super) fn destroy_connection(&mut self, device: &mut D, key: Key) {
        let connections = &mut self.connections;
        connections.draining.remove(&mut connections.table, key);
        let Some(&Connection { qp, in_flight, .. }) = connections.table.get(key) else {
            return;
        };
        connections.table.discard(key);
        self.counters.lose_many(Loss::SendFailed, in_flight.into());
        let queues = &mut self.queues;
        let destroyed = destroy_qp(device, qp, &mut |buffer, tag| {
            if tag == CONNECTED_RECEIVE {
                queues.shared.consume();
            }
            queues.pools.put(buffer);
        });
        self.check(destroyed);
    }
}
