//! Listeners and their backlogs.

use core::task::Waker;

use tavor_ib::verbs::Control;

use super::{News, Sdp};
use crate::cm::{self, Listen, RejectReason};
use crate::sdp::connection::{Owner, Phase};
use crate::sdp::{Error, wire};
use crate::tools::{Key, WakerSlot, Walk};
use crate::{Context, Token};

/// Tells a listener's token from a socket's.
const LISTENER: u64 = 1 << 48;

/// The state of one listener.
pub(crate) struct ListenerState {
    cm: cm::Listener,
    pub(super) port: u16,
    /// How many more connections it may hold before one is accepted.
    room: u16,
    established: News,
    acceptor: WakerSlot,
}

impl<D: Control> Sdp<'_, D> {
    pub(crate) fn listen(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        port: u16,
        backlog: u16,
    ) -> Result<Key, Error> {
        if port == 0 || backlog == 0 {
            return Err(Error::InvalidInput);
        }
        let key = self.listeners.next_key().ok_or(Error::Full)?;
        let listen = Listen {
            backlog,
            ..Listen::new(wire::service(port))
        };
        let listener = ListenerState {
            cm: cx.listen(&listen, Token(LISTENER | key.to_bits()))?,
            port,
            room: backlog,
            established: News::new(),
            acceptor: WakerSlot::new(),
        };
        self.listeners.insert(listener).map_err(|_| Error::Full)
    }

    /// Stops listening, and resets the connections that were not accepted.
    pub(crate) fn unlisten(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(listener) = self.listeners.get_mut(key) else {
            return;
        };
        cx.unlisten(listener.cm);
        listener.acceptor.wake();
        while listener.established.pop(&mut self.sockets).is_some() {}
        self.listeners.discard(key);
        let mut walk = Walk::START;
        while let Some(socket) = walk.next(&self.sockets) {
            if self
                .sockets
                .get_mut(socket)
                .is_some_and(|it| it.listener == Some(key))
            {
                self.discard(cx, socket);
            }
        }
    }

    pub(crate) fn accept(&mut self, listener: Key, waker: Option<&Waker>) -> Result<Key, Error> {
        let state = self.listeners.get_mut(listener).ok_or(Error::Closed)?;
        let Some(key) = state.established.pop(&mut self.sockets) else {
            if let Some(waker) = waker {
                state.acceptor.register(waker);
            }
            return Err(Error::WouldBlock);
        };
        state.room = state.room.saturating_add(1);
        if let Some(socket) = self.sockets.get_mut(key) {
            (socket.owner, socket.listener) = (Owner::User, None);
        }
        self.ready.push(&mut self.sockets, key);
        Ok(key)
    }

    /// The listener that a token names, if it is not a socket's.
    pub(super) fn listener_of(token: Token) -> Option<Key> {
        Key::from_bits(token.0).filter(|_| token.0 & LISTENER != 0)
    }

    /// Gives a request a place in the backlog, or tells the peer to try again.
    pub(super) fn admit(&mut self, cx: &mut Context<'_, '_, D>, key: Key, request: cm::Connection) {
        if self.listeners.get_mut(key).is_some_and(|it| it.room > 0)
            && let Some((_, socket)) = self.create()
        {
            (socket.owner, socket.listener) = (Owner::Listener, Some(key));
            (socket.phase, socket.cm) = (Phase::Requested, Some(request));
            if let Some(listener) = self.listeners.get_mut(key) {
                listener.room -= 1;
            }
        } else {
            // The request may have been withdrawn meanwhile, and then needs no answer.
            let _ = cx.reject(request, RejectReason::NO_RESOURCES, &[]);
        }
    }

    pub(super) fn leave_backlog(&mut self, listener: Option<Key>) {
        if let Some(listener) = listener.and_then(|key| self.listeners.get_mut(key)) {
            listener.room = listener.room.saturating_add(1);
        }
    }

    /// Opens a connection whose greetings are done, and offers it to its listener's user.
    #[cold]
    pub(super) fn establish(&mut self, key: Key) {
        let socket = self.sockets.get_mut(key);
        let Some(socket) = socket.filter(|it| it.phase == Phase::Greeting) else {
            return;
        };
        socket.establish();
        if let Some(listener) = socket.listener
            && let Some(listener) = self.listeners.get_mut(listener)
        {
            listener.established.push(&mut self.sockets, key);
            listener.acceptor.wake();
        }
    }
}
