//! Sending a lent buffer: by a write into the sink's advert, by our own advert, or by copying.

use tavor_ib::verbs::{self, Control, Part, Refused, Region, RemoteAccess, RemoteMemory};

use super::loan::{Loan, Returned};
use super::{Phase, SocketState, Work, copy};
use crate::sdp::credit::Class;
use crate::sdp::wire::{Extension, Flags, Kind, Message, Mode, ModeChange};
use crate::sdp::{Error, Violation, ZeroCopy};

/// How many bytes an advert carries in the combined mode. Some sinks fetch fewer all over again.
const INLINE: usize = 64;

/// After this many adverts in a row are declined, none is made until the sink asks.
const PATIENCE: u8 = 3;

/// Our open SrcAvail.
#[derive(Clone, Copy)]
struct Advert {
    sequence: u32,
    cancelled: bool,
}

pub(super) struct Source<D: Control> {
    loan: Option<Loan<D>>,
    pub(super) mode: Mode,
    /// Whether the connection lets the peer read.
    pub(super) readable: bool,
    advert: Option<Advert>,
    declined: u8,
    /// The sink's open SinkAvail, and its length.
    target: Option<(RemoteMemory, u32)>,
    /// Messages with payload that, as far as we know, retired no SinkAvail.
    non_discards: u32,
}

impl<D: Control> Source<D> {
    pub(super) const fn new() -> Self {
        Self {
            loan: None,
            mode: Mode::Combined,
            readable: false,
            advert: None,
            declined: 0,
            target: None,
            non_discards: 0,
        }
    }

    #[inline]
    pub(super) fn loan(&self) -> Option<&Loan<D>> {
        self.loan.as_ref()
    }

    /// Whether no lent bytes wait to enter the stream.
    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        (self.loan.as_ref())
            .is_none_or(|loan| loan.is_here() && (loan.rest.is_empty() || loan.cancelled))
    }

    /// Accounts for a message with payload, which the sink puts into its advertised buffer.
    #[inline]
    pub(super) fn count_payload(&mut self) {
        if self.target.take().is_none() {
            self.non_discards = self.non_discards.wrapping_add(1);
        }
    }

    /// Ends our advert, if one is open.
    pub(super) fn withdraw(&mut self, device: &mut D) -> Result<(), Error> {
        self.advert = None;
        self.loan
            .as_mut()
            .map_or(Ok(()), |loan| loan.revoke(device))
    }

    pub(super) fn take_sink_advert(&mut self, device: &mut D, it: &Extension) -> Result<(), Error> {
        if self.mode != Mode::Pipelined {
            return Err(Violation::Mode.into());
        }
        if self.target.is_some() || it.value.get() == 0 {
            return Err(Violation::Advert.into());
        }
        if it.non_discards.get() != self.non_discards {
            // It crossed a message of ours, which has retired it by now.
            self.non_discards = self.non_discards.wrapping_sub(1);
            return Ok(());
        }
        self.target = Some((it.memory(), it.value.get()));
        // If it crossed our own advert, the sink has dropped that.
        self.withdraw(device)
    }

    pub(super) fn finish_write(&mut self, buffer: D::Buffer, success: bool) {
        if let Some(loan) = &mut self.loan {
            loan.put_back(buffer, success);
        }
    }
}

impl<D: Control> SocketState<D> {
    pub(crate) fn send_from(
        &mut self,
        device: &mut D,
        part: Part<D::Buffer>,
    ) -> Result<(), Refused<D::Buffer, Error>> {
        let error = match self.check_writable() {
            _ if part.buffer.get(part.range.clone()).is_none() => Error::InvalidInput,
            _ if self.source.loan.is_some() => Error::Lent,
            Err(error) => error,
            Ok(()) => {
                self.source.loan = Some(Loan::new(part));
                self.transmit(device);
                return Ok(());
            }
        };
        let returned = part.buffer;
        Err(Refused { error, returned })
    }

    pub(crate) fn sent(&mut self) -> Option<Returned<D::Buffer>> {
        let moved = self.source.loan()?.moved;
        let outcome = match self.phase {
            _ if self.source.is_finished() => Ok(moved),
            Phase::Ended => Err(self.obstacle()),
            _ => return None,
        };
        self.source.loan.take()?.end(outcome)
    }

    pub(crate) fn cancel_send(&mut self, device: &mut D) {
        if let Some(loan) = &mut self.source.loan {
            loan.cancelled = true;
            self.wants_poll = true;
            self.cancel_source_advert();
            self.transmit(device);
        }
    }

    pub(super) fn cancel_source_advert(&mut self) {
        if let Some(advert) = self.source.advert.as_mut().filter(|it| !it.cancelled) {
            advert.cancelled = true;
            self.notify(Kind::SrcAvailCancel, 0);
        }
    }

    /// The message that carries an update, unless the update should wait.
    ///
    /// Solaris aborts on any Data, even an empty one, while our advert is open. So the update waits
    /// until the peer cannot send, and then rides on a cancel. Only a deadlock is worse than Data.
    pub(super) fn update_carrier(&mut self) -> Option<Kind> {
        match (&mut self.source.advert, self.credits.granted()) {
            (None, _) => Some(Kind::Data),
            (Some(advert), ..=2) if !advert.cancelled => {
                advert.cancelled = true;
                Some(Kind::SrcAvailCancel)
            }
            (Some(_), granted) => (granted <= 1).then_some(Kind::Data),
        }
    }

    /// Moves the lent bytes on by one step, and says whether it could.
    #[inline(never)]
    pub(super) fn serve_source(&mut self, device: &mut D) -> Result<bool, Error> {
        let source = &mut self.source;
        let Some(loan) = source.loan.as_mut().filter(|loan| loan.is_here()) else {
            return Ok(false);
        };
        let large = loan.rest.len() > self.outgoing.message_size.into();
        let may_advertise = self.options.zero_copy != ZeroCopy::Off
            && source.readable
            && source.mode != Mode::Buffered
            && !loan.unadvertised;
        if !large || (source.target.is_none() && !may_advertise) {
            return Ok(self.copy_lent_bytes().is_some());
        }
        if !self.outgoing.is_empty() {
            return Ok(false);
        }
        match source.target.take() {
            Some((memory, length)) => self.write_to_sink(device, memory, length),
            None if self.can_send(Class::Payload) => self.advertise_source(device),
            None => Ok(false),
        }
    }

    fn copy_lent_bytes(&mut self) -> Option<()> {
        self.open_draft()?;
        let loan = self.source.loan.as_mut()?;
        let copied = copy(self.outgoing.room(), loan.bytes());
        loan.advance(copied);
        self.add_to_draft(copied, false);
        Some(())
    }

    fn write_to_sink(
        &mut self,
        device: &mut D,
        to: RemoteMemory,
        room: u32,
    ) -> Result<bool, Error> {
        let (Some(loan), Some(qp)) = (&mut self.source.loan, self.qp) else {
            return Err(verbs::Error::InvalidState.into());
        };
        let part = loan.take(room as usize);
        if let Err(refused) = device.write(qp, part, to, Work::Write.tag(self.key)) {
            if let Some(buffer) = refused.returned {
                loan.put_back(buffer, false);
            }
            return Err(refused.error.into());
        }
        self.outstanding += 1;
        // The report follows the bytes on the same queue pair, so it need not wait for them.
        let length = loan.extent as u32;
        self.notify(Kind::RdmaWrCompl, length);
        Ok(true)
    }

    fn advertise_source(&mut self, device: &mut D) -> Result<bool, Error> {
        let Some(loan) = &mut self.source.loan else {
            return Ok(false);
        };
        let Some(memory) = loan.grant(device, RemoteAccess::READ) else {
            return Ok(true);
        };
        let extension = Extension::advert(memory, loan.extent as u32, 0);
        let message = self.draft_advert(&extension)?;
        self.post(device, Kind::SrcAvail, Flags::new(), message)?;
        self.source.advert = Some(Advert {
            sequence: self.credits.last_sent(),
            cancelled: false,
        });
        self.time_advert();
        Ok(true)
    }

    fn draft_advert(&mut self, extension: &Extension) -> Result<Part<D::Buffer>, Error> {
        let start = Kind::SrcAvail.headers();
        let end = match self.source.mode {
            Mode::Combined => (start + INLINE).min(self.outgoing.message_size.into()),
            _ => start,
        };
        let mut buffer = self.start_message(Kind::SrcAvail, extension)?;
        if let (Some(loan), Some(inline)) = (&mut self.source.loan, buffer.get_mut(start..end)) {
            if let Some(Err(error)) = loan.region().map(|region| region.read(0, inline)) {
                self.return_send_buffer(buffer);
                return Err(error.into());
            }
            loan.advance(inline.len());
        }
        Ok(Part::prefix(buffer, end))
    }

    /// Takes the sink's answer to our advert: it has `read` so much more, or wants the rest sent.
    pub(super) fn take_answer(
        &mut self,
        device: &mut D,
        message: &Message,
        read: Option<u32>,
    ) -> Result<(), Error> {
        let source = &mut self.source;
        let (Some(advert), Some(loan)) = (source.advert, &mut source.loan) else {
            return Ok(());
        };
        if !message.stamp.covers(advert.sequence) {
            // The sink had not seen this advert, so it speaks of an earlier one.
            return Ok(());
        }
        match read.map(|read| read as usize) {
            Some(read) if read > loan.extent => return Err(Violation::Overreach.into()),
            Some(read) => {
                loan.advance(read);
                source.declined = 0;
                if loan.extent > 0 {
                    self.time_advert();
                    return Ok(());
                }
            }
            None => {
                loan.unadvertised = true;
                source.declined = source.declined.saturating_add((!advert.cancelled).into());
            }
        }
        source.withdraw(device)?;
        let change = match (source.mode, self.options.zero_copy) {
            (Mode::Combined, ZeroCopy::ReadAndWrite) if message.flags.wants_pipeline() => {
                ModeChange::CombinedToPipelined
            }
            (Mode::Combined, _) if source.declined >= PATIENCE => ModeChange::CombinedToBuffered,
            _ => return Ok(()),
        };
        (source.mode, source.declined) = (change.modes().1, 0);
        self.notify(Kind::ModeChange, change.value());
        Ok(())
    }

    pub(super) fn take_sink_cancel(&mut self) {
        // With no advert in hand, what retired it is on its way and serves as the answer.
        if self.source.target.take().is_some() {
            self.notify(Kind::SinkCancelAck, 0);
        }
    }
}
