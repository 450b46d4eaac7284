//! One connection to the server's socket, from its request to the end of its answer.

use std::io;
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};

use super::request::{GRANTED, REFUSED};
use crate::qemu::SOCKETS;
use crate::qemu::socket::{self, Inbox};

/// The longest request. Its one long word is a node's name.
const REQUEST_LIMIT: usize = 4096;

/// A client, which may be as slow as it likes without holding up anything else.
#[derive(Debug)]
pub(super) struct Caller {
    socket: UnixStream,
    request: Inbox,
    /// What is left to send, once there is an answer.
    answer: Option<Vec<u8>>,
}

impl Caller {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            request: Inbox::default(),
            answer: None,
        }
    }

    pub(super) fn awaited(&self) -> PollFd<'_> {
        let event = self
            .answer
            .as_ref()
            .map_or(PollFlags::IN, |_| PollFlags::OUT);
        PollFd::new(&self.socket, event)
    }

    /// Reads or writes what it can, calling `serve` once the request is whole. Returns whether
    /// there is more to do.
    pub(super) fn advance(
        &mut self,
        serve: impl FnOnce(&[&str], Vec<OwnedFd>) -> Result<String, String>,
    ) -> io::Result<bool> {
        let answer = match &mut self.answer {
            Some(answer) => answer,
            None => {
                let open = self.request.receive(&self.socket)?;
                if self.request.bytes.len() > REQUEST_LIMIT
                    || self.request.descriptors.len() > SOCKETS
                {
                    return Ok(false);
                }
                if open {
                    return Ok(true);
                }
                let Inbox { bytes, descriptors } = mem::take(&mut self.request);
                // A request without its last zero was cut short, and might mean something else.
                let Some(words) = str::from_utf8(&bytes)
                    .ok()
                    .and_then(|text| text.strip_suffix('\0'))
                else {
                    return Ok(false);
                };
                let text = match serve(&words.split('\0').collect::<Vec<_>>(), descriptors) {
                    Ok(text) => GRANTED.to_owned() + &text,
                    Err(reason) => REFUSED.to_owned() + &reason,
                };
                self.answer.insert(text.into_bytes())
            }
        };
        let sent = socket::send_some(&self.socket, answer)?;
        answer.drain(..sent);
        Ok(!answer.is_empty())
    }
}
