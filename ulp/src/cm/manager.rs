//! The manager's tables, and what routes messages, timers and events to a connection.

use tavor_ib::mad::cm::{
    AlternatePathReply, CommunicationId, DisconnectReply, DisconnectRequest, Ids,
    LoadAlternatePath, Message, ReadyToUse, Receipt, Reject, Reply, Request, ServiceRequest,
    Subject, TimeoutField,
};
use tavor_ib::mad::{Attribute, Class, Mad, Method};
use tavor_ib::verbs::{self, Control, Event, MadAddress, QpState};
use tavor_ib::{Guid, Lid, Qpn, ServiceId, Timeout};

use super::passive::Offer;
use super::record::{News, Record, State, answer_time};
use super::{Cause, RejectReason};
use crate::context::Client;
use crate::mad::{Exchange, Exchanges, Room, Span, answer};
use crate::tools::{Index, Key, Slot, Store, Table, Walk};
use crate::{Context, Error, Path, Token};

/// Finds a connection by its own queue pair, while that is the manager's.
pub(super) const BY_LOCAL_QPN: Index = Index::First;
/// Finds a passive connection by the peer's adapter and ID.
pub(super) const BY_REQUEST: Index = Index::Second;
/// Finds a live connection by the peer's adapter and queue pair.
pub(super) const BY_REMOTE_QPN: Index = Index::Third;

/// The time that a receipt asks for: 17 s.
const SERVICE_TIMEOUT: Timeout = Timeout::new(22);

pub(crate) struct Manager<'s, Qp> {
    pub(crate) connections: Exchanges<'s, Record<Qp>>,
    pub(super) listeners: Table<'s, Offer>,
    /// An ID is a serial number above the connection's position in the table, all under this mask.
    mask: u32,
    serial: u16,
    /// The connections that must still be checked against their port.
    audit: Option<Walk>,
    device_failed: bool,
}

impl<'s, Qp: Copy> Manager<'s, Qp> {
    pub(crate) fn new(
        connections: Room<'s, Record<Qp>>,
        listeners: Store<'s, Slot<Offer>>,
        seed: u64,
    ) -> Self {
        Self {
            connections: Exchanges::new(connections),
            listeners: Table::new(listeners),
            mask: fastrand::Rng::with_seed(!seed).u32(..),
            serial: 0,
            audit: None,
            device_failed: false,
        }
    }

    /// Starts checking every connection against its port.
    pub(crate) fn audit(&mut self) {
        self.audit = Some(Walk::START);
    }

    pub(super) fn new_id(&mut self, key: Key) -> CommunicationId {
        loop {
            self.serial = self.serial.wrapping_add(1);
            let id = (u32::from(self.serial) << 16 | key.position() as u32) ^ self.mask;
            // Zero stands for "not given".
            if id != 0 {
                return CommunicationId(id);
            }
        }
    }

    /// The connection that a received message names. Until the peer has replied, its ID is unknown.
    pub(super) fn by_ids(&self, ids: Ids) -> Option<Key> {
        let (table, own) = (&self.connections.table, ids.remote.get());
        let key = table.key_at(usize::from((own.0 ^ self.mask) as u16))?;
        let record = self.connections.state(key)?;
        let named = record.remote_id == ids.local.get() || record.state == State::RequestSent;
        (record.local_id == own && named).then_some(key)
    }

    pub(super) fn by_request(&self, guid: Guid, id: CommunicationId) -> Option<Key> {
        self.connections.find(BY_REQUEST, &(guid, id), |record| {
            (record.remote_guid, record.remote_id) == (guid, id)
        })
    }

    pub(super) fn by_remote_qpn(&self, guid: Guid, qpn: Qpn) -> Option<Key> {
        self.connections
            .find(BY_REMOTE_QPN, &(guid, qpn), |record| {
                (record.remote_guid, record.remote_qpn) == (guid, qpn)
            })
    }
}

/// Turns a message into a blank answer in the same transaction.
pub(super) fn begin_answer<M: Message>(mad: &mut Mad) -> &mut M {
    M::begin(mad, mad.header.transaction.get())
}

impl<D: Control> Context<'_, '_, D> {
    pub(super) fn exchange(&mut self, key: Key) -> Option<(&mut Exchange, &mut Record<D::Qp>)> {
        self.management.cm.connections.get_mut(key)
    }

    pub(super) fn record(&mut self, key: Key) -> Option<&mut Record<D::Qp>> {
        Some(self.exchange(key)?.1)
    }

    /// Adds an idle record. That is large, so it is kept out of the frames that call the device.
    #[inline(never)]
    pub(super) fn open_connection(
        &mut self,
        client: Client,
        token: Token,
        service: ServiceId,
        path: &Path,
    ) -> Result<Key, Error> {
        let connections = &mut self.management.cm.connections;
        connections.open(client, token, Record::new(service, path))
    }

    /// Gives the client news, if there still is a client.
    pub(super) fn tell(&mut self, key: Key, news: u8) -> Option<()> {
        self.record(key)?.news.0 |= news;
        self.management.cm.connections.notify(key);
        Some(())
    }

    pub(super) fn modify(&mut self, key: Key, to: QpState) -> Result<(), verbs::Error> {
        self.management.budget = self.management.budget.saturating_sub(1);
        let record = self.management.cm.connections.state(key);
        record.map_or(Ok(()), |record| record.modify(self.device, to))
    }

    /// Acts on a message. An answer of which nothing is kept is written over it.
    #[inline(never)]
    pub(crate) fn receive_message(&mut self, from: &MadAddress, mad: &mut Mad) -> Option<()> {
        let header = &mad.header;
        if (header.class, header.method) != (Class::CONNECTION, Method::SEND) {
            return None;
        }
        let attribute = header.attribute.get();
        if attribute == Request::ID {
            return self.receive_request(from, mad);
        }
        if !header.has_known_version() {
            return None;
        }
        let ids = ReadyToUse::of(mad).ids;
        let key = self.management.cm.by_ids(ids);
        let state = key.and_then(|key| Some(self.record(key)?.state));
        match attribute {
            Reply::ID => self.receive_reply(key, from, mad),
            ReadyToUse::ID => self.establish_accepted(key?),
            Receipt::ID => self.receive_receipt(key?, Receipt::of(mad)),
            Reject::ID => self.receive_reject(key, Reject::of(mad)),
            DisconnectRequest::ID => self.receive_disconnect(key, from, mad),
            DisconnectReply::ID if state == Some(State::DisconnectSent) => {
                self.finish(key?, Cause::Disconnected)
            }
            ServiceRequest::ID => self.receive_service_request(from, mad),
            LoadAlternatePath::ID => {
                let reply: &mut AlternatePathReply = begin_answer(mad);
                reply.ids = ids.swapped();
                reply.status = match state {
                    Some(State::Established | State::ReplySent) => AlternatePathReply::UNSUPPORTED,
                    _ => AlternatePathReply::UNKNOWN_CONNECTION,
                };
                answer(self.device, from, mad)
            }
            _ => None,
        }
    }

    /// The peer has repeated its request or reply, so our answer is late or was lost.
    pub(super) fn receive_repeat(&mut self, key: Key, subject: Subject) -> Option<()> {
        let (exchange, record) = self.exchange(key)?;
        let (state, sent) = (record.state, exchange.mad.header.attribute.get());
        let repeat_time = record.repeat_time();
        if state.undecided() == Some(subject) {
            return self.send_receipt(key);
        }
        let answers = match state {
            State::ReplySent => subject == Subject::REQUEST,
            State::Established => subject == Subject::REPLY && sent == ReadyToUse::ID,
            State::Timewait | State::Idle => sent == Reject::ID,
            _ => false,
        };
        let quiet = self.now + repeat_time;
        let connections = &mut self.management.cm.connections;
        if state == State::Timewait {
            let deadline = connections.table.deadline(key).unwrap_or(quiet).max(quiet);
            connections.table.schedule(key, deadline);
        }
        answers.then(|| connections.send_once(self.device, key))
    }

    /// Asks the peer to wait for the client's decision.
    #[inline(never)]
    pub(super) fn send_receipt(&mut self, key: Key) -> Option<()> {
        let (exchange, record) = self.exchange(key)?;
        let (to, mut mad) = (exchange.to, Mad::default());
        let receipt = Receipt::begin(&mut mad, record.transaction);
        (receipt.ids, receipt.subject) = (record.ids(), record.state.undecided()?);
        receipt.service_timeout = TimeoutField::new().with_timeout(SERVICE_TIMEOUT);
        record.peer_timeout = answer_time(&record.path, SERVICE_TIMEOUT);
        if let State::RequestReceived | State::ReplyReceived = record.state {
            self.await_decision(key);
        }
        answer(self.device, &to, &mad)
    }

    /// Waits for the client for as long as the peer will, in case its parting reject is lost.
    pub(super) fn await_decision(&mut self, key: Key) -> Option<()> {
        let record = self.record(key)?;
        let tries = u32::from(record.retries) + 1;
        let limit = Span(record.peer_timeout.0.saturating_mul(tries));
        let connections = &mut self.management.cm.connections;
        connections.wait_until(key, self.now + limit);
        Some(())
    }

    fn receive_receipt(&mut self, key: Key, receipt: &Receipt) -> Option<()> {
        let record = self.record(key)?;
        let awaited = match record.state {
            State::RequestSent => Subject::REQUEST,
            State::ReplySent => Subject::REPLY,
            _ => return None,
        };
        if record.extended || !receipt.subject.is(awaited) {
            return None;
        }
        record.extended = true;
        let timeout = answer_time(&record.path, receipt.service_timeout.timeout());
        let connections = &mut self.management.cm.connections;
        connections.extend(key, self.now, timeout);
        Some(())
    }

    /// Runs timers and the audit as far as the budget goes, and says whether there was any to run.
    #[inline]
    pub(crate) fn advance_connections(&mut self) -> bool {
        let mut any = false;
        while self.management.cm.connections.table.poll_at() <= self.now && self.spend(0) {
            if let Some(key) = self.management.cm.connections.next_due(self.now) {
                self.expire(key);
                any = true;
            }
        }
        while self.management.cm.audit.is_some() && self.spend(0) {
            let Manager {
                audit, connections, ..
            } = &mut self.management.cm;
            match audit
                .as_mut()
                .and_then(|walk| walk.next(&connections.table))
            {
                Some(key) => any |= self.check_path(key).is_some(),
                None => *audit = None,
            }
        }
        any
    }

    #[inline(never)]
    fn expire(&mut self, key: Key) -> Option<()> {
        let (exchange, record) = self.exchange(key)?;
        match record.state {
            State::Retrying => self.send_request(key),
            State::Accepting => self.send_reply(key),
            State::Confirming => self.send_confirmation(key),
            State::RequestSent
            | State::ReplySent
            | State::RequestReceived
            | State::ReplyReceived => self.refuse(key, RejectReason::TIMEOUT, &[], Cause::TimedOut),
            State::DisconnectSent => self.finish(key, Cause::Disconnected),
            State::Timewait if exchange.client != Client::NOBODY => {
                record.state = State::Idle;
                self.tell(key, News::TIMEWAIT_OVER)
            }
            State::Timewait => {
                self.management.cm.connections.close(key);
                None
            }
            State::Established | State::Idle => None,
        }
    }

    /// Ends a connection whose port no longer has its address or partition.
    #[inline(never)]
    fn check_path(&mut self, key: Key) -> Option<()> {
        let (exchange, record) = self.exchange(key).filter(|(_, r)| !r.state.is_ending())?;
        let (path, index) = (record.path, exchange.to.pkey_index);
        if self.management.cm.device_failed {
            return self.finish(key, Cause::Device(verbs::Error::Device));
        }
        let port = self.known_port(path.port).ok()?;
        let has_lid = port.lid == Lid::UNASSIGNED || path.starts_at(port);
        let pkey = self.device.query_pkey(path.port, index).ok()?;
        if pkey.partition() != path.pkey.partition() {
            // The peer can be told only if the key has merely moved.
            let Ok((index, _)) = self.find_pkey(path.port, path.pkey) else {
                return self.finish(key, Cause::PathLost);
            };
            self.exchange(key)?.0.to.pkey_index = index;
        } else if has_lid {
            return None;
        }
        self.abort(key, Cause::PathLost)
    }

    /// Acts on a device event, and says whether it concerns only a protocol's queue pair.
    pub(crate) fn handle_connection_event(&mut self, event: Event) -> bool {
        let (qpn, failed) = match event {
            Event::Established(qpn) => (qpn, false),
            Event::QpFatal(qpn) | Event::InvalidRequest(qpn) | Event::AccessViolation(qpn) => {
                (qpn, true)
            }
            Event::DeviceFatal => {
                self.management.cm.device_failed = true;
                self.management.cm.audit();
                return false;
            }
            _ => return false,
        };
        let connections = &self.management.cm.connections;
        let Some(key) = connections.find(BY_LOCAL_QPN, &qpn, |record| record.local_qpn == qpn)
        else {
            return false;
        };
        let is_users = connections.check_owner(Client::USER, key).is_ok();
        if failed {
            self.abort(key, Cause::QpFailed);
        } else {
            self.establish_accepted(key);
        }
        // The user may want to know how a queue pair of theirs failed.
        !(failed && is_users)
    }
}
