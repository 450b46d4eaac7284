//! The owner of QP1 and of the device's events.

use core::fmt;
use core::marker::PhantomData;
use core::task::Waker;

use heapless::Deque;
use tavor_ib::Instant;
use tavor_ib::mad::Mad;
use tavor_ib::verbs::{Control, Event, MadAddress};

use crate::context::Client;
use crate::mad::Exchanges;
use crate::ports::Ports;
use crate::tools::{NEVER, WakerSlot};
use crate::{Context, Storage, mad};

/// The control verbs that one client may issue in one poll, give or take its last step.
pub(crate) const VERBS_PER_POLL: u32 = 16;
/// The most datagrams, and the most events, that one poll takes.
const INPUTS_PER_POLL: usize = 32;
/// How many device events are kept for the user.
const KEPT_EVENTS: usize = 16;

/// Management datagrams, the subnet administrator's client and the connection manager, for a
/// program with queue pairs of its own. A `Stack` has one inside.
///
/// A device has at most one, as it takes every datagram on QP1 and every event. In a loop:
///
/// 1. [`poll`](Self::poll);
/// 2. take the news and make calls through [`context`](Self::context);
/// 3. sleep until an interrupt or [`poll_at`](Self::poll_at).
pub struct Management<'s, D: Control> {
    pub(crate) requests: Exchanges<'s, mad::Answered>,
    #[cfg(feature = "sa")]
    pub(crate) queries: Exchanges<'s, crate::sa::Query>,
    #[cfg(feature = "cm")]
    pub(crate) cm: crate::cm::Manager<'s, D::Qp>,
    pub(crate) ports: Ports,
    pub(crate) random: fastrand::Rng,
    pub(crate) budget: u32,
    pub(crate) poll_requested: bool,
    pub(crate) poller: WakerSlot,
    now: Instant,
    events: Deque<Event, KEPT_EVENTS>,
    lost_events: u32,
    device: PhantomData<fn(D)>,
}

impl<'s, D: Control> Management<'s, D> {
    /// Takes charge of QP1 of `device`.
    ///
    /// `seed` must differ from boot to boot: take it from a random source, a real-time clock or a
    /// cycle counter. Connection IDs and sequence numbers derive from it, and a peer that still
    /// remembers the last boot's connections ignores requests that repeat their IDs.
    #[inline(never)]
    pub fn new(device: &D, storage: Storage<'s, D>, seed: u64) -> Self {
        let seed = seed ^ device.limits().node_guid.0.rotate_left(32);
        Self {
            requests: Exchanges::new(storage.requests),
            #[cfg(feature = "sa")]
            queries: Exchanges::new(storage.queries),
            #[cfg(feature = "cm")]
            cm: crate::cm::Manager::new(storage.connections, storage.listeners, seed),
            ports: Ports::default(),
            random: fastrand::Rng::with_seed(seed),
            budget: VERBS_PER_POLL,
            poll_requested: true,
            poller: WakerSlot::new(),
            now: Instant::ZERO,
            events: Deque::new(),
            lost_events: 0,
            device: PhantomData,
        }
    }

    /// Where requests, lookups, joins and connections are started, and their news is taken.
    #[inline]
    pub fn context<'a>(&'a mut self, device: &'a mut D) -> Context<'a, 's, D> {
        self.context_of(Client::USER, device)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn context_of<'a>(
        &'a mut self,
        client: Client,
        device: &'a mut D,
    ) -> Context<'a, 's, D> {
        self.budget = VERBS_PER_POLL;
        Context {
            device,
            now: self.now,
            management: self,
            client,
        }
    }

    /// Does a bounded amount of whatever is to be done, and says whether there may be news.
    pub fn poll(&mut self, device: &mut D, now: Instant) -> bool {
        let cx = &mut self.begin_poll(device, now);
        let progress = cx.take_input(|_, _| false);
        cx.transmit();
        progress
    }

    /// When the next poll is due, unless an interrupt comes first. It may be in the past.
    #[inline]
    pub fn poll_at(&self, device: &D) -> Option<Instant> {
        Some(self.due_at(device)).filter(|&at| at != NEVER)
    }

    #[inline]
    pub(crate) fn due_at(&self, device: &D) -> Instant {
        if self.poll_requested {
            return Instant::ZERO;
        }
        let at = device
            .poll_at()
            .unwrap_or(NEVER)
            .min(self.requests.poll_at());
        #[cfg(feature = "sa")]
        let at = at.min(self.queries.poll_at());
        #[cfg(feature = "cm")]
        let at = at.min(self.cm.connections.poll_at());
        at
    }

    /// Names the task to wake, once, when a call makes a poll due sooner than `poll_at` said.
    pub fn register_waker(&mut self, waker: &Waker) {
        self.poller.register(waker);
    }

    /// Takes the oldest device event that concerns a port, the device or the caller's own objects.
    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// How many events were dropped, oldest first, because 16 newer ones had not been taken.
    pub fn lost_events(&self) -> u32 {
        self.lost_events
    }

    /// Releases every connection and leaves every group, telling each peer once without waiting
    /// for its answer, as far as QP1 has room. Queue pairs stay the caller's to destroy.
    pub fn shutdown(mut self, device: &mut D) {
        self.context(device).stop();
    }

    /// The context that a poll works through.
    #[inline]
    pub(crate) fn begin_poll<'a>(
        &'a mut self,
        device: &'a mut D,
        now: Instant,
    ) -> Context<'a, 's, D> {
        // What is never due must not come due at the clock's last moment.
        const LATEST: Instant = Instant::from_nanos(NEVER.as_nanos() - 1);
        (self.now, self.poll_requested) = (now.min(LATEST), false);
        self.context(device)
    }

    fn keep(&mut self, event: Event) {
        if self.events.is_full() {
            self.events.pop_front();
            self.lost_events = self.lost_events.saturating_add(1);
        }
        // There is room now.
        let _ = self.events.push_back(event);
    }
}

impl<D: Control> Context<'_, '_, D> {
    /// Handles events, datagrams and timers. Each event is offered to `claim` as well, and kept for
    /// the user unless it concerns only a protocol.
    #[inline]
    pub(crate) fn take_input(&mut self, mut claim: impl FnMut(&mut Self, Event) -> bool) -> bool {
        let mut events = 0;
        while let Some(event) = self.device.poll_event(self.now) {
            log!(debug, "{}", event);
            if !(self.handle_event(event) | claim(self, event)) {
                self.management.keep(event);
            }
            self.turn_to(Client::USER);
            events += 1;
            if events == INPUTS_PER_POLL {
                self.management.poll_requested = true;
                break;
            }
        }
        // Answers first, so that one that came while the host was busy beats its own timeout.
        let progress = self.receive_datagrams() | self.expire_requests() | (events > 0);
        #[cfg(feature = "sa")]
        let progress = progress | self.expire_queries();
        #[cfg(feature = "cm")]
        let progress = progress | self.turn_to(Client::USER).advance_connections();
        progress
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn transmit(&mut self) {
        let Self {
            management,
            device,
            now,
            ..
        } = self;
        management.requests.transmit(*device, *now);
        #[cfg(feature = "sa")]
        management.queries.transmit(*device, *now);
        #[cfg(feature = "cm")]
        management.cm.connections.transmit(*device, *now);
    }

    /// Releases every connection and leaves every group.
    pub(crate) fn stop(&mut self) {
        #[cfg(feature = "cm")]
        self.release_all();
        #[cfg(feature = "sa")]
        self.leave_all();
        self.transmit();
    }

    /// Says whether the event is of no concern to the user.
    #[inline(never)]
    fn handle_event(&mut self, event: Event) -> bool {
        if let Some(port) = self.management.ports.note(event) {
            log!(info, "port {} changed", port);
            #[cfg(feature = "sa")]
            self.repeat_queries(port);
            #[cfg(feature = "cm")]
            self.management.cm.audit();
        }
        cfg_select! {
            feature = "cm" => self.handle_connection_event(event),
            _ => false,
        }
    }

    #[inline(never)]
    fn receive_datagrams(&mut self) -> bool {
        let mut mad = Mad::default();
        for taken in 0..INPUTS_PER_POLL {
            if self.management.budget == 0 {
                break;
            }
            let Some(from) = self.device.receive_mad(mad.bytes_mut()) else {
                return taken > 0;
            };
            self.dispatch(&from, &mut mad);
        }
        self.request_poll();
        true
    }

    #[inline(never)]
    fn dispatch(&mut self, from: &MadAddress, mad: &mut Mad) {
        if mad.header.method.is_response() {
            #[cfg(feature = "sa")]
            self.receive_answer(from, mad);
            self.receive_response(from, mad);
            return;
        }
        #[cfg(feature = "cm")]
        self.receive_message(from, mad);
        mad::decline(self.device, from, mad);
    }
}

impl<D: Control> fmt::Debug for Management<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Management").finish_non_exhaustive()
    }
}
