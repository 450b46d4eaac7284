//! Bytes from the user, gathered into messages.

use heapless::Deque;
use tavor_ib::verbs::Control;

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

pub(super) struct Outgoing<B> {
    /// The message that writes are added to. It always has some payload and some room.
    pub(super) open: Option<Draft<B>>,
    /// The longest message that both ends have buffers for.
    pub(super) message_size: u16,
    /// How many buffers the drafts and posted messages hold, and how many they may. Control
    /// messages may take one more, so they never wait for the peer's reader.
    pub(super) held: u8,
    pub(super) limit: u8,
    /// Posted messages of the stream that the peer's adapter has not acknowledged.
    pub(super) in_flight: u8,
    pub(super) closing: Closing,
    /// The number of our DisConn, and whether it is known to have arrived.
    pub(super) last: u32,
    pub(super) delivered: bool,
    /// The messages before `open`.
    pub(super) sealed: Deque<Draft<B>, MAX_SEND_BUFFERS>,
}

impl<B> Outgoing<B> {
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
        if self.phase == Phase::Open && self.outgoing.closing == Closing::No {
            return Ok(());
        }
        Err(match self.obstacle() {
            Error::WouldBlock if self.outgoing.closing != Closing::No => Error::Shutdown,
            obstacle => obstacle,
        })
    }

    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        let outgoing = &self.outgoing;
        match self.source.loan() {
            Some(_) => self.source.is_finished() || self.phase == Phase::Ended,
            None => match self.check_writable() {
                Ok(()) => outgoing.open.is_some() || outgoing.held < outgoing.limit,
                Err(error) => error != Error::WouldBlock,
            },
        }
    }

    #[inline]
    pub(crate) fn write(&mut self, device: &mut D, bytes: &[u8]) -> Result<usize, Error> {
        if bytes.is_empty() {
            return self.check_writable().map(|()| 0);
        }
        let mut written = self.write_with(device, false, |room| copy(room, bytes))?;
        while let Some(rest @ [_, ..]) = bytes.get(written..)
            && let Ok(more) = self.write_with(device, false, |room| copy(room, rest))
        {
            written += more;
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
        if !self.source.is_finished() {
            return Err(Error::WouldBlock);
        }
        let written = self.append(urgent, fill).ok_or(Error::WouldBlock)?;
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

    /// Lets `fill` add to the open message, unless no buffer is free for one.
    #[inline]
    pub(super) fn append(
        &mut self,
        urgent: bool,
        fill: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<usize> {
        if self.outgoing.open.is_none() {
            self.open_draft()?;
        }
        let size = usize::from(self.outgoing.message_size);
        let draft = self.outgoing.open.as_mut()?;
        let room = draft.buffer.get_mut(draft.end.into()..size)?;
        let length = room.len();
        let written = fill(room).min(length);
        draft.end += written as u16;
        if written == length || urgent || usize::from(draft.end) == HEADER {
            draft.urgent = urgent;
            self.seal_draft();
        }
        Some(written)
    }

    #[inline]
    fn open_draft(&mut self) -> Option<()> {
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
        match self.obstacle() {
            Error::WouldBlock => Ok(()),
            error => Err(error),
        }
    }
}
