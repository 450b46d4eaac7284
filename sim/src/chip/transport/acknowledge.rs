//! What responses, and their absence, do to a reliable requester.

use tavor_hca::hw::control::MigrationCode;
use tavor_hca::hw::queue::SendOpcode;
use tavor_ib::packet::{Nak, Operation, Syndrome, View};
use tavor_ib::verbs::Status;
use tavor_ib::{Duration, Instant, Psn, RnrTimer};

use super::Qp;
use super::request::sink_offset;
use super::sends::Timer;
use crate::chip::engine::Engine;

const ENDLESS_RNR_RETRIES: u8 = 7;

impl Qp {
    #[inline]
    pub(super) fn accept_response(
        &mut self,
        engine: &mut Engine,
        now: Instant,
        operation: Operation,
        packet: &View<'_>,
    ) {
        let oldest = self.sends.unacknowledged;
        let position = oldest + u64::from((packet.bth.psn() - oldest as u32).get());
        let syndrome = packet.aeth().map(|aeth| aeth.syndrome());
        if position >= self.sends.unsent || syndrome == Some(None) {
            return;
        }
        // An ACK covers its own packet; any other response covers those before it.
        let syndrome = syndrome
            .flatten()
            .filter(|_| operation == Operation::Acknowledge);
        let covered = position + u64::from(matches!(syndrome, Some(Syndrome::Ack(_))));
        let reached = self.acknowledge(engine, covered);
        let result = match syndrome {
            None if reached => self.accept_data(engine, operation, packet),
            _ => Ok(()),
        };
        if self.sends.unacknowledged != oldest {
            self.note_progress(engine, now);
        }

        match (result, syndrome) {
            (Err(status), _) => self.fail_send(engine, status),
            _ if !reached && self.sends.recovering => {}
            _ if !reached => self.retry(engine),
            (_, None | Some(Syndrome::Ack(_))) => {}
            (_, Some(Syndrome::Nak(nak))) => match nak {
                Nak::Sequence if matches!(self.sends.timer, Timer::NotReady(_)) => {}
                Nak::Sequence => self.retry(engine),
                Nak::InvalidRequest => self.fail_send(engine, Status::RemoteInvalidRequest),
                Nak::RemoteAccess => self.fail_send(engine, Status::RemoteAccess),
                Nak::RemoteOperation => self.fail_send(engine, Status::RemoteOperation),
            },
            (_, Some(Syndrome::ReceiverNotReady(wait))) => self.hold_back(engine, now, wait),
        }
    }

    /// Takes the packets before `end` as acknowledged. Returns false if it stopped short, at a read
    /// or an atomic whose own response has been lost.
    #[inline]
    fn acknowledge(&mut self, engine: &mut Engine, end: u64) -> bool {
        while self.sends.unacknowledged < end {
            match self.sends.queue.front() {
                Some(oldest) if !oldest.awaits_data() => {
                    self.advance(engine, end.min(oldest.end), oldest.end);
                }
                _ => return false,
            }
        }
        true
    }

    /// Moves within the oldest request, or to its `end`.
    #[inline]
    fn advance(&mut self, engine: &mut Engine, to: u64, end: u64) {
        let sends = &mut self.sends;
        sends.unacknowledged = to;
        if sends.next < to {
            (sends.next, sends.loaded) = (to, false);
        }
        if to == end {
            self.finish_send(engine);
        }
    }

    /// Stores the response that the oldest request is waiting for.
    fn accept_data(
        &mut self,
        engine: &mut Engine,
        operation: Operation,
        packet: &View<'_>,
    ) -> Result<(), Status> {
        let sends = &mut self.sends;
        let request = *sends.queue.front().ok_or(Status::BadResponse)?;
        let position = sends.unacknowledged;
        let done = (position - request.first) as usize * self.mtu.bytes();
        let word;
        let data = match (request.opcode, packet.original()) {
            (Some(SendOpcode::Read), None) => packet.payload,
            (Some(SendOpcode::CompareSwap | SendOpcode::FetchAdd), Some(original)) => {
                word = engine.host_order()(original).to_ne_bytes();
                &word
            }
            _ => return Err(Status::BadResponse),
        };
        if data.len() != self.mtu.bytes().min(request.length as usize - done) {
            return Err(Status::LocalLength);
        }
        if operation.is_read_response() && operation.is_last() != (position + 1 == request.end) {
            return Err(Status::BadResponse);
        }
        if !std::mem::replace(&mut sends.filling, true) {
            sends.sink.load(engine, &sends.source, request.posted)?;
            sends.sink.open_scatter(sink_offset(&request))?;
        }
        sends.sink.scatter(engine, &sends.source, data)?;
        self.advance(engine, position + 1, request.end);
        Ok(())
    }

    #[inline]
    fn note_progress(&mut self, engine: &mut Engine, now: Instant) {
        self.refill_retries();
        (self.sends.recovering, self.sends.timer) = (false, Timer::Off);
        if self.sends.next > self.sends.unacknowledged {
            self.await_response(engine, now);
        }
        if self.sends.current < self.sends.queue.len() {
            self.wake(engine);
        }
    }

    #[inline]
    pub(super) fn refill_retries(&mut self) {
        self.sends.retries_left = self.context.requester.retries();
        self.sends.rnr_retries_left = self.context.primary.link.rnr_retries();
    }

    /// Sends again from the oldest packet that is not acknowledged, on the alternate path if this
    /// one has had all its chances.
    #[cold]
    fn retry(&mut self, engine: &mut Engine) {
        if self.sends.retries_left > 0 {
            self.sends.retries_left -= 1;
        } else if self.context.flags.migration() == MigrationCode::ARMED {
            self.migrate(engine);
        } else {
            return self.fail_send(engine, Status::RetriesExhausted);
        }
        let psn = Psn::new(self.sends.unacknowledged as u32);
        engine
            .log
            .trace(|| format!("{} sends again from PSN {psn}", self.object()));
        self.sends.rewind();
        self.sends.recovering = true;
        self.wake(engine);
    }

    #[cold]
    fn hold_back(&mut self, engine: &mut Engine, now: Instant, wait: RnrTimer) {
        match self.sends.rnr_retries_left {
            _ if matches!(self.sends.timer, Timer::NotReady(_)) => return,
            0 => return self.fail_send(engine, Status::RnrRetriesExhausted),
            ENDLESS_RNR_RETRIES => {}
            _ => self.sends.rnr_retries_left -= 1,
        }
        // The peer is alive, so earlier losses no longer count against the path.
        self.sends.retries_left = self.context.requester.retries();
        self.sends.rewind();
        self.set_timer(engine, Timer::NotReady, now + wait.duration());
    }

    #[inline]
    pub(super) fn await_response(&mut self, engine: &mut Engine, now: Instant) {
        let timeout = self.context.primary.limits.ack_timeout();
        if timeout.get() != 0 {
            self.set_timer(engine, Timer::Response, now + timeout.duration());
        }
    }

    /// The timer moves with every packet, so its alarm is only ever brought forward; one that turns
    /// out to be early is set again.
    #[inline(always)]
    fn set_timer(&mut self, engine: &mut Engine, timer: fn(Instant) -> Timer, time: Instant) {
        self.sends.timer = timer(time);
        if self.alarm.is_none_or(|alarm| time < alarm) {
            engine
                .schedule
                .move_alarm(self.number, self.alarm.replace(time), Some(time));
        }
    }

    pub(crate) fn ring_alarm(&mut self, engine: &mut Engine, now: Instant) {
        self.alarm = None;
        match self.sends.timer {
            Timer::Off => {}
            Timer::Response(time) if now < time => self.set_timer(engine, Timer::Response, time),
            Timer::NotReady(time) if now < time => self.set_timer(engine, Timer::NotReady, time),
            Timer::Response(_) => {
                self.set_timer(engine, Timer::Grace, now + Duration::from_nanos(1))
            }
            Timer::Grace(_) => self.retry(engine),
            Timer::NotReady(_) => {
                self.sends.timer = Timer::Off;
                self.wake(engine);
            }
        }
        self.settle(engine);
    }
}
