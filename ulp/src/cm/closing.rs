//! Every way in which a connection ends: REJ, DREQ and DREP, and the timewait after them.

use tavor_ib::Guid;
use tavor_ib::mad::Mad;
use tavor_ib::mad::cm::{
    CommunicationId, DisconnectReply, DisconnectRequest, Message, Reject, Reply, Subject,
};
use tavor_ib::verbs::{Control, MadAddress, QpState};

use super::manager::{BY_LOCAL_QPN, BY_REMOTE_QPN, begin_answer};
use super::record::{News, State, capped};
use super::{Cause, RejectReason};
use crate::Context;
use crate::context::Client;
use crate::mad::answer;
use crate::tools::{Key, Walk, copy};

impl<D: Control> Context<'_, '_, D> {
    /// Answers a request or reply with a reject, keeping nothing.
    pub(super) fn turn_away(
        &mut self,
        from: &MadAddress,
        mad: &mut Mad,
        subject: Subject,
        reason: RejectReason,
    ) -> Option<()> {
        // In a request the second ID is reserved.
        let mut ids = Reply::of(mad).ids.swapped();
        if subject == Subject::REQUEST {
            ids.local.set(CommunicationId(0));
        }
        let reject: &mut Reject = begin_answer(mad);
        (reject.ids, reject.subject, reject.reason) = (ids, subject, reason.into());
        answer(self.device, from, mad)
    }

    /// Ends a connection from this side, with whichever message its state calls for.
    pub(super) fn abort(&mut self, key: Key, cause: Cause) -> Option<()> {
        let reason = match (self.record(key)?.state, cause) {
            (State::Established, _) => return self.send_disconnect(key, cause),
            (State::DisconnectSent | State::Timewait | State::Idle, _) => return None,
            (State::Retrying, _) => return self.finish(key, cause),
            // Only with this reason can the peer find a connection whose ID we never learnt.
            (State::RequestSent, _) => RejectReason::TIMEOUT,
            (_, Cause::Disconnected) => RejectReason::CONSUMER,
            _ => RejectReason::NO_RESOURCES,
        };
        self.refuse(key, reason, &[], cause)
    }

    /// Ends a connection that is being set up.
    pub(super) fn refuse(
        &mut self,
        key: Key,
        reason: RejectReason,
        private_data: &[u8],
        cause: Cause,
    ) -> Option<()> {
        let guid = self.device.limits().node_guid;
        let (exchange, record) = self.exchange(key)?;
        let reject = Reject::begin(&mut exchange.mad, record.transaction);
        (reject.ids, reject.reason) = (record.ids(), reason.into());
        reject.subject = record.state.undecided().unwrap_or(Subject::OTHER);
        copy(&mut reject.private_data, private_data);
        if reason == RejectReason::TIMEOUT {
            *reject.info.first_chunk_mut()? = guid.0.to_be_bytes();
            reject.info_length = 2 * 8;
        }
        self.finish(key, cause);
        self.management.cm.connections.send_once(self.device, key);
        Some(())
    }

    fn send_disconnect(&mut self, key: Key, cause: Cause) -> Option<()> {
        self.retire(key);
        let transaction = self.new_transaction();
        let (exchange, record) = self.exchange(key)?;
        let request = DisconnectRequest::begin(&mut exchange.mad, transaction);
        (request.ids, request.remote_qpn) = (record.ids(), record.remote_qpn.into());
        record.state = State::DisconnectSent;
        let (timeout, retries) = (record.timeout, record.retries);
        self.management.cm.connections.start(key, timeout, retries);
        // A client that asked for this hears when the peer has; any other must hear at once.
        if cause != Cause::Disconnected {
            self.report_closed(key, cause);
        }
        Some(())
    }

    pub(super) fn receive_disconnect(
        &mut self,
        key: Option<Key>,
        from: &MadAddress,
        mad: &mut Mad,
    ) -> Option<()> {
        let request = DisconnectRequest::of(mad);
        if let Some(key) = key {
            let record = self.record(key)?;
            let state = record.state;
            if state != State::RequestSent && record.local_qpn != request.remote_qpn.get() {
                return None;
            }
            // The peer was established, so data may have come although its RTU did not.
            if state == State::ReplySent {
                self.tell(key, News::ESTABLISHED);
            }
            if state != State::RequestSent {
                self.finish(key, Cause::Disconnected);
            }
        }
        let ids = request.ids.swapped();
        begin_answer::<DisconnectReply>(mad).ids = ids;
        answer(self.device, from, mad)
    }

    pub(super) fn receive_reject(&mut self, key: Option<Key>, reject: &Reject) -> Option<()> {
        let reason = reject.reason.get();
        let key = key.or_else(|| {
            let guid = Guid(u64::from_be_bytes(*reject.info.first_chunk()?));
            let key = self.management.cm.by_request(guid, reject.ids.local.get());
            key.filter(|_| reason == RejectReason::TIMEOUT)
        })?;
        let record = self.record(key)?;
        match record.state {
            State::RequestSent if reason == RejectReason::STALE_CONNECTION => self.retry_stale(key),
            State::Retrying | State::Timewait | State::Idle => None,
            State::DisconnectSent => self.finish(key, Cause::Disconnected),
            _ => {
                record.keep_private_data(&reject.private_data);
                self.finish(key, Cause::Rejected(reason))
            }
        }
    }

    /// Ends a connection with no further message, and starts its timewait.
    pub(super) fn finish(&mut self, key: Key, cause: Cause) -> Option<()> {
        let state = self.record(key)?.state;
        if let State::Timewait | State::Idle = state {
            return None;
        }
        self.retire(key);
        let record = self.record(key)?;
        record.state = State::Timewait;
        let packets = capped(record.terms.ack_timeout);
        // A reject may be lost, and the repeat that follows must not pass for something new.
        let repeats = state.undecided().is_some() || state == State::ReplySent;
        let repeats = repeats.then(|| record.repeat_time());
        let deadline = self.now + packets.max(repeats.unwrap_or_default());
        self.management.cm.connections.wait_until(key, deadline);
        self.report_closed(key, cause)
    }

    /// Fails the queue pair, and frees the peer's for another connection.
    fn retire(&mut self, key: Key) -> Option<()> {
        if self.record(key)?.qp.is_some()
            && let Err(error) = self.modify(key, QpState::Error)
        {
            log!(warn, "a queue pair could not be stopped: {}", error);
        }
        self.record(key)?.qp = None;
        let table = &mut self.management.cm.connections.table;
        table.unindex(BY_REMOTE_QPN, key);
        self.leave_backlog(key)
    }

    fn report_closed(&mut self, key: Key, cause: Cause) -> Option<()> {
        let record = self.record(key).filter(|record| record.cause.is_none())?;
        log!(debug, "connection {} closed: {}", record.local_id, cause);
        record.cause = Some(cause);
        record.news.0 &= !News::REPLIED;
        if record.news.0 & News::REQUESTED != 0 {
            // The client never heard of it, so would never release it.
            self.management.cm.connections.abandon(key);
        }
        self.tell(key, News::CLOSED)
    }

    /// Takes a connection from its client, and lets it end by itself.
    pub(super) fn let_go(&mut self, key: Key) -> Option<()> {
        let (_, record) = self
            .exchange(key)
            .filter(|(e, _)| e.client != Client::NOBODY)?;
        record.qp = None;
        let is_idle = record.state == State::Idle;
        let connections = &mut self.management.cm.connections;
        if is_idle {
            connections.close(key);
            return None;
        }
        connections.table.unindex(BY_LOCAL_QPN, key);
        connections.abandon(key);
        self.abort(key, Cause::Disconnected)
    }

    pub(crate) fn release_all(&mut self) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.management.cm.connections.table) {
            self.let_go(key);
            self.management.cm.connections.flush(self.device, key);
        }
    }
}
