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
use crate::teardown::destroy_cq;
use crate::tools::{Key, NEVER, Queue, Table, Walk};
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
    device_failed: bool,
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
            sockets: Table::empty(),
            listeners: Table::empty(),
            config: Config::DEFAULT,
            cqs: heapless::Vec::new(),
            failed_cqs: 0,
            device_failed: false,
            busy: Queue::new(),
            chores: Queue::new(),
            ready: Queue::new(),
            behind: false,
            awaited: None,
        }
    }

    /// Gives [`Self::off`] its settings and its room.
    pub(crate) fn enable(
        &mut self,
        device: &D,
        config: Config,
        storage: Storage<'s, D>,
    ) -> Result<(), Error> {
        self.config = config.fit(&device.limits())?;
        self.sockets = Table::new(storage.sockets);
        self.listeners = Table::new(storage.listeners);
        Ok(())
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
            self.resume_searches();
        }
        while let Some(key) = self.busy.pop(&mut self.sockets) {
            self.attend(cx, key);
            worked = true;
        }
        if self.sockets.poll_at() <= cx.now || !self.chores.is_empty() {
            self.keep_house(cx, resolver);
            worked = true;
        }
        worked
    }

    #[inline]
    pub(crate) fn poll_at(&self) -> Instant {
        match self.behind || !self.busy.is_empty() || !self.chores.is_empty() {
            true => Instant::ZERO,
            false => self.sockets.poll_at(),
        }
    }

    pub(crate) fn arm(&mut self, device: &mut D) -> Result<(), verbs::Error> {
        (self.cqs.iter()).try_for_each(|&cq| device.arm(cq, Notify::Next))
    }

    /// Resets every connection and frees everything. It can then only be dropped.
    pub(crate) fn shutdown(&mut self, cx: &mut Context<'_, '_, D>) -> Result<(), verbs::Error> {
        let (mut listeners, mut sockets) = (Walk::START, Walk::START);
        while let Some(key) = listeners.next(&self.listeners) {
            self.unlisten(cx, key);
        }
        while let Some(key) = sockets.next(&self.sockets) {
            self.discard(cx, key);
        }
        let destroyed = self.cqs.iter().map(|&cq| destroy_cq(cx.device, cq));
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
                        self.fail_sockets(Some(cq), error);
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

    /// Has the sockets that wait for the resolver ask it again.
    #[cold]
    fn resume_searches(&mut self) {
        let mut walk = Walk::START;
        while let Some(key) = walk.next(&self.sockets) {
            if let Some(socket) = self.sockets.get_mut(key)
                && socket.phase == Phase::Resolving
            {
                socket.phase = Phase::Starting;
                self.busy.push(&mut self.sockets, key);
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
            let deadline = socket.deadline().min(self.sockets.due_at(key));
            self.sockets.schedule(key, deadline);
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
                self.sockets.schedule(key, deadline);
                if busy {
                    self.attend(cx, key);
                }
            }
        }
        while !self.chores.is_empty()
            && cx.spend(CHORE)
            && let Some(key) = self.chores.pop(&mut self.sockets)
        {
            self.greet(cx, resolver, key);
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
        let listener = socket.listener;
        if socket.owner == Owner::User || listed {
            return self.sockets.schedule(key, NEVER);
        }
        socket.free_buffers(cx.device);
        self.leave_backlog(listener);
        self.busy.remove(&mut self.sockets, key);
        self.chores.remove(&mut self.sockets, key);
        self.sockets.discard(key);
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
