//! What completions bring.

use tavor_ib::verbs::{Completion, Control, Status};

use super::{Owner, Phase, SocketState, Urgent, Work};
use crate::sdp::wire::{Extension, HEADER, Kind, Message, ModeChange};
use crate::sdp::{Error, Violation};

impl<D: Control> SocketState<D> {
    /// Takes a completion, and says whether it calls for [`Self::advance`].
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn complete(&mut self, device: &mut D, completion: Completion<D::Buffer>) -> bool {
        self.outstanding = self.outstanding.saturating_sub(1);
        let work = Work::of(completion.tag);
        let success = completion.status == Status::Success;
        if !success {
            self.drain(match completion.status {
                Status::Flushed => None,
                Status::RetriesExhausted => Some(Error::TimedOut),
                status => Some(Error::Transport(status)),
            });
        }
        match completion.buffer {
            Some(buffer) if success && work == Work::Receive => {
                self.receive(device, buffer, completion.length as usize);
            }
            Some(buffer) => self.reclaim(work, buffer, success),
            None => {
                self.clock.probing = false;
                return self.phase != Phase::Open;
            }
        }
        true
    }

    /// Takes back the buffer of a request that brought no message.
    #[inline]
    pub(super) fn reclaim(&mut self, work: Work, buffer: D::Buffer, success: bool) {
        match work {
            Work::Read => self.finish_read(buffer, success),
            Work::Write => self.source.finish_write(buffer, success),
            Work::Receive => self.put_buffer(buffer),
            _ => {
                self.outgoing.delivered |= success && work == Work::DisConn;
                let stream = u8::from(work != Work::Control);
                self.outgoing.in_flight = self.outgoing.in_flight.saturating_sub(stream);
                self.return_send_buffer(buffer);
            }
        }
    }

    #[inline]
    fn receive(&mut self, device: &mut D, buffer: D::Buffer, length: usize) {
        if !matches!(self.phase, Phase::Open | Phase::Draining) {
            return self.put_buffer(buffer);
        }
        let spent = match self.digest(device, buffer.get(..length).unwrap_or_default()) {
            Ok(message) if message.payload.is_empty() => Err(buffer),
            Ok(message) => self.incoming.push(buffer, message.payload, message.flags),
            Err(error) => {
                self.abort(device, error);
                Err(buffer)
            }
        };
        if let Err(buffer) = spent {
            self.return_receive_buffer(buffer);
        }
    }

    /// Checks a message and acts on all but its payload.
    #[inline]
    fn digest(&mut self, device: &mut D, bytes: &[u8]) -> Result<Message, Error> {
        let message = Message::parse(bytes)?;
        self.credits.receive(message.stamp)?;
        if self.outgoing.is_closed() {
            self.outgoing.delivered |= message.stamp.covers(self.outgoing.last);
        }
        let has_payload = !message.payload.is_empty();
        if has_payload || matches!(message.kind, Kind::SrcAvail | Kind::DisConn) {
            if self.incoming.closed || self.sink.has_offer() {
                return Err(Violation::OutOfTurn.into());
            }
            if self.owner == Owner::Nobody && message.kind != Kind::DisConn {
                // The peer must not believe that anybody will read this.
                return Err(Error::Aborted);
            }
        }
        if message.kind != Kind::Data {
            self.obey(device, &message, bytes)?;
        }
        if has_payload {
            self.sink.count_payload(device)?;
        }
        if message.flags.urgent_pending() && !message.flags.urgent() {
            self.incoming.urgent = Some(Urgent::Announced);
        }
        Ok(message)
    }

    #[inline(never)]
    fn obey(&mut self, device: &mut D, message: &Message, bytes: &[u8]) -> Result<(), Error> {
        let with = &Extension::parse(bytes);
        let value = with.value.get();
        match message.kind {
            Kind::Data | Kind::ChRcvBufAck => {}
            Kind::DisConn => {
                self.incoming.closed = true;
                self.retime();
                self.sink.withdraw(device)?;
            }
            Kind::AbortConn => {
                self.fail(Error::Reset);
            }
            Kind::ChRcvBuf => {
                let unchanged = self.sink.buffer_size.saturating_sub(HEADER as u16);
                self.notify(Kind::ChRcvBufAck, unchanged.into());
            }
            Kind::ModeChange => {
                let change = ModeChange::parse(value)?;
                let (mode, allowed) = match change {
                    ModeChange::BufferedToCombined => (&mut self.source.mode, true),
                    ModeChange::CombinedToBuffered => {
                        let idle = !self.sink.has_offer();
                        (&mut self.sink.mode, idle)
                    }
                    _ => (&mut self.sink.mode, true),
                };
                let (from, to) = change.modes();
                if !allowed || *mode != from {
                    return Err(Violation::Mode.into());
                }
                *mode = to;
            }
            Kind::SrcAvail => self.take_source_advert(with, message.payload.len())?,
            Kind::SrcAvailCancel => self.sink.refuse_offer(),
            Kind::RdmaWrCompl => self.take_write_report(device, value)?,
            Kind::SinkCancelAck => self.sink.take_cancel_ack(device)?,
            Kind::SinkAvail => self.source.take_sink_advert(device, with)?,
            Kind::SinkAvailCancel => self.take_sink_cancel(),
            Kind::RdmaRdCompl => self.take_answer(device, message, Some(value))?,
            Kind::SendSm => self.take_answer(device, message, None)?,
        }
        Ok(())
    }
}
