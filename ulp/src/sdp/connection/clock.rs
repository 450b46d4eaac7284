//! A connection's deadlines, and what it does when one comes.

use core::mem;

use tavor_ib::verbs::{Control, RemoteMemory};
use tavor_ib::{Duration, Instant, RemoteKey};

use super::{Owner, Phase, SocketState, Work};
use crate::Context;
use crate::mad::Span;
use crate::sdp::{Error, Options};
use crate::tools::NEVER;

/// How long an advert may stand idle before its bytes are sent the plain way.
const ADVERT_PATIENCE: Span = Span::of(Duration::from_millis(100));

/// How long a failed queue pair may take to flush, or AbortConn to arrive.
const LAST_WORDS: Duration = Duration::from_secs(10);

/// The least pause before asking a busy listener again, about 17 ms. It doubles five times.
const PAUSE: Span = Span(1 << 12);

/// What the deadlines are counted from. Only a poll knows the time, so other calls leave marks.
pub(super) struct Clock {
    /// When a message last moved; while connecting, when that began.
    active: Instant,
    probed: Instant,
    /// When the pause before another request, or the wait on an advert, is over.
    alarm: Instant,
    /// Whether a deadline may have come closer, and whether the wait on an advert begins anew.
    stale: bool,
    advert: bool,
    pauses: u8,
    pub(super) probing: bool,
}

impl Clock {
    pub(super) const fn new() -> Self {
        Self {
            active: Instant::ZERO,
            probed: Instant::ZERO,
            alarm: NEVER,
            stale: true,
            advert: false,
            pauses: 0,
            probing: false,
        }
    }
}

impl<D: Control> SocketState<D> {
    /// Gives this attempt to connect up, and makes another after a pause that grows each time.
    pub(crate) fn pause(&mut self, cx: &mut Context<'_, '_, D>) {
        self.dismantle(cx);
        // Chance spreads those who were turned away together, so that they do not return together.
        let least = PAUSE.0 << self.clock.pauses.min(5);
        let pause = Span(least | cx.random() & (least - 1));
        self.clock.pauses = self.clock.pauses.saturating_add(1);
        self.clock.alarm = cx.now + pause;
        self.phase = Phase::Pausing;
        self.retime();
    }

    /// Has the next poll work out the deadline again.
    pub(crate) fn retime(&mut self) {
        self.clock.stale = true;
        self.wants_poll = true;
    }

    pub(super) fn time_advert(&mut self) {
        self.clock.advert = true;
        self.retime();
    }

    /// Turns the marks into times, and says whether [`Self::deadline`] may have come closer.
    #[inline(always)]
    pub(super) fn keep_time(&mut self, now: Instant) -> bool {
        if !self.is_connecting() || self.local.port == 0 {
            self.clock.active = now;
        }
        if mem::take(&mut self.clock.advert) {
            self.clock.alarm = now + ADVERT_PATIENCE;
        }
        // Lingering begins with whichever completion is the last.
        mem::take(&mut self.clock.stale) || self.outgoing.is_closed()
    }

    /// When it gives up, if nothing happens.
    fn expiry(&self) -> Instant {
        let Options {
            linger,
            idle_timeout,
            connect_timeout,
            ..
        } = &self.options;
        let after = |span| after(self.clock.active, span);
        match self.phase {
            Phase::Open => {
                let unwanted = self.owner == Owner::Nobody || self.incoming.closed;
                let lingers = unwanted && self.outgoing.is_closed() && self.outgoing.in_flight == 0;
                after(idle_timeout.as_ref()).min(after(lingers.then_some(linger)))
            }
            Phase::Aborting | Phase::Draining => after(Some(&LAST_WORDS)),
            Phase::Ending | Phase::Ended => NEVER,
            _ => after(Some(connect_timeout)),
        }
    }

    fn next_probe(&self) -> Instant {
        let interval = self
            .options
            .keepalive
            .as_ref()
            .filter(|_| self.phase == Phase::Open);
        after(self.clock.active.max(self.clock.probed), interval)
    }

    /// When to call [`Self::expire`]. Traffic puts deadlines off without telling anybody, so that
    /// a message never touches the timers; the call then finds nothing to do.
    pub(crate) fn deadline(&self) -> Instant {
        self.clock.alarm.min(self.next_probe()).min(self.expiry())
    }

    #[inline(never)]
    pub(crate) fn expire(&mut self, device: &mut D, now: Instant) {
        if self.expiry() <= now {
            self.fail(match self.phase {
                Phase::Resolving => Error::Unreachable,
                _ => Error::TimedOut,
            });
        }
        if self.clock.alarm <= now {
            self.clock.alarm = NEVER;
            if self.phase == Phase::Pausing {
                self.phase = Phase::Starting;
                self.wants_poll = true;
            }
            self.cancel_source_advert();
            self.sink.decline();
            self.transmit(device);
        }
        if self.next_probe() <= now {
            self.clock.probed = now;
            self.probe(device);
        }
    }

    /// Sends an empty RDMA write, which the peer's adapter acknowledges and its host never sees.
    fn probe(&mut self, device: &mut D) {
        let Some(qp) = self.qp.filter(|_| !self.clock.probing) else {
            return;
        };
        let nowhere = RemoteMemory {
            address: 0,
            key: RemoteKey(0),
        };
        match device.write(qp, None, nowhere, Work::Probe.tag(self.key)) {
            Ok(()) => {
                self.outstanding += 1;
                self.clock.probing = true;
            }
            Err(refused) => self.fail(refused.error.into()),
        }
    }
}

/// The end of `span`, if there is one.
#[inline(never)]
fn after(start: Instant, span: Option<&Duration>) -> Instant {
    span.map_or(NEVER, |&span| start + span)
}
