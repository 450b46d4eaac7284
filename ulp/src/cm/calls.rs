//! What clients call on a connection, whichever end began it.

use tavor_ib::Instant;
use tavor_ib::verbs::Control;

use super::record::{State, check_length};
use super::{Cause, Connection, Event, Peer, RejectReason};
use crate::{Context, Error};

impl<D: Control> Context<'_, '_, D> {
    fn state_of(&mut self, connection: Connection) -> Result<&mut State, Error> {
        let connections = &mut self.management.cm.connections;
        connections.check_owner(self.client, connection.0)?;
        Ok(&mut self.record(connection.0).ok_or(Error::Stale)?.state)
    }

    /// Accepts the peer's reply. The next poll readies the queue pair and establishes.
    pub fn confirm(&mut self, connection: Connection) -> Result<(), Error> {
        let state = self.state_of(connection)?;
        if *state != State::ReplyReceived {
            return Err(Error::WrongState);
        }
        *state = State::Confirming;
        let connections = &mut self.management.cm.connections;
        connections.wait_until(connection.0, Instant::ZERO);
        self.request_poll();
        Ok(())
    }

    /// Tells the peer that a decision will take long. This also happens by itself, as soon as the
    /// peer repeats its request or reply.
    pub fn defer(&mut self, connection: Connection) -> Result<(), Error> {
        self.state_of(connection)?;
        self.send_receipt(connection.0).ok_or(Error::WrongState)
    }

    /// Refuses a request or reply, with up to 148 bytes of private data, and releases it. If it has
    /// closed meanwhile, it is only released.
    pub fn reject(
        &mut self,
        connection: Connection,
        reason: RejectReason,
        private_data: &[u8],
    ) -> Result<(), Error> {
        check_length(private_data, 148)?;
        let state = *self.state_of(connection)?;
        if state.undecided().is_some() {
            self.refuse(connection.0, reason, private_data, Cause::Disconnected);
        } else if !state.is_ending() {
            return Err(Error::WrongState);
        }
        self.release(connection);
        Ok(())
    }

    /// Says that data has arrived, which establishes an accepted connection whose confirmation is
    /// late or lost. On return its queue pair can send.
    pub fn data_arrived(&mut self, connection: Connection) {
        if self.state_of(connection).is_ok() && self.establish_accepted(connection.0).is_some() {
            self.request_poll();
        }
    }

    /// Ends a connection in any state. Work that has not completed is flushed, and
    /// [`Closed`](super::EventKind::Closed) follows once the peer has answered or never will.
    pub fn disconnect(&mut self, connection: Connection) {
        if self.state_of(connection).is_ok() {
            self.abort(connection.0, Cause::Disconnected);
            self.request_poll();
        }
    }

    /// Gives a connection up, in any state. No more is heard of it and its queue pair is not
    /// touched again, so destroy that now. The peer is still told, and repeats are answered.
    pub fn release(&mut self, connection: Connection) {
        if self.state_of(connection).is_ok() {
            self.let_go(connection.0);
            self.request_poll();
        }
    }

    /// What is known of a connection's other end.
    pub fn peer(&self, connection: Connection) -> Option<Peer<'_>> {
        let connections = &self.management.cm.connections;
        connections.check_owner(self.client, connection.0).ok()?;
        connections.state(connection.0).map(|record| Peer {
            service: record.service,
            path: record.path,
            guid: record.remote_guid,
            qpn: record.remote_qpn,
            initiator_depth: record.terms.initiator_depth,
            responder_resources: record.terms.responder_resources,
            private_data: record.private_data(),
        })
    }

    /// Takes the oldest news of this client's connections.
    #[inline]
    pub fn next_connection_event(&mut self) -> Option<Event> {
        let connections = &mut self.management.cm.connections;
        let key = connections.next_news(self.client)?;
        let (exchange, record) = connections.get_mut(key)?;
        let event = Event {
            connection: Connection(key),
            token: exchange.token,
            kind: record.news.take(record.cause)?,
        };
        if record.news.0 != 0 {
            connections.notify(key);
        }
        Some(event)
    }
}
