//! The one place that decides which message goes next.

use core::iter;

use heapless::Deque;
use tavor_ib::verbs::{self, Control, Part, Pool, ReceiveQueue, SendOptions};
use zerocopy::IntoBytes;

use super::write::Closing;
use super::{Phase, SocketState, Work};
use crate::sdp::credit::Class;
use crate::sdp::wire::{Extension, Flags, Header, Kind};
use crate::sdp::{Error, Violation};

/// A control message that waits for credit.
#[derive(Clone, Copy)]
pub(super) struct Notice {
    kind: Kind,
    flags: Flags,
    value: u32,
}

/// An honest peer cannot make us owe more than one of each kind.
pub(super) type Notices = Deque<Notice, 12>;

impl<D: Control> SocketState<D> {
    /// Queues a control message. It overtakes data, but not other control messages.
    pub(super) fn notify(&mut self, kind: Kind, value: u32) {
        self.notify_with(kind, Flags::new(), value);
    }

    pub(super) fn notify_with(&mut self, kind: Kind, flags: Flags, value: u32) {
        let notice = Notice { kind, flags, value };
        if self.notices.push_back(notice).is_err() {
            self.fail(Violation::Flood.into());
        }
    }

    /// Posts all that credit and buffers allow. Call it whenever either may have returned.
    pub(super) fn transmit(&mut self, device: &mut D) {
        while self.phase == Phase::Open {
            match self.step(device) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.fail(error),
            }
        }
    }

    /// Does the most pressing thing that can be done, and says whether there was one.
    #[inline]
    fn step(&mut self, device: &mut D) -> Result<bool, Error> {
        if self.sink.is_busy() && self.serve_sink(device)? {
            return Ok(true);
        }
        if let Some(&Notice { kind, flags, value }) = self.notices.front() {
            if !self.can_send(Class::Control) {
                return Ok(false);
            }
            self.notices.pop_front();
            return self.send_control(device, kind, flags, &Extension::new(value));
        }
        let lending = !self.source.is_finished();
        if lending && self.serve_source(device)? {
            return Ok(true);
        }
        let update_due = self.credits.update_due();
        let outgoing = &mut self.outgoing;
        if self.credits.allow(Class::Payload) {
            // A part-filled message gathers more writes only while the wire is busy anyway.
            let hurry = outgoing.in_flight == 0 || outgoing.closing != Closing::No;
            if let Some(draft) = outgoing.take_draft(hurry || lending || update_due) {
                let flags = Flags::new().with_urgent(draft.urgent);
                let flags = flags.with_urgent_pending(draft.urgent);
                let message = Part::prefix(draft.buffer, draft.end.into());
                return self.post(device, Kind::Data, flags, message);
            }
        }
        let kind = match self.outgoing.closing {
            Closing::No => None,
            _ => self.closing_message(),
        };
        let update = update_due && self.can_send(Class::Control) && !self.is_closed_both_ways();
        match kind.or_else(|| update.then(|| self.update_carrier())?) {
            Some(kind) => self.send_control(device, kind, Flags::new(), &Extension::new(0)),
            None => Ok(false),
        }
    }

    /// The next message of a close, if it can be sent now. It must then be.
    fn closing_message(&mut self) -> Option<Kind> {
        let drained = self.outgoing.is_empty() && self.source.is_finished();
        match (self.outgoing.closing, self.incoming.closed) {
            (Closing::Wanted, second) if drained && self.can_send(Class::Closing) => {
                self.outgoing.closing = if second {
                    Closing::Second
                } else {
                    Closing::First
                };
                self.outgoing.last = self.credits.last_sent().wrapping_add(1);
                self.retime();
                Some(Kind::DisConn)
            }
            // Our disconnect request will flush the peer's last sends if their acknowledgement
            // was lost. This tells it for certain that they arrived.
            (Closing::First, true) if self.can_send(Class::Control) => {
                self.outgoing.closing = Closing::Acknowledged;
                Some(Kind::Data)
            }
            _ => None,
        }
    }

    /// Whether there is credit for such a message, and a buffer to make it in.
    #[inline]
    pub(super) fn can_send(&self, class: Class) -> bool {
        self.credits.allow(class) && self.outgoing.held <= self.outgoing.limit
    }

    /// Sends a message with no payload, given that [`Self::can_send`].
    pub(super) fn send_control(
        &mut self,
        device: &mut D,
        kind: Kind,
        flags: Flags,
        extension: &Extension,
    ) -> Result<bool, Error> {
        let buffer = self.start_message(kind, extension)?;
        self.post(device, kind, flags, Part::prefix(buffer, kind.headers()))
    }

    /// Takes a buffer and writes an extension into it, given that [`Self::can_send`].
    pub(super) fn start_message(
        &mut self,
        kind: Kind,
        extension: &Extension,
    ) -> Result<D::Buffer, Error> {
        let mut buffer = self.take_buffer().ok_or(verbs::Error::OutOfMemory)?;
        self.outgoing.held += 1;
        extension.emit(kind, &mut buffer);
        Ok(buffer)
    }

    /// Stamps a message and posts it, after the receive buffers that the stamp counts.
    pub(super) fn post(
        &mut self,
        device: &mut D,
        kind: Kind,
        flags: Flags,
        mut message: Part<D::Buffer>,
    ) -> Result<bool, Error> {
        let length = message.range.end;
        let payload = length > kind.headers();
        let (class, work) = match kind {
            _ if payload => (Class::Payload, Work::Stream),
            Kind::SrcAvail => (Class::Payload, Work::Stream),
            Kind::DisConn => (Class::Closing, Work::DisConn),
            Kind::AbortConn => (Class::Closing, Work::Stream),
            Kind::RdmaWrCompl => (Class::Control, Work::Stream),
            _ if self.outgoing.closing == Closing::Acknowledged => (Class::Control, Work::Stream),
            _ => (Class::Control, Work::Control),
        };
        let (stamp, repost) = self.credits.send(class);
        let header = Header::new(kind as u8, flags, length, stamp);
        let ready = (header.write_to_prefix(&mut message.buffer))
            .map_err(|_| verbs::Error::InvalidArgument)
            .and_then(|()| self.post_receives(device, repost));
        let options = SendOptions {
            solicited: flags.urgent_pending(),
            fence: false,
        };
        let posted = match ready {
            Ok(qp) => device.send(qp, None, message, options, work.tag(self.key)),
            Err(error) => Err(verbs::Refused {
                error,
                returned: message.buffer,
            }),
        };
        if let Err(refused) = posted {
            self.return_send_buffer(refused.returned);
            return Err(refused.error.into());
        }
        self.outstanding += 1;
        self.outgoing.in_flight += u8::from(work != Work::Control);
        if payload {
            self.source.count_payload();
        }
        Ok(true)
    }

    /// Posts that many receive buffers with one doorbell, and names the queue pair.
    #[inline]
    pub(super) fn post_receives(
        &mut self,
        device: &mut D,
        count: u16,
    ) -> Result<D::Qp, verbs::Error> {
        let (Some(qp), Some(pool)) = (self.qp, &mut self.pool) else {
            return Err(verbs::Error::InvalidState);
        };
        if count == 0 {
            return Ok(qp);
        }
        let tag = Work::Receive.tag(self.key);
        let size = self.sink.buffer_size.into();
        let next = || Some((Part::prefix(pool.take()?, size), tag));
        let buffers = iter::from_fn(next).take(count.into());
        match device.receive(ReceiveQueue::Own(qp), buffers) {
            Ok(posted) if posted == count.into() => {
                self.outstanding += count as u8;
                Ok(qp)
            }
            Ok(_) => Err(verbs::Error::QueueFull),
            Err(refused) => {
                if let Some(buffer) = refused.returned {
                    self.put_buffer(buffer);
                }
                Err(refused.error)
            }
        }
    }
}
