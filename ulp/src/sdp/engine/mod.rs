//! All of a stack's sockets: whose turn it is, and their dealings with the connection manager.

mod greeting;
mod listener;
mod queues;

use core::fmt;

use tavor_ib::Instant;
use tavor_ib::verbs::{self, Control, Notify};

pub(super) use listener::ListenerState;

use super::connection::{Owner, Phase, SocketState};
use super::{Config, Error, Storage};
use crate::tools::{Key, Queue, Store, Table};
use crate::{Context, Resolver};

/// How many completions one poll takes from each queue.
const COMPLETIONS: usize = 256;

/// About how many control verbs it takes to set a connection up, or to take it down.
const CHORE: u32 = 4;

/// Sockets share one completion queue, unless the device's are too short for that.
const MAX_CQS: usize = 8;

/// Sockets that the user is to be told of: those that are ready, or a listener's to be accepted.
type News = Queue<2>;

/// The SDP protocol. A poll costs time only for the sockets to which something has happened.
pub(crate) struct Sdp<'s, D: Control> {
    pub(super) sockets: Table<'s, SocketState<D>>,
    listeners: Table<'s, ListenerState>,
    config: Config,
    cqs: heapless::Vec<D::Cq, MAX_CQS>,
    /// A bit for each of those that has failed.
    failed_cqs: u8,
    /// Sockets that have had a completion or a call since they were last attended to.
    busy: Queue<0>,
    /// Sockets that wait for leave to issue control verbs.
    chores: Queue<1>,
    pub(super) ready: News,
    /// Whether the last poll left completions behind.
    behind: bool,
    /// The resolver's epoch, if any socket waits for it to change.
    awaited: Option<u32>,
}

impl<'s, D: Control> Sdp<'s, D> {
    /// The protocol with room for no socket and no listener.
    pub(crate) fn off() -> Self {
        Self {
            sockets: Table::new(Store::Borrowed(&mut [])),
            listeners: Table::new(Store::Borrowed(&mut [])),
            config: Config::DEFAULT,
            cqs: heapless::Vec::new(),
            failed_cqs: 0,
            busy: Queue::new(),
            chores: Queue::new(),
            ready: Queue::new(),
            behind: false,
            awaited: None,
        }
    }

    pub(crate) fn new(
        cx: &mut Context<'_, '_, D>,
        config: Config,
        storage: Storage<'s, D>,
    ) -> Result<Self, Error> {
        Ok(Self {
            config: config.fit(&cx.device.limits())?,
            sockets: Table::new(storage.sockets),
            listeners: Table::new(storage.listeners),
            ..Self::off()
        })
    }

    /// Does a bounded amount of work, and says whether there was any.
    #[inline]
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_, '_, D>,
        resolver: &mut impl Resolver<D>,
    ) -> bool {
        let mut worked = false;
        while let Some(event) = cx.next_connection_event() {
            self.handle_news(cx, resolver, event);
            worked = true;
        }
        worked |= self.take_completions(cx);
        if self.awaited.take_if(|it| *it != resolver.epoch()).is_some() {
            self.for_each(|socket| {
                if socket.phase == Phase::Resolving {
                    socket.phase = Phase::Starting;
                    socket.wants_poll = true;
                }
            });
        }
        while let Some(key) = self.busy.pop(&mut self.sockets) {
            self.attend(cx, key);
            worked = true;
        }
        if self.sockets.is_due(cx.now) || !self.chores.is_empty() {
            self.keep_house(cx, resolver);
            worked = true;
        }
        worked
    }

    #[inline]
    pub(crate) fn poll_at(&self) -> Option<Instant> {
        match self.behind || !self.busy.is_empty() || !self.chores.is_empty() {
            true => Some(Instant::ZERO),
            false => self.sockets.next_deadline(),
        }
    }

    pub(crate) fn arm(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        (self.cqs.iter()).try_for_each(|&cq| device.arm(cq, Notify::Next))
    }

    /// Resets every connection and frees everything.
    pub(crate) fn shutdown(mut self, cx: &mut Context<'_, '_, D>) -> Result<(), verbs::Error> {
        for position in 0..self.listeners.capacity() {
            if let Some(key) = self.listeners.key_at(position) {
                self.unlisten(cx, key);
            }
        }
        for position in 0..self.sockets.capacity() {
            if let Some(key) = self.sockets.key_at(position) {
                self.discard(cx, key);
            }
        }
        let destroyed = self.cqs.iter().map(|&cq| cx.device.destroy_cq(cq));
        destroyed.fold(Ok(()), Result::and)
    }

    #[inline]
    fn take_completions(&mut self, cx: &mut Context<'_, '_, D>) -> bool {
        let mut worked = false;
        self.behind = false;
        for position in 0..MAX_CQS {
            let Some(&cq) = self.cqs.get(position) else {
                break;
            };
            let mut budget = COMPLETIONS;
            while budget > 0 {
                match cx.device.poll(cq) {
                    Ok(Some(completion)) => self.complete(cx, completion),
                    Ok(None) => break,
                    Err(error) => {
                        // Somebody's completion is lost, and nothing says whose.
                        self.for_each(|socket| socket.fail(error.into()));
                        break;
                    }
                }
                budget -= 1;
            }
            worked |= budget < COMPLETIONS;
            self.behind |= budget == 0;
        }
        worked
    }

    #[inline]
    fn complete(&mut self, cx: &mut Context<'_, '_, D>, done: verbs::Completion<D::Buffer>) {
        let Some(key) = Key::from_bits(done.tag.0) else {
            return;
        };
        let mut socket = self.sockets.get_mut(key);
        if let Some(early) = &socket
            && let (Phase::Greeting, Some(connection)) = (early.phase, early.cm)
            && done.status == verbs::Status::Success
        {
            // Data has overtaken the manager's last message.
            cx.data_arrived(connection);
            self.establish(key);
            socket = self.sockets.get_mut(key);
        }
        if socket.is_some_and(|socket| socket.complete(cx.device, done)) {
            self.busy.push(&mut self.sockets, key);
        }
    }

    /// Has the next poll attend to a socket.
    pub(super) fn schedule(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        if self.busy.push(&mut self.sockets, key) {
            cx.request_poll();
        }
    }

    /// Changes any sockets, for what is too rare to deserve an index.
    #[cold]
    fn for_each(&mut self, mut change: impl FnMut(&mut SocketState<D>)) {
        for position in 0..self.sockets.capacity() {
            if let Some(key) = self.sockets.key_at(position)
                && let Some(socket) = self.sockets.get_mut(key)
            {
                change(socket);
                if socket.wants_poll {
                    self.busy.push(&mut self.sockets, key);
                }
            }
        }
    }

    /// Lets a socket act on what has happened to it, and tells whoever waits for that.
    fn attend(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let Some(socket) = self.sockets.get_mut(key) else {
            return;
        };
        let retime = socket.advance(cx.device, cx.now);
        let readable = socket.is_readable() || socket.urgent().is_some() || socket.awaits_reader();
        let writable = socket.is_writable();
        if readable {
            socket.reader.wake();
        }
        if writable {
            socket.writer.wake();
        }
        let news = (readable || writable) && socket.owner == Owner::User;
        let chore = matches!(
            socket.phase,
            Phase::Starting | Phase::Requested | Phase::Ending
        );
        if retime {
            let deadline = Instant::earliest(socket.deadline(), self.sockets.deadline(key));
            self.sockets.set_deadline(key, deadline);
        }
        if news {
            self.ready.push(&mut self.sockets, key);
        }
        if chore {
            self.chores.push(&mut self.sockets, key);
        }
    }

    /// Runs the timers, and as many chores as the poll has leave for.
    #[inline(never)]
    fn keep_house(&mut self, cx: &mut Context<'_, '_, D>, resolver: &mut impl Resolver<D>) {
        for _ in 0..COMPLETIONS {
            let Some(key) = self.sockets.pop_expired(cx.now) else {
                break;
            };
            if let Some(socket) = self.sockets.get_mut(key) {
                socket.expire(cx.device, cx.now);
                let (deadline, busy) = (socket.deadline(), socket.wants_poll);
                self.sockets.set_deadline(key, deadline);
                if busy {
                    self.attend(cx, key);
                }
            }
        }
        while !self.chores.is_empty()
            && cx.spend(CHORE)
            && let Some(key) = self.chores.pop(&mut self.sockets)
        {
            match self.sockets.get(key).map(|socket| socket.phase) {
                Some(Phase::Starting) => self.request(cx, resolver, key),
                Some(Phase::Requested) => self.reply(cx, resolver, key),
                _ => {}
            }
            self.finish(cx, key);
            self.attend(cx, key);
        }
    }

    /// Ends a connection that is ending, and frees the slot of one that nobody will ask about.
    pub(super) fn finish(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        let listed = self.ready.is_queued(&self.sockets, key);
        let Some(socket) = self.sockets.get_mut(key) else {
            return;
        };
        if socket.phase == Phase::Ending {
            socket.end(cx);
        }
        if socket.phase != Phase::Ended {
            return;
        }
        let owner = socket.owner;
        if owner == Owner::User || listed {
            return self.sockets.set_deadline(key, None);
        }
        socket.free_buffers(cx.device);
        self.leave_backlog(owner);
        self.free_slot(key);
    }

    /// The socket passes through this frame, which must not lie under the device's.
    #[inline(never)]
    fn free_slot(&mut self, key: Key) {
        self.busy.remove(&mut self.sockets, key);
        self.chores.remove(&mut self.sockets, key);
        self.sockets.remove(key);
    }

    /// Takes a socket from its user, and lets it finish by itself.
    pub(super) fn close(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        self.ready.remove(&mut self.sockets, key);
        if let Some(socket) = self.sockets.get_mut(key) {
            socket.close(cx.device);
        }
        self.schedule(cx, key);
        self.finish(cx, key);
    }

    /// Resets a connection and frees its slot at once. Any lent buffer is lost.
    pub(super) fn discard(&mut self, cx: &mut Context<'_, '_, D>, key: Key) {
        if let Some(socket) = self.sockets.get_mut(key) {
            socket.fail(Error::Aborted);
        }
        self.close(cx, key);
    }
}

impl<D: Control> fmt::Debug for Sdp<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sdp")
            .field("sockets", &self.sockets)
            .field("listeners", &self.listeners)
            .finish_non_exhaustive()
    }
}
