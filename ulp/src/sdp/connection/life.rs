//! A connection's resources, and the ways in which it ends.

use tavor_ib::verbs::{Control, QpConfig, Service};
use tavor_ib::{Instant, Qpn};

use super::write::Closing;
use super::{Owner, Phase, SocketState, Work};
use crate::Context;
use crate::cm::Peer;
use crate::sdp::credit::{Class, Credits};
use crate::sdp::wire::{Extension, Flags, Greeting, Kind};
use crate::sdp::{Config, Error, ZeroCopy};
use crate::teardown::{destroy_pool, destroy_qp};

impl<D: Control> SocketState<D> {
    /// Makes the buffers and the queue pair. After a failure, [`Self::dismantle`] frees either.
    pub(crate) fn equip(
        &mut self,
        device: &mut D,
        config: &Config,
        cq: D::Cq,
    ) -> Result<(D::Qp, Qpn), Error> {
        if self.pool.is_none() {
            let count = usize::from(config.receive_buffers) + usize::from(config.send_buffers) + 1;
            self.pool = Some(device.create_pool(config.buffer_size.into(), count)?);
        }
        let (qp, qpn) = device.create_qp(&QpConfig::new(Service::Rc, cq, config.capacity()))?;
        (self.qp, self.cq) = (Some(qp), Some(cq));
        self.credits = Credits::new(config.receive_buffers.into());
        self.outgoing.limit = config.send_buffers;
        self.sink.buffer_size = config.buffer_size;
        Ok((qp, qpn))
    }

    /// Where its queue pair completes, if it has one.
    pub(crate) fn cq(&self) -> Option<D::Cq> {
        self.qp.and(self.cq)
    }

    /// Posts the buffers that our greeting promises.
    pub(crate) fn await_greeting(&mut self, device: &mut D) -> Result<(), Error> {
        self.post_receives(device, self.credits.granted())?;
        self.phase = Phase::Greeting;
        Ok(())
    }

    /// Takes the peer's greeting, and what the managers agreed on.
    pub(crate) fn greet(&mut self, greeting: Greeting, peer: &Peer<'_>) {
        self.credits.greet(greeting.buffers);
        self.outgoing.message_size = greeting.buffer_size.min(self.sink.buffer_size.into()) as u16;
        self.sink.can_read = peer.initiator_depth > 0;
        self.sink.expects_loans |= self.options.zero_copy != ZeroCopy::Off;
        self.source.readable = peer.responder_resources > 0;
    }

    pub(crate) fn establish(&mut self) {
        self.phase = Phase::Open;
        self.retime();
    }

    #[inline]
    pub(crate) fn is_closed_both_ways(&self) -> bool {
        self.incoming.closed && self.outgoing.is_closed()
    }

    /// Acts on whatever has happened, and says whether [`Self::deadline`] may have come closer.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn advance(&mut self, device: &mut D, now: Instant) -> bool {
        self.transmit(device);
        let over = match self.phase {
            // The end that closed first disconnects, once the peer has everything.
            Phase::Open => {
                self.incoming.closed
                    && matches!(
                        self.outgoing.closing,
                        Closing::First | Closing::Acknowledged
                    )
                    && self.outgoing.in_flight == 0
            }
            Phase::Aborting => self.outgoing.in_flight == 0,
            Phase::Draining => self.outstanding == 0,
            _ => false,
        };
        if over {
            self.phase = Phase::Ending;
        }
        self.wants_poll = false;
        self.keep_time(now)
    }

    /// Whether an offer waits to see if the user reads or lends a buffer.
    #[inline]
    pub(crate) fn awaits_reader(&self) -> bool {
        self.sink.has_offer()
    }

    /// Ends the connection without another message.
    pub(crate) fn fail(&mut self, error: Error) {
        if self.phase != Phase::Ended {
            self.error.get_or_insert(error);
            self.phase = Phase::Ending;
            self.wants_poll = true;
        }
    }

    /// Ends the connection, in a way that the peer cannot take for a proper close.
    pub(crate) fn abort(&mut self, device: &mut D, error: Error) {
        // After our DisConn, a bare disconnect is just what a proper close ends with.
        let must_tell = self.phase == Phase::Open && self.outgoing.is_closed();
        let told = must_tell
            && self.can_send(Class::Closing)
            && (self.send_control(device, Kind::AbortConn, Flags::new(), &Extension::new(0)))
                .is_ok();
        if self.phase != Phase::Aborting {
            self.fail(error);
        }
        if told {
            self.phase = Phase::Aborting;
            self.retime();
        }
    }

    /// Ends the connection once its failed queue pair has returned every request.
    pub(crate) fn drain(&mut self, cause: Option<Error>) {
        match self.phase {
            Phase::Open | Phase::Draining => {
                self.error = self.error.or(cause);
                self.phase = Phase::Draining;
                self.retime();
            }
            Phase::Aborting => self.phase = Phase::Ending,
            // The manager knows why a greeting failed, and will say.
            _ => {}
        }
    }

    /// Disconnects and destroys the queue pair, which closes every way into lent buffers.
    pub(super) fn dismantle(&mut self, cx: &mut Context<'_, '_, D>) {
        if let Some(connection) = self.cm.take() {
            cx.release(connection);
        }
        let device = &mut *cx.device;
        let destroyed = self.qp.take().map_or(Ok(()), |qp| {
            destroy_qp(device, qp, &mut |buffer, tag| {
                self.reclaim(Work::of(tag), buffer, false)
            })
        });
        self.outstanding = 0;
        let withdrawn = self.source.withdraw(device).and(self.sink.withdraw(device));
        if let Err(error) = withdrawn.and(destroyed.map_err(Error::Device)) {
            self.error.get_or_insert(error);
        }
    }

    /// Takes a connection that is ending to its end.
    pub(crate) fn end(&mut self, cx: &mut Context<'_, '_, D>) {
        self.dismantle(cx);
        if self.incoming.closed && self.outgoing.delivered {
            // Each end has all of the other's stream, so silence after that is no failure.
            self.error.take_if(|error| *error == Error::TimedOut);
        } else {
            self.error.get_or_insert(Error::Reset);
        }
        if let Some(error) = self.error {
            log!(
                debug,
                "SDP connection to {} ended: {}",
                self.remote.to_core(),
                error
            );
        }
        while let Some(draft) = self.outgoing.take_draft(true) {
            self.return_send_buffer(draft.buffer);
        }
        self.phase = Phase::Ended;
    }

    /// Whether the socket holds a buffer of the user's.
    pub(crate) fn has_loan(&self) -> bool {
        self.source.loan().is_some() || self.sink.is_ready().is_some()
    }

    /// Gives the socket up. What was written is still delivered, unless something was not read.
    pub(crate) fn close(&mut self, device: &mut D) {
        self.owner = Owner::Nobody;
        self.retime();
        if self.is_connecting() || self.incoming.unread > 0 || self.sink.has_offer() {
            self.abort(device, Error::Aborted);
        } else {
            // Nobody is left to hear of an error.
            let _ = self.shutdown(device);
        }
    }

    /// Frees the buffers of a connection that has ended.
    pub(crate) fn free_buffers(&mut self, device: &mut D) {
        while let Some(buffer) = self.incoming.pop() {
            self.put_buffer(buffer);
        }
        // While the device may still hold a buffer it refuses, and the pool must leak.
        let _ = destroy_pool(device, &mut self.pool);
    }
}
