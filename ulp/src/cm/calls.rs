//! What clients call.

use tavor_ib::ServiceId;
use tavor_ib::verbs::Control;

use super::{Connection, Endpoint, Event, Listen, Listener, Peer, RejectReason};
use crate::{Context, Error, Path, Token};

impl<D: Control> Context<'_, '_, D> {
    /// Takes requests for a service. Each arrives as an event with `token`.
    pub fn listen(&mut self, _: &Listen, _: Token) -> Result<Listener, Error> {
        Err(Error::Full)
    }

    /// Stops listening, and refuses the requests whose events have not been taken.
    pub fn unlisten(&mut self, _: Listener) {}

    /// Asks for a connection to `service` at the end of `path`.
    ///
    /// The queue pair is in the Init state on return: post its receives before the next poll.
    pub fn connect(
        &mut self,
        _: &Path,
        _: ServiceId,
        _: &Endpoint<'_, D::Qp>,
        _: Token,
    ) -> Result<Connection, Error> {
        Err(Error::Full)
    }

    /// Accepts a request. The connection's events carry `token` from now on.
    ///
    /// The queue pair is in the Init state on return: post its receives before the next poll,
    /// which sends the reply. After an error the request still awaits a decision.
    pub fn accept(
        &mut self,
        _: Connection,
        _: &Endpoint<'_, D::Qp>,
        _: Token,
    ) -> Result<(), Error> {
        Err(Error::Stale)
    }

    /// Accepts the peer's reply. The next poll readies the queue pair and establishes.
    pub fn confirm(&mut self, _: Connection) -> Result<(), Error> {
        Err(Error::Stale)
    }

    /// Tells the peer that a decision will take long. This also happens by itself, as soon as the
    /// peer repeats its request or reply.
    pub fn defer(&mut self, _: Connection) -> Result<(), Error> {
        Err(Error::Stale)
    }

    /// Refuses a request or reply, with up to 148 bytes of private data, and releases it.
    pub fn reject(&mut self, _: Connection, _: RejectReason, _: &[u8]) -> Result<(), Error> {
        Err(Error::Stale)
    }

    /// Says that data has arrived, which establishes an accepted connection whose confirmation is
    /// late or lost. Its queue pair can already send.
    pub fn data_arrived(&mut self, _: Connection) {}

    /// Ends a connection in any state. Work that has not completed is flushed, and
    /// [`Closed`](super::EventKind::Closed) follows.
    pub fn disconnect(&mut self, _: Connection) {}

    /// Gives a connection up, in any state. No more is heard of it and its queue pair is not
    /// touched again, so destroy that now. The peer is still told, and repeats are answered.
    pub fn release(&mut self, _: Connection) {}

    /// What is known of a connection's other end.
    pub fn peer(&self, _: Connection) -> Option<Peer<'_>> {
        None
    }

    /// Takes the oldest news of this client's connections.
    pub fn next_connection_event(&mut self) -> Option<Event> {
        None
    }
}
