//! Bytes for the user, in the buffers that they arrived in.

use core::ops::Range;

use heapless::Deque;
use tavor_ib::verbs::{Buffer, Control};

use super::{Phase, SocketState, copy};
use crate::sdp::Error;
use crate::sdp::config::MAX_RECEIVE_BUFFERS;
use crate::sdp::wire::Flags;

/// Where the peer's latest urgent byte is. It stays in the stream, in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Urgent {
    /// It waits at the peer, behind bytes that must be read first.
    Announced,
    /// It has arrived, and this many unread bytes come before it.
    After(usize),
}

/// A message's unread payload.
struct Chunk<B> {
    buffer: B,
    start: u16,
    end: u16,
}

pub(super) struct Incoming<B> {
    /// Bytes that the user has not been given, with those in a lent buffer.
    pub(super) unread: usize,
    pub(super) urgent: Option<Urgent>,
    /// Whether the peer's DisConn has arrived. Nothing else ever reads as the end of the stream.
    pub(super) closed: bool,
    chunks: Deque<Chunk<B>, MAX_RECEIVE_BUFFERS>,
}

impl<B: Buffer> Incoming<B> {
    pub(super) const fn new() -> Self {
        Self {
            unread: 0,
            urgent: None,
            closed: false,
            chunks: Deque::new(),
        }
    }

    /// Adds a message's payload, or hands the buffer back.
    #[inline]
    pub(super) fn push(&mut self, buffer: B, payload: Range<usize>, flags: Flags) -> Result<(), B> {
        let (start, end) = (payload.start as u16, payload.end as u16);
        let chunk = Chunk { buffer, start, end };
        self.chunks.push_back(chunk).map_err(|chunk| chunk.buffer)?;
        self.unread = self.unread.saturating_add(payload.len());
        if flags.urgent() {
            self.urgent = Some(Urgent::After(self.unread.saturating_sub(1)));
        }
        Ok(())
    }

    /// Accounts for bytes that the user has been given.
    #[inline]
    pub(super) fn deliver(&mut self, length: usize) {
        self.unread = self.unread.saturating_sub(length);
        if let Some(Urgent::After(before)) = self.urgent {
            self.urgent = before.checked_sub(length).map(Urgent::After);
        }
    }

    /// The unread bytes of the oldest message, or none.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn front(&self) -> &[u8] {
        let chunk = self.chunks.front();
        chunk
            .and_then(|it| it.buffer.get(it.start.into()..it.end.into()))
            .unwrap_or_default()
    }

    pub(super) fn pop(&mut self) -> Option<B> {
        Some(self.chunks.pop_front()?.buffer)
    }
}

impl<D: Control> SocketState<D> {
    pub(crate) fn unread(&self) -> usize {
        self.incoming.unread
    }

    pub(crate) fn urgent(&self) -> Option<Urgent> {
        self.incoming.urgent
    }

    /// What a read gives when no bytes wait.
    #[inline]
    pub(super) fn nothing_to_read(&self) -> Result<usize, Error> {
        match self.incoming.closed {
            true => Ok(0),
            false => Err(self.obstacle()),
        }
    }

    #[inline]
    pub(crate) fn is_readable(&self) -> bool {
        let news = self.incoming.unread > 0 || self.incoming.closed || self.has_failed();
        self.sink.is_ready().unwrap_or(true) && (news || self.sink.is_cancelled())
    }

    #[inline]
    pub(crate) fn read(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        let mut read = 0;
        while let Some(rest @ [_, ..]) = into.get_mut(read..) {
            match self.read_with(|bytes| copy(rest, bytes)) {
                Ok(more @ 1..) => read += more,
                nothing if read == 0 => return nothing,
                _ => break,
            }
            if self.incoming.urgent == Some(Urgent::After(0)) {
                break;
            }
        }
        Ok(read)
    }

    pub(crate) fn peek(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        let mut copied = 0;
        self.read_with(|bytes| {
            copied = copy(into, bytes);
            0
        })?;
        Ok(copied)
    }

    /// Shows `take` the next bytes, up to any urgent one, and consumes as many as it says.
    #[inline]
    pub(crate) fn read_with(&mut self, take: impl FnOnce(&[u8]) -> usize) -> Result<usize, Error> {
        if self.sink.is_ready().is_some() {
            return Err(Error::Lent);
        }
        let mut bytes = self.incoming.front();
        if bytes.is_empty() {
            self.wants_poll |= self.sink.decline();
            return self.nothing_to_read();
        }
        if let Some(Urgent::After(before @ 1..)) = self.incoming.urgent {
            bytes = bytes.get(..before).unwrap_or(bytes);
        }
        let taken = take(bytes).min(bytes.len());
        self.consume(taken);
        self.incoming.deliver(taken);
        Ok(taken)
    }

    /// Drops that many of the bytes of [`Incoming::front`].
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(super) fn consume(&mut self, length: usize) {
        if let Some(chunk) = self.incoming.chunks.front_mut() {
            chunk.start += length as u16;
            if chunk.start == chunk.end
                && let Some(buffer) = self.incoming.pop()
            {
                self.return_receive_buffer(buffer);
                // The update waits for the poll, by when more may be free or a reply may carry it.
                self.wants_poll |= self.credits.update_due() && self.phase == Phase::Open;
            }
        }
    }

    #[inline]
    pub(super) fn return_receive_buffer(&mut self, buffer: D::Buffer) {
        self.credits.free();
        self.put_buffer(buffer);
    }
}
