//! Filling a lent buffer: by copying, by a read of the source's advert, or by our own advert.

use tavor_ib::verbs::{Control, Part, Refused, RemoteAccess, RemoteMemory};

use super::loan::{Loan, Returned};
use super::{Phase, SocketState, Work, copy};
use crate::sdp::credit::Class;
use crate::sdp::wire::{Extension, Flags, HEADER, Kind, Mode, ModeChange};
use crate::sdp::{Error, Violation, ZeroCopy};

/// The source's open SrcAvail.
struct Offer {
    /// The bytes that are still to be fetched.
    memory: RemoteMemory,
    left: u32,
    /// How many have been read. They are reported all at once, which spares credit.
    read: u32,
    /// Whether to ask for the rest by send, as soon as no read is under way.
    refused: bool,
}

pub(super) struct Sink<D: Control> {
    loan: Option<Loan<D>>,
    offer: Option<Offer>,
    pub(super) mode: Mode,
    /// The size of our receive buffers.
    pub(super) buffer_size: u16,
    /// Whether the connection lets us read the peer.
    pub(super) can_read: bool,
    /// Whether the user lends buffers, so that an offer should wait for the next.
    pub(super) expects_loans: bool,
    /// Messages with payload that retired no SinkAvail.
    non_discards: u32,
}

impl<D: Control> Sink<D> {
    pub(super) const fn new() -> Self {
        Self {
            loan: None,
            offer: None,
            mode: Mode::Combined,
            buffer_size: 0,
            can_read: false,
            expects_loans: false,
            non_discards: 0,
        }
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.loan.is_some() || self.offer.is_some()
    }

    #[inline]
    pub(super) fn has_offer(&self) -> bool {
        self.offer.is_some()
    }

    /// Whether the lent buffer, if there is one, could be given back.
    #[inline]
    pub(super) fn is_ready(&self) -> Option<bool> {
        self.loan.as_ref().map(Loan::is_here)
    }

    #[inline]
    pub(super) fn is_cancelled(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| loan.cancelled)
    }

    /// The lent buffer, if our SinkAvail for it is open.
    #[inline]
    fn advertised(&mut self) -> Option<&mut Loan<D>> {
        self.loan.as_mut().filter(|loan| loan.region().is_some())
    }

    /// Stops keeping offers for a loan that has not come; says whether one was being kept.
    #[inline]
    pub(super) fn decline(&mut self) -> bool {
        let kept = self.offer.is_some() && self.loan.is_none();
        self.expects_loans &= !kept;
        kept
    }

    pub(super) fn refuse_offer(&mut self) {
        if let Some(offer) = &mut self.offer {
            offer.refused = true;
        }
    }

    /// Accounts for a message with payload, which retires our advert.
    #[inline]
    pub(super) fn count_payload(&mut self, device: &mut D) -> Result<(), Error> {
        if self.advertised().is_some() {
            return self.withdraw(device);
        }
        self.non_discards = self.non_discards.wrapping_add(1);
        Ok(())
    }

    /// Ends our advert, if one is open.
    pub(super) fn withdraw(&mut self, device: &mut D) -> Result<(), Error> {
        self.loan
            .as_mut()
            .map_or(Ok(()), |loan| loan.revoke(device))
    }

    pub(super) fn take_cancel_ack(&mut self, device: &mut D) -> Result<(), Error> {
        match self.is_cancelled() {
            true => self.withdraw(device),
            false => Ok(()),
        }
    }
}

impl<D: Control> SocketState<D> {
    pub(crate) fn receive_into(
        &mut self,
        device: &mut D,
        buffer: D::Buffer,
    ) -> Result<(), Refused<D::Buffer, Error>> {
        let error = match self.sink.loan {
            _ if buffer.is_empty() => Error::InvalidInput,
            Some(_) => Error::Lent,
            None => {
                self.sink.loan = Some(Loan::new(Part::whole(buffer)));
                self.sink.expects_loans = true;
                if self.sink.mode == Mode::Buffered {
                    self.sink.mode = Mode::Combined;
                    self.notify(Kind::ModeChange, ModeChange::BufferedToCombined.value());
                }
                self.transmit(device);
                return Ok(());
            }
        };
        let returned = buffer;
        Err(Refused { error, returned })
    }

    pub(crate) fn received(&mut self) -> Option<Returned<D::Buffer>> {
        self.fill_lent_buffer();
        let loan = self.sink.loan.as_ref()?;
        if !loan.is_here() && self.phase != Phase::Ended {
            return None;
        }
        let outcome = match loan.moved {
            0 => self.nothing_to_read(),
            moved => Ok(moved),
        };
        if outcome == Err(Error::WouldBlock) && !loan.cancelled {
            return None;
        }
        self.incoming.deliver(loan.moved);
        self.sink.loan.take()?.end(outcome)
    }

    pub(crate) fn cancel_receive(&mut self, device: &mut D) {
        if let Some(loan) = self.sink.loan.as_mut().filter(|loan| !loan.cancelled) {
            loan.cancelled = true;
            self.wants_poll = true;
            if loan.region().is_some() {
                self.notify(Kind::SinkAvailCancel, 0);
                self.transmit(device);
            }
        }
    }

    /// Moves bytes that came by send into the lent buffer.
    fn fill_lent_buffer(&mut self) {
        while let Some(loan) = &mut self.sink.loan
            && let length @ 1.. = copy(loan.bytes(), self.incoming.front())
        {
            loan.advance(length);
            self.consume(length);
        }
    }

    pub(super) fn take_source_advert(
        &mut self,
        it: &Extension,
        inline: usize,
    ) -> Result<(), Error> {
        match (self.sink.mode, inline) {
            (Mode::Combined, 1..) | (Mode::Pipelined, 0) => {}
            _ => return Err(Violation::Mode.into()),
        }
        let left = it.value.get().saturating_sub(inline as u32);
        if left == 0 {
            return Err(Violation::Advert.into());
        }
        // If it crossed our own advert, ours wins, and the source drops this one too.
        if inline > 0 || self.sink.advertised().is_none() {
            self.sink.offer = Some(Offer {
                memory: it.memory().offset(inline as u64),
                left,
                read: 0,
                refused: !self.sink.can_read,
            });
            self.time_advert();
        }
        Ok(())
    }

    pub(super) fn take_write_report(&mut self, device: &mut D, length: u32) -> Result<(), Error> {
        let length = length as usize;
        let loan = self.sink.advertised().filter(|loan| length <= loan.extent);
        let loan = loan.ok_or(Violation::Overreach)?;
        loan.revoke(device)?;
        loan.advance(length);
        self.incoming.unread = self.incoming.unread.saturating_add(length);
        Ok(())
    }

    pub(super) fn finish_read(&mut self, buffer: D::Buffer, success: bool) {
        let Some(loan) = &mut self.sink.loan else {
            return;
        };
        let length = loan.put_back(buffer, success);
        self.incoming.unread = self.incoming.unread.saturating_add(length);
        if let Some(offer) = &mut self.sink.offer {
            offer.memory = offer.memory.offset(length as u64);
            offer.left = offer.left.saturating_sub(length as u32);
            offer.read = offer.read.saturating_add(length as u32);
        }
    }

    /// Moves the offer and the loan on by one step, and says whether it could.
    #[inline(never)]
    pub(super) fn serve_sink(&mut self, device: &mut D) -> Result<bool, Error> {
        self.fill_lent_buffer();
        let sink = &mut self.sink;
        if sink.is_ready() == Some(false) {
            return Ok(false);
        }
        let done = |offer: &mut Offer| offer.left == 0 || offer.refused || !sink.expects_loans;
        if let Some(offer) = sink.offer.take_if(done) {
            self.answer(&offer);
            return Ok(true);
        }
        let wanting = |loan: &&mut Loan<D>| !loan.rest.is_empty() && !loan.cancelled;
        let (Some(loan), Some(qp)) = (sink.loan.as_mut().filter(wanting), self.qp) else {
            return Ok(false);
        };
        let Some(offer) = &sink.offer else {
            return self.advertise_sink(device);
        };
        let Some(part) = loan.take(offer.left as usize) else {
            return Ok(false);
        };
        if let Err(refused) = device.read(qp, part, offer.memory, Work::Read.tag(self.key)) {
            loan.put_back(refused.returned, false);
            return Err(refused.error.into());
        }
        self.outstanding += 1;
        self.time_advert();
        Ok(true)
    }

    fn answer(&mut self, offer: &Offer) {
        if offer.read > 0 {
            let wish = self.options.zero_copy == ZeroCopy::ReadAndWrite;
            let flags = Flags::new().with_wants_pipeline(wish);
            self.notify_with(Kind::RdmaRdCompl, flags, offer.read);
        }
        if offer.left > 0 {
            self.notify(Kind::SendSm, 0);
        }
    }

    fn advertise_sink(&mut self, device: &mut D) -> Result<bool, Error> {
        let allowed = self.sink.mode == Mode::Pipelined
            && self.options.zero_copy == ZeroCopy::ReadAndWrite
            && !self.incoming.closed
            && self.notices.is_empty()
            && self.can_send(Class::Control);
        // Any Data message that crosses the advert must fit the buffer.
        let least = usize::from(self.sink.buffer_size).saturating_sub(HEADER);
        let fit = |loan: &&mut Loan<D>| {
            allowed && loan.moved == 0 && loan.rest.len() >= least && !loan.unadvertised
        };
        let Some(loan) = self.sink.loan.as_mut().filter(fit) else {
            return Ok(false);
        };
        let Some(memory) = loan.grant(device, RemoteAccess::WRITE) else {
            return Ok(false);
        };
        let advert = Extension::advert(memory, loan.extent as u32, self.sink.non_discards);
        self.send_control(device, Kind::SinkAvail, Flags::new(), &advert)
    }
}
