//! QEMU's `qtest` protocol, by which we act on the guest's machine under any accelerator.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use super::Error;
use super::socket::{self, Inbox};

const LONGEST_ANSWER: usize = 32;
const REFUSED: Error = Error::Protocol("QEMU refused an interrupt or a port access");

/// Our end of the socket. It never blocks.
#[derive(Debug)]
pub(super) struct Qtest {
    socket: UnixStream,
    inbox: Inbox,
    answers_due: usize,
    last_read: u32,
}

impl Qtest {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            inbox: Inbox::default(),
            answers_due: 0,
            last_read: 0,
        }
    }

    /// Sends whole lines, each of which QEMU answers once it has carried it out.
    pub(super) fn send(&mut self, lines: &str) -> Result<(), Error> {
        self.answers_due += lines.lines().count();
        Ok(socket::send_whole(&self.socket, lines.as_bytes())?)
    }

    pub(super) fn answers_due(&self) -> usize {
        self.answers_due
    }

    /// The value in the last answer that had one.
    pub(super) fn last_read(&self) -> u32 {
        self.last_read
    }

    /// Takes the answers that have arrived.
    pub(super) fn receive(&mut self) -> Result<(), Error> {
        self.inbox.receive(&self.socket)?.ok_or(Error::Closed)?;
        self.inbox.descriptors.clear();
        let text = str::from_utf8(&self.inbox.bytes).or(Err(REFUSED))?;
        let (whole, rest) = text.rsplit_once('\n').unwrap_or(("", text));
        (rest.len() <= LONGEST_ANSWER).ok_or(REFUSED)?;
        for answer in whole.lines() {
            match answer.strip_prefix("OK 0x") {
                Some(digits) => {
                    self.last_read = u32::from_str_radix(digits, 16).or(Err(REFUSED))?
                }
                None => (answer == "OK").ok_or(REFUSED)?,
            }
            self.answers_due = self.answers_due.saturating_sub(1);
        }
        self.inbox.bytes.drain(..text.len() - rest.len());
        Ok(())
    }
}

impl AsFd for Qtest {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
