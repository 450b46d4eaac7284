//! The end that listens: REQ in, REP out, RTU in.

use tavor_ib::mad::Mad;
use tavor_ib::mad::cm::{
    Message, Reply, ReplyFlags, Request, ServiceReply, ServiceRequest, Subject,
};
use tavor_ib::verbs::{self, Control, MadAddress, QpState, Service};
use tavor_ib::{Instant, Lid, Mtu, Psn, QKey, Qpn, ServiceId, Timeout};

use super::manager::{BY_LOCAL_QPN, BY_REMOTE_QPN, BY_REQUEST, begin_answer};
use super::record::{News, State, Terms, answer_time, check_length, transport_code};
use super::{Cause, Connection, Endpoint, Listen, Listener, RejectReason};
use crate::context::Client;
use crate::mad::answer;
use crate::tools::{Index, Key, Walk, copy};
use crate::{Context, Error, Path, Token};

/// In a reply: any alternate path in the request is not used.
const NO_FAILOVER: u8 = 1;

/// A service on offer.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    client: Client,
    token: Token,
    listen: Listen,
    /// Requests that await a decision.
    undecided: u16,
    /// The queue pair of a datagram service.
    datagrams: Option<(Qpn, QKey)>,
}

impl<D: Control> Context<'_, '_, D> {
    /// Takes requests for a service. Each arrives as an event with `token`.
    pub fn listen(&mut self, listen: &Listen, token: Token) -> Result<Listener, Error> {
        transport_code(listen.transport).ok_or(verbs::Error::InvalidArgument)?;
        self.offer(*listen, token, None)
    }

    /// Tells every peer that asks for the datagram service `service` (by SIDR) to send to `qpn`
    /// with `qkey`. No events come of it.
    pub fn advertise(
        &mut self,
        service: ServiceId,
        qpn: Qpn,
        qkey: QKey,
    ) -> Result<Listener, Error> {
        let listen = Listen {
            transport: Service::Ud,
            ..Listen::new(service)
        };
        self.offer(listen, Token(0), Some((qpn, qkey)))
    }

    fn offer(
        &mut self,
        listen: Listen,
        token: Token,
        datagrams: Option<(Qpn, QKey)>,
    ) -> Result<Listener, Error> {
        if self.find_offer(listen.service).is_some() {
            return Err(Error::ServiceInUse);
        }
        let offer = Offer {
            client: self.client,
            token,
            listen,
            undecided: 0,
            datagrams,
        };
        let listeners = &mut self.management.cm.listeners;
        let key = listeners.insert(offer).map_err(|_| Error::Full)?;
        listeners.index(Index::First, key, &listen.service);
        Ok(Listener(key))
    }

    fn find_offer(&self, service: ServiceId) -> Option<(Key, &Offer)> {
        let listeners = &self.management.cm.listeners;
        let key = listeners.find(Index::First, &service, |o| o.listen.service == service)?;
        Some((key, listeners.get(key)?))
    }

    /// Stops listening, and refuses the requests whose events have not been taken.
    pub fn unlisten(&mut self, listener: Listener) {
        let listeners = &mut self.management.cm.listeners;
        if listeners.get(listener.0).map(|offer| offer.client) != Some(self.client) {
            return;
        }
        listeners.discard(listener.0);
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.management.cm.connections.table) {
            if let Some(record) = self.record(key)
                && record.listener == Some(listener.0)
                && record.news.0 & News::REQUESTED != 0
            {
                let reason = RejectReason::INVALID_SERVICE;
                self.refuse(key, reason, &[], Cause::Disconnected);
            }
        }
    }

    pub(super) fn receive_request(&mut self, from: &MadAddress, mad: &mut Mad) -> Option<()> {
        let reason = self.admit(from, mad).err()?;
        log!(debug, "refused LID {}: {}", from.route.lid, reason);
        self.turn_away(from, mad, Subject::REQUEST, reason)
    }

    #[inline(never)]
    fn admit(&mut self, from: &MadAddress, mad: &Mad) -> Result<(), RejectReason> {
        let request = Request::of(mad);
        if !mad.header.has_known_version() {
            return Err(RejectReason::INVALID_CLASS_VERSION);
        }
        let (guid, id, qpn) = (request.guid.get(), request.id.get(), request.qpn.get());
        let transaction = mad.header.transaction.get();
        if let Some(known) = self.management.cm.by_request(guid, id) {
            if self.record(known).map(|r| r.transaction) == Some(transaction) {
                self.receive_repeat(known, Subject::REQUEST);
                return Ok(());
            }
            // A repeat keeps its transaction, so the peer has used the ID again.
            let table = &mut self.management.cm.connections.table;
            table.unindex(BY_REQUEST, known);
        }
        if let Some(old) = self.management.cm.by_remote_qpn(guid, qpn) {
            self.abort(old, Cause::Stale);
            return Err(RejectReason::STALE_CONNECTION);
        }

        let offer = self.find_offer(request.service.get());
        let (listener, &offer) = offer.ok_or(RejectReason::INVALID_SERVICE)?;
        if transport_code(offer.listen.transport) != Some(request.transport.service()) {
            return Err(RejectReason::INVALID_TRANSPORT);
        }
        let path = self.reverse_path(from, request);
        let path = path.as_ref().map_err(|reason| *reason)?;
        let pkey = self.find_pkey(path.port, path.pkey);
        let (pkey_index, _) = pkey.map_err(|_| RejectReason::INVALID_GID)?;
        if offer.undecided >= offer.listen.backlog {
            return Err(RejectReason::NO_RESOURCES);
        }
        let room = self.management.cm.connections.reserve(self.device);
        let service = offer.listen.service;
        let key =
            room.and_then(|()| self.open_connection(offer.client, offer.token, service, path));
        let key = key.map_err(|_| RejectReason::NO_RESOURCES)?;

        let local_id = self.management.cm.new_id(key);
        let (exchange, record) = self.exchange(key).ok_or(RejectReason::NO_RESOURCES)?;
        exchange.to = *from;
        exchange.to.pkey_index = pkey_index;
        (record.state, record.retries) = (State::RequestReceived, request.flags.message_retries());
        record.timeout = answer_time(path, request.retry.local_timeout());
        (record.remote_guid, record.remote_qpn) = (guid, qpn);
        (record.local_id, record.remote_id) = (local_id, id);
        (record.transaction, record.listener) = (transaction, Some(listener));
        record.peer_timeout = answer_time(path, request.transport.remote_timeout());
        record.keep_private_data(&request.private_data);
        record.terms = Terms {
            reliable: offer.listen.transport == Service::Rc,
            send_psn: request.psn.get(),
            ack_timeout: request.primary.ack_timeout.timeout(),
            retries: request.retry.retries(),
            rnr_retries: request.flags.rnr_retries(),
            responder_resources: request.initiator_depth,
            initiator_depth: request.responder_resources,
            ..Terms::default()
        };

        let manager = &mut self.management.cm;
        let table = &mut manager.connections.table;
        table.index(BY_REQUEST, key, &(guid, id));
        table.index(BY_REMOTE_QPN, key, &(guid, qpn));
        if let Some(offer) = manager.listeners.get_mut(listener) {
            offer.undecided = offer.undecided.saturating_add(1);
        }
        self.await_decision(key);
        self.tell(key, News::REQUESTED);
        Ok(())
    }

    /// The request's path from this end, if it does end at the port on which the request arrived.
    #[inline(never)]
    fn reverse_path(&mut self, from: &MadAddress, request: &Request) -> Result<Path, RejectReason> {
        let port = self.known_port(from.route.port);
        let port = port.map_err(|_| RejectReason::NO_RESOURCES)?;
        let primary = &request.primary;
        let mtu = Mtu::from_code(request.flags.mtu()).filter(|&mtu| mtu <= port.mtu);
        // A requester beyond a router cannot know the LIDs on this side.
        let known = |lid, seen| if lid == Lid::PERMISSIVE { seen } else { lid };
        let addressed = Lid(port.lid.0 | u16::from(from.route.path_bits));
        let local_lid = known(primary.remote_lid.get(), addressed);
        let path = Path {
            port: from.route.port,
            local_gid: primary.remote_gid,
            local_lid,
            path_bits: local_lid.0.wrapping_sub(port.lid.0) as u8,
            remote_gid: primary.local_gid,
            remote_lid: known(primary.local_lid.get(), from.route.lid),
            pkey: request.pkey.get(),
            service_level: primary.class.service_level(),
            mtu: mtu.ok_or(RejectReason::INVALID_MTU)?,
            rate: primary.speed.rate(),
            lifetime: Timeout::new(primary.ack_timeout.timeout().get().saturating_sub(1)),
            flow_label: primary.speed.flow_label(),
            traffic_class: primary.traffic_class,
            hop_limit: primary.hop_limit,
        };
        if path.local_gid.guid() != port.gid.guid() {
            Err(RejectReason::INVALID_GID)
        } else if !path.starts_at(port) || !path.remote_lid.is_unicast() {
            Err(RejectReason::INVALID_LID)
        } else {
            Ok(path)
        }
    }

    /// Accepts a request. The connection's events carry `token` from now on.
    ///
    /// The queue pair is in the Init state on return: post its receives before the next poll,
    /// which sends the reply. After an error the request is still to be rejected or released.
    pub fn accept(
        &mut self,
        connection: Connection,
        endpoint: &Endpoint<'_, D::Qp>,
        token: Token,
    ) -> Result<(), Error> {
        let (key, options) = (connection.0, &endpoint.options);
        let (limits, psn) = (self.device.limits(), Psn::new(self.random()));
        let connections = &mut self.management.cm.connections;
        connections.check_owner(self.client, key)?;
        let (exchange, record) = connections.get_mut(key).ok_or(Error::Stale)?;
        if record.state != State::RequestReceived {
            return Err(Error::WrongState);
        }
        check_length(endpoint.private_data, 196)?;
        endpoint.initialise(self.device, &record.path, exchange.to.pkey_index)?;

        (record.qp, record.local_qpn) = (Some(endpoint.qp), endpoint.qpn);
        (record.state, exchange.token) = (State::Accepting, token);
        let terms = &mut record.terms;
        (terms.receive_psn, terms.rnr_timer) = (psn, options.rnr_timer);
        let resources = options.responder_resources.min(limits.responder_resources);
        terms.responder_resources = terms.responder_resources.min(resources);
        let depth = options.initiator_depth.min(limits.initiator_depth);
        terms.initiator_depth = terms.initiator_depth.min(depth);
        let reply = Reply::begin(&mut exchange.mad, record.transaction);
        (reply.ids, reply.guid) = (record.ids(), limits.node_guid.into());
        (reply.qpn, reply.psn) = (endpoint.qpn.into(), psn.into());
        reply.responder_resources = record.terms.responder_resources;
        reply.initiator_depth = record.terms.initiator_depth;
        reply.flags = ReplyFlags::new()
            .with_ack_delay(limits.ack_delay)
            .with_failover(NO_FAILOVER)
            .with_flow_control(!options.srq)
            .with_rnr_retries(options.rnr_retries.min(7))
            .with_srq(options.srq);
        copy(&mut reply.private_data, endpoint.private_data);
        connections.table.index(BY_LOCAL_QPN, key, &endpoint.qpn);
        connections.wait_until(key, Instant::ZERO);
        self.leave_backlog(key);
        self.request_poll();
        Ok(())
    }

    pub(super) fn leave_backlog(&mut self, key: Key) -> Option<()> {
        let listener = self.record(key)?.listener.take()?;
        let offer = self.management.cm.listeners.get_mut(listener)?;
        offer.undecided = offer.undecided.saturating_sub(1);
        Some(())
    }

    pub(super) fn send_reply(&mut self, key: Key) -> Option<()> {
        if let Err(error) = self.modify(key, QpState::ReadyToReceive) {
            return self.abort(key, Cause::Device(error));
        }
        let record = self.record(key)?;
        record.state = State::ReplySent;
        let (timeout, retries) = (record.timeout, record.retries);
        self.management.cm.connections.start(key, timeout, retries);
        Some(())
    }

    /// The peer has shown, by an RTU or by data, that it took the reply.
    pub(super) fn establish_accepted(&mut self, key: Key) -> Option<()> {
        let record = self.record(key).filter(|r| r.state == State::ReplySent)?;
        record.state = State::Established;
        self.management.cm.connections.stop(key);
        match self.modify(key, QpState::ReadyToSend) {
            Ok(()) => self.tell(key, News::ESTABLISHED),
            Err(error) => self.abort(key, Cause::Device(error)),
        }
    }

    pub(super) fn receive_service_request(
        &mut self,
        from: &MadAddress,
        mad: &mut Mad,
    ) -> Option<()> {
        let &ServiceRequest { id, service, .. } = ServiceRequest::of(mad);
        let datagrams = (self.find_offer(service.get())).and_then(|(_, offer)| offer.datagrams);
        let reply: &mut ServiceReply = begin_answer(mad);
        (reply.id, reply.service) = (id, service);
        reply.status = ServiceReply::UNKNOWN_SERVICE;
        if let Some((qpn, qkey)) = datagrams {
            (reply.status, reply.qpn, reply.qkey) = (ServiceReply::FOUND, qpn.into(), qkey.into());
        }
        answer(self.device, from, mad)
    }
}
