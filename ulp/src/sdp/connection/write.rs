//! Bytes from the user, gathered into messages.

use heapless::Deque;
use tavor_ib::verbs::{Buffer, Control};

use super::{Phase, SocketState, copy};
use crate::sdp::Error;
use crate::sdp::config::MAX_SEND_BUFFERS;
use crate::sdp::wire::{Flags, HEADER, Kind};

/// A Data message that has not been posted. Its header is written when it is.
pub(super) struct Draft<B> {
    pub(super) buffer: B,
    pub(super) end: u16,
    pub(super) urgent: bool,
}

/// How far the end of the stream has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Closing {
    No,
    Wanted,
    /// DisConn has been posted, before or after the peer's arrived.
    First,
    Second,
    /// Ours was first, and we have acknowledged the peer's.
    Acknowledged,
}

#[repr(C)]
pub(super) struct Outgoing<B> {
    /// The longest message that both ends have buffers for.
    pub(super) message_size: u16,
    /// How many buffers the drafts and posted messages hold, and how many they may. Control
    /// messages may take one more, so they never wait for the peer's reader.
    pub(super) held: u8,
    pub(super) limit: u8,
    /// Posted messages of the stream that the peer's adapter has not acknowledged.
    pub(super) in_flight: u8,
    pub(super) closing: Closing,
    /// Whether our DisConn is known to have arrived, and its number.
    pub(super) delivered: bool,
    pub(super) last: u32,
    /// The message that writes are added to. It always has some payload and some room.
    pub(super) open: Option<Draft<B>>,
    /// The messages before `open`.
    sealed: Deque<Draft<B>, MAX_SEND_BUFFERS>,
}

impl<B: Buffer> Outgoing<B> {
    pub(super) const fn new() -> Self {
        Self {
            open: None,
            message_size: 0,
            held: 0,
            limit: 0,
            in_flight: 0,
            closing: Closing::No,
            last: 0,
            delivered: false,
            sealed: Deque::new(),
        }
    }

    /// What is left of the open message.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn room(&mut self) -> &mut [u8] {
        let (draft, size) = (self.open.as_mut(), self.message_size.into());
        draft
            .and_then(|it| it.buffer.get_mut(it.end.into()..size))
            .unwrap_or_default()
    }

    /// Takes the oldest draft, but the open one only if `even_open`.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn take_draft(&mut self, even_open: bool) -> Option<Draft<B>> {
        self.sealed
            .pop_front()
            .or_else(|| self.open.take_if(|_| even_open))
    }

    /// Whether every draft has been posted.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.open.is_none() && self.sealed.is_empty()
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        !matches!(self.closing, Closing::No | Closing::Wanted)
    }
}

impl<D: Control> SocketState<D> {
    /// Why the user may not add to the stream, room apart.
    #[inline]
    pub(super) fn check_writable(&self) -> Result<(), Error> {
        match self.outgoing.closing {
            Closing::No if self.phase == Phase::Open => Ok(()),
            Closing::No => Err(self.obstacle()),
            _ if self.has_failed() => Err(self.obstacle()),
            _ => Err(Error::Shutdown),
        }
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        let outgoing = &self.outgoing;
        match self.source.loan() {
            Some(_) => self.source.is_finished() || self.phase == Phase::Ended,
            None if outgoing.closing != Closing::No => true,
            None if self.phase == Phase::Open => {
                outgoing.open.is_some() || outgoing.held < outgoing.limit
            }
            None => self.has_failed(),
        }
    }

    #[inline]
    pub(crate) fn write(&mut self, device: &mut D, bytes: &[u8]) -> Result<usize, Error> {
        if bytes.is_empty() {
            return self.check_writable().map(|()| 0);
        }
        let mut written = 0;
        while let Some(rest @ [_, ..]) = bytes.get(written..) {
            match self.write_with(device, false, |room| copy(room, rest)) {
                Ok(more) => written += more,
                Err(error) if written == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(written)
    }

    /// Lets `fill` add to the stream, and sends what need not wait.
    #[inline]
    pub(crate) fn write_with(
        &mut self,
        device: &mut D,
        urgent: bool,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<usize, Error> {
        self.check_writable()?;
        if !self.source.is_finished() || self.open_draft().is_none() {
            return Err(Error::WouldBlock);
        }
        let room = self.outgoing.room();
        let written = room.len().min(fill(room));
        self.add_to_draft(written, urgent);
        if self.outgoing.in_flight == 0 || self.outgoing.open.is_none() {
            self.transmit(device);
        }
        Ok(written)
    }

    pub(crate) fn write_urgent(&mut self, device: &mut D, byte: u8) -> Result<(), Error> {
        self.write_with(device, true, |room| copy(room, &[byte]))?;
        // If the byte is stuck behind a slow reader, word of it goes ahead.
        if !self.outgoing.is_empty() && self.notices.is_empty() {
            self.notify_with(Kind::Data, Flags::new().with_urgent_pending(true), 0);
            self.transmit(device);
        }
        Ok(())
    }

    /// Accounts for bytes that have been put into [`Outgoing::room`].
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn add_to_draft(&mut self, length: usize, urgent: bool) {
        if let Some(draft) = &mut self.outgoing.open {
            (draft.end, draft.urgent) = (draft.end + length as u16, urgent);
            if draft.end == self.outgoing.message_size || urgent || draft.end == HEADER as u16 {
                self.seal_draft();
            }
        }
    }

    /// Makes sure of an open message, unless no buffer is free for one.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn open_draft(&mut self) -> Option<()> {
        if self.outgoing.open.is_some() {
            return Some(());
        }
        if self.outgoing.held >= self.outgoing.limit {
            return None;
        }
        self.outgoing.open = Some(Draft {
            buffer: self.take_buffer()?,
            end: HEADER as u16,
            urgent: false,
        });
        self.outgoing.held += 1;
        Some(())
    }

    /// Closes the open message to further writes, or drops it if it is empty.
    fn seal_draft(&mut self) {
        let unwanted = match self.outgoing.open.take() {
            Some(draft) if usize::from(draft.end) > HEADER => {
                self.outgoing.sealed.push_back(draft).err()
            }
            empty => empty,
        };
        if let Some(draft) = unwanted {
            self.return_send_buffer(draft.buffer);
        }
    }

    #[inline]
    pub(super) fn return_send_buffer(&mut self, buffer: D::Buffer) {
        self.outgoing.held = self.outgoing.held.saturating_sub(1);
        self.put_buffer(buffer);
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        let outgoing = &self.outgoing;
        let done = outgoing.is_empty()
            && outgoing.in_flight == 0
            && outgoing.closing != Closing::Wanted
            && self.source.is_finished()
            && self.notices.is_empty();
        match self.phase {
            Phase::Open if done => Ok(()),
            Phase::Ended if self.error.is_none() => Ok(()),
            _ => Err(self.obstacle()),
        }
    }

    pub(crate) fn shutdown(&mut self, device: &mut D) -> Result<(), Error> {
        if self.outgoing.closing == Closing::No {
            self.outgoing.closing = Closing::Wanted;
            self.transmit(device);
        }
        match self.has_failed() {
            true => Err(self.obstacle()),
            false => Ok(()),
        }
    }
}
