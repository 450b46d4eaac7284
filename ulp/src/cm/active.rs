//! The end that asks: REQ out, REP in, RTU out.

use tavor_ib::mad::Mad;
use tavor_ib::mad::cm::{
    CommunicationId, Message, PathClass, PathSpeed, ReadyToUse, Reply, Request, RequestFlags,
    RequestPath, RequestRetry, RequestTransport, Subject, TimeoutField,
};
use tavor_ib::verbs::{self, Control, MadAddress, QpState, Service};
use tavor_ib::{Duration, PortState, Psn, ServiceId, Timeout};

use super::manager::{BY_LOCAL_QPN, BY_REMOTE_QPN};
use super::record::{News, State, Terms, ack_timeout, answer_time, check_length, transport_code};
use super::{Cause, Connection, Endpoint, RejectReason};
use crate::mad::Span;
use crate::tools::{Key, copy};
use crate::{Context, Error, Path, Token};

/// How often a request that was called stale is made anew.
const STALE_RETRIES: u8 = 4;
/// The pause before the first of those, in which the old connection is torn down. It doubles.
const STALE_PAUSE: Span = Span::of(Duration::from_millis(20));

impl<D: Control> Context<'_, '_, D> {
    /// Asks for a connection to `service` at the end of `path`.
    ///
    /// The queue pair is in the Init state on return: post its receives before the next poll. If
    /// the peer still remembers it from before a restart, the request is repeated by itself.
    pub fn connect(
        &mut self,
        path: &Path,
        service: ServiceId,
        endpoint: &Endpoint<'_, D::Qp>,
        token: Token,
    ) -> Result<Connection, Error> {
        let (options, limits) = (&endpoint.options, self.device.limits());
        let transport = transport_code(options.transport).ok_or(verbs::Error::InvalidArgument)?;
        check_length(endpoint.private_data, 92)?;
        let port = self.known_port(path.port)?;
        if port.state != PortState::Active {
            return Err(Error::PortDown);
        }
        if !path.starts_at(port) {
            return Err(Error::Stale);
        }
        let (pkey_index, pkey) = self.find_pkey(path.port, path.pkey)?;
        self.management.cm.connections.reserve(self.device)?;
        endpoint.initialise(self.device, path, pkey_index)?;

        let key = self.open_connection(self.client, token, service, path)?;
        let psn = Psn::new(self.random());
        let connections = &mut self.management.cm.connections;
        connections.table.index(BY_LOCAL_QPN, key, &endpoint.qpn);
        let (exchange, record) = connections.get_mut(key).ok_or(Error::Stale)?;
        record.timeout = answer_time(path, options.response_timeout);
        record.peer_timeout = record.timeout;
        record.retries = options.message_retries.min(15);
        record.path.mtu = path.mtu.min(limits.preferred_mtu);
        (record.qp, record.local_qpn) = (Some(endpoint.qp), endpoint.qpn);
        record.terms = Terms {
            reliable: options.transport == Service::Rc,
            receive_psn: psn,
            retries: options.retries.min(7),
            rnr_timer: options.rnr_timer,
            responder_resources: options.responder_resources.min(limits.responder_resources),
            initiator_depth: options.initiator_depth.min(limits.initiator_depth),
            ..Terms::default()
        };

        exchange.to = MadAddress::new(path.address_vector(), pkey_index);
        let request = Request::begin(&mut exchange.mad, record.transaction);
        (request.service, request.pkey) = (service.into(), pkey.into());
        (request.guid, request.qpn) = (limits.node_guid.into(), endpoint.qpn.into());
        request.responder_resources = record.terms.responder_resources;
        request.initiator_depth = record.terms.initiator_depth;
        request.psn.set(record.terms.receive_psn);
        request.transport = RequestTransport::new()
            .with_remote_timeout(options.response_timeout)
            .with_service(transport)
            .with_flow_control(!options.srq);
        request.retry = RequestRetry::new()
            .with_local_timeout(options.response_timeout)
            .with_retries(record.terms.retries);
        request.flags = RequestFlags::new()
            .with_mtu(record.path.mtu.code())
            .with_rnr_retries(options.rnr_retries.min(7))
            .with_message_retries(record.retries)
            .with_srq(options.srq);
        request.primary = describe(path, limits.ack_delay);
        copy(&mut request.private_data, endpoint.private_data);
        self.send_request(key);
        self.request_poll();
        Ok(Connection(key))
    }

    /// Sends the stored request under a new ID and transaction.
    pub(super) fn send_request(&mut self, key: Key) -> Option<()> {
        let (id, transaction) = (self.management.cm.new_id(key), self.new_transaction());
        let (exchange, record) = self.exchange(key)?;
        Request::of_mut(&mut exchange.mad).id.set(id);
        exchange.mad.header.transaction.set(transaction);
        (record.local_id, record.remote_id) = (id, CommunicationId(0));
        (record.state, record.transaction) = (State::RequestSent, transaction);
        record.extended = false;
        let (timeout, retries) = (record.timeout, record.retries);
        self.management.cm.connections.start(key, timeout, retries);
        Some(())
    }

    /// One end has forgotten an earlier connection, which the other is now tearing down.
    pub(super) fn retry_stale(&mut self, key: Key) -> Option<()> {
        let record = self.record(key)?;
        if record.stale_retries >= STALE_RETRIES {
            return self.finish(key, Cause::Rejected(RejectReason::STALE_CONNECTION));
        }
        let pause = Span(STALE_PAUSE.0 << record.stale_retries);
        record.stale_retries += 1;
        record.state = State::Retrying;
        let connections = &mut self.management.cm.connections;
        connections.wait_until(key, self.now + pause);
        Some(())
    }

    #[inline(never)]
    pub(super) fn receive_reply(
        &mut self,
        key: Option<Key>,
        from: &MadAddress,
        mad: &mut Mad,
    ) -> Option<()> {
        let reply = Reply::of(mad);
        let Some(key) = key else {
            let reason = RejectReason::INVALID_COMMUNICATION_ID;
            return self.turn_away(from, mad, Subject::REPLY, reason);
        };
        if self.record(key)?.state != State::RequestSent {
            return self.receive_repeat(key, Subject::REPLY);
        }
        let (guid, qpn) = (reply.guid.get(), reply.qpn.get());
        if let Some(old) = self.management.cm.by_remote_qpn(guid, qpn) {
            self.turn_away(from, mad, Subject::REPLY, RejectReason::STALE_CONNECTION);
            self.abort(old, Cause::Stale);
            return self.retry_stale(key);
        }

        let most_resources = self.device.limits().responder_resources;
        let record = self.record(key)?;
        (record.remote_guid, record.remote_qpn) = (guid, qpn);
        (record.state, record.remote_id) = (State::ReplyReceived, reply.ids.local.get());
        record.keep_private_data(&reply.private_data);
        let terms = &mut record.terms;
        terms.send_psn = reply.psn.get();
        terms.ack_timeout = ack_timeout(&record.path, reply.flags.ack_delay());
        terms.rnr_retries = reply.flags.rnr_retries();
        terms.initiator_depth = terms.initiator_depth.min(reply.responder_resources);
        // Linux lets its applications reply with a greater depth than the request offered.
        let wanted = reply.initiator_depth.min(most_resources);
        terms.responder_resources = terms.responder_resources.max(wanted);
        let table = &mut self.management.cm.connections.table;
        table.index(BY_REMOTE_QPN, key, &(guid, qpn));
        self.await_decision(key);
        self.tell(key, News::REPLIED)
    }

    pub(super) fn send_confirmation(&mut self, key: Key) -> Option<()> {
        let ready = self.modify(key, QpState::ReadyToReceive);
        if let Err(error) = ready.and_then(|()| self.modify(key, QpState::ReadyToSend)) {
            return self.abort(key, Cause::Device(error));
        }
        let (exchange, record) = self.exchange(key)?;
        ReadyToUse::begin(&mut exchange.mad, record.transaction).ids = record.ids();
        record.state = State::Established;
        self.management.cm.connections.send_once(self.device, key);
        self.tell(key, News::ESTABLISHED)
    }
}

/// `path` as a request from an adapter that acknowledges within `ack_delay` describes it.
#[inline(never)]
fn describe(path: &Path, ack_delay: Timeout) -> RequestPath {
    RequestPath {
        local_lid: path.local_lid.into(),
        remote_lid: path.remote_lid.into(),
        local_gid: path.local_gid,
        remote_gid: path.remote_gid,
        speed: PathSpeed::new()
            .with_flow_label(path.flow_label)
            .with_rate(path.rate),
        traffic_class: path.traffic_class,
        hop_limit: path.hop_limit,
        class: PathClass::new()
            .with_service_level(path.service_level)
            .with_subnet_local(path.hop_limit <= 1),
        ack_timeout: TimeoutField::new().with_timeout(ack_timeout(path, ack_delay)),
    }
}
