//! Setting connections up, and the connection manager's news of them.

use tavor_ib::Qpn;
use tavor_ib::verbs::{self, Control, RemoteAccess};
use zerocopy::IntoBytes;

use super::Sdp;
use crate::cm::{self, Cause, Endpoint, EventKind, RejectReason};
use crate::sdp::Error;
use crate::sdp::connection::{Owner, Phase, SocketState};
use crate::sdp::wire::{self, Greeting, Hello};
use crate::tools::Key;
use crate::{Context, Resolution, Resolver, Token};

/// The dynamic ports begin here. One names a connection only to people, so it need not be unique.
const FIRST_DYNAMIC_PORT: u16 = 0xc000;

const OPTIONS: cm::Options = cm::Options {
    // Keepalives are writes, so even a connection with no adverts needs this.
    access: RemoteAccess {
        write: true,
        ..RemoteAccess::READ
    },
    // Credit guarantees a buffer for every message. One that finds none is the peer's fault.
    rnr_retries: 0,
    ..cm::Options::DEFAULT
};

impl<D: Control> Sdp<'_, D> {
    /// Makes a socket, which the next poll starts on.
    #[inline(never)]
    pub(crate) fn create(&mut self) -> Option<(Key, &mut SocketState<D>)> {
        let key = (self.sockets).insert_with(|key| SocketState::new(key, self.config.options))?;
        self.busy.push(&mut self.sockets, key);
        Some((key, self.sockets.get_mut(key)?))
    }

    fn greeting(&self, version: u8) -> Greeting {
        Greeting {
            version,
            buffers: self.config.receive_buffers.into(),
            buffer_size: self.config.buffer_size.into(),
        }
    }

    /// Makes a socket's buffers and queue pair, for the manager to connect.
    fn equip(
        &mut self,
        device: &mut D,
        key: Key,
    ) -> Result<(&mut SocketState<D>, D::Qp, Qpn), Error> {
        let cq = self.cq(device, key)?;
        let socket = self.sockets.get_mut(key).ok_or(Error::Closed)?;
        let (qp, qpn) = socket.equip(device, &self.config, cq)?;
        Ok((socket, qp, qpn))
    }

    /// Makes a socket's request or reply, if that is its chore.
    pub(super) fn greet(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        resolver: &mut impl Resolver<D>,
        key: Key,
    ) -> Option<()> {
        let outcome = match self.sockets.get_mut(key)?.phase {
            Phase::Starting => self.request(cx, resolver, key),
            Phase::Requested => self.reply(cx, resolver, key),
            _ => Ok(()),
        };
        let (error, socket) = (outcome.err()?, self.sockets.get_mut(key)?);
        match socket.phase {
            Phase::Requested => reject(cx, socket, error),
            _ => socket.fail(error),
        }
        Some(())
    }

    /// Looks for a socket's peer and, if it is found, sends Hello.
    #[inline(never)]
    fn request(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        resolver: &mut impl Resolver<D>,
        key: Key,
    ) -> Result<(), Error> {
        if self.device_failed {
            return Err(verbs::Error::Device.into());
        }
        let greeting = self.greeting(self.config.version as u8);
        let socket = self.sockets.get_mut(key).ok_or(Error::Closed)?;
        let destination = socket.remote.ip.to_core();
        socket.local.ip = resolver
            .source(destination)
            .ok_or(Error::Unreachable)?
            .into();
        socket.local.port = FIRST_DYNAMIC_PORT | key.position() as u16;
        let resolution = resolver.resolve(cx, destination);
        let path = match &resolution {
            Resolution::Found(path) => path,
            Resolution::Unreachable => return Err(Error::Unreachable),
            Resolution::Pending => {
                socket.phase = Phase::Resolving;
                self.awaited.get_or_insert(resolver.epoch());
                return Ok(());
            }
        };
        let hello = Hello::new(greeting, &socket.local, &socket.remote.ip);
        let (socket, qp, qpn) = self.equip(cx.device, key)?;
        let endpoint = endpoint(qp, qpn, hello.as_bytes());
        let service = wire::service(socket.remote.port);
        match cx.connect(path, service, &endpoint, Token(key.to_bits())) {
            Ok(connection) => socket.cm = Some(connection),
            // Connections that have just ended still hold the manager's slots, or the link blinked.
            Err(crate::Error::Full | crate::Error::PortDown) => {
                socket.pause(cx);
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        }
        socket.await_greeting(cx.device)
    }

    /// Answers a Hello with HelloAck.
    #[inline(never)]
    fn reply(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        resolver: &mut impl Resolver<D>,
        key: Key,
    ) -> Result<(), Error> {
        let socket = self.sockets.get_mut(key).ok_or(Error::Closed)?;
        let (Some(connection), Some(listener)) = (socket.cm, socket.listener) else {
            return Err(Error::Closed);
        };
        socket.local.port = self.listeners.get(listener).ok_or(Error::Closed)?.port;
        let peer = cx.peer(connection).ok_or(Error::Reset)?;
        let greeting = Hello::parse(peer.private_data, &mut socket.remote, &mut socket.local.ip)?;
        if !resolver.is_local(socket.local.ip.to_core(), &peer.path) {
            return Err(Error::Refused);
        }
        let ack = self.greeting(greeting.version).emit_ack();
        let (socket, qp, qpn) = self.equip(cx.device, key)?;
        let endpoint = endpoint(qp, qpn, ack.as_bytes());
        cx.accept(connection, &endpoint, Token(key.to_bits()))?;
        socket.greet(greeting, &cx.peer(connection).ok_or(Error::Reset)?);
        socket.await_greeting(cx.device)
    }

    #[inline(never)]
    pub(super) fn handle_news(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        resolver: &mut impl Resolver<D>,
        event: cm::Event,
    ) {
        if let Some(listener) = Self::listener_of(event.token) {
            return match event.kind {
                EventKind::Requested => self.admit(cx, listener, event.connection),
                // The request was withdrawn. Its socket finds that out when its turn comes.
                _ => cx.release(event.connection),
            };
        }
        let key = Key::from_bits(event.token.0);
        let Some((key, socket)) = key.and_then(|key| Some((key, self.sockets.get_mut(key)?)))
        else {
            return;
        };
        match event.kind {
            EventKind::Replied if socket.phase == Phase::Greeting => {
                if let Err(error) = confirm(cx, socket, event.connection) {
                    reject(cx, socket, error);
                }
            }
            EventKind::Established => self.establish(key),
            EventKind::Closed(cause) => closed(cx, resolver, socket, cause),
            _ => {}
        }
        self.busy.push(&mut self.sockets, key);
    }
}

fn endpoint<Qp>(qp: Qp, qpn: Qpn, private_data: &[u8]) -> Endpoint<'_, Qp> {
    Endpoint {
        qp,
        qpn,
        private_data,
        options: OPTIONS,
    }
}

fn confirm<D: Control>(
    cx: &mut Context<'_, '_, D>,
    socket: &mut SocketState<D>,
    connection: cm::Connection,
) -> Result<(), Error> {
    let peer = cx.peer(connection).ok_or(Error::Reset)?;
    socket.greet(Greeting::parse_ack(peer.private_data)?, &peer);
    // This fails only if the connection has closed since, and the news of that says why.
    let _ = cx.confirm(connection);
    Ok(())
}

/// Turns the peer's request or reply down. A lack of resources invites it to try again.
fn reject<D: Control>(cx: &mut Context<'_, '_, D>, socket: &mut SocketState<D>, error: Error) {
    let reason = match error {
        Error::Full | Error::Device(_) => RejectReason::NO_RESOURCES,
        _ => RejectReason::CONSUMER,
    };
    if let Some(connection) = socket.cm {
        // If it is too late to reject, the release that follows ends it.
        let _ = cx.reject(connection, reason, &[]);
    }
    socket.fail(error);
}

fn closed<D: Control>(
    cx: &mut Context<'_, '_, D>,
    resolver: &mut impl Resolver<D>,
    socket: &mut SocketState<D>,
    cause: Cause,
) {
    let requesting = socket.phase == Phase::Greeting && socket.owner == Owner::User;
    let error = match cause {
        Cause::Device(error) => return socket.fail(error.into()),
        Cause::TimedOut | Cause::PathLost if requesting => {
            resolver.forget(socket.remote.ip.to_core());
            return socket.pause(cx);
        }
        Cause::Stale
        | Cause::Rejected(RejectReason::NO_RESOURCES | RejectReason::STALE_CONNECTION)
            if requesting =>
        {
            return socket.pause(cx);
        }
        Cause::Rejected(_) if requesting => Some(Error::Refused),
        Cause::TimedOut => Some(Error::TimedOut),
        Cause::PathLost => Some(Error::Unreachable),
        // The completions still to come say whether this was a proper close, and if not, why.
        Cause::Disconnected | Cause::QpFailed => None,
        _ => Some(Error::Reset),
    };
    match socket.is_connecting() {
        true => socket.fail(error.unwrap_or(Error::Reset)),
        false => socket.drain(error),
    }
}
