//! Doorbells that the guest does not wait for, as on a real bus.
//!
//! QEMU blocks until each access has its reply, and only a reply that holds no value can be sent
//! ahead. So the doorbells get a proxy device of their own: function 1 of the HCA's slot, which the
//! guest never finds, and whose one BAR an [`Overlay`](super::overlay::Overlay) lays over the chip's.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use tavor_hca::hw::control::pci::{Bar, DOORBELLS_SIZE};

use super::Error;
use super::protocol::{DeviceSocket, Request};
use crate::chip::Chip;

pub(super) const FUNCTION: u8 = 1;
pub(super) const BAR: u16 = 0x10;
/// The other places that QEMU sizes as BARs.
const SECOND_BAR: u16 = 0x14;
const LAST_BAR: u16 = 0x28;
/// How many doorbells the guest may be ahead of the chip.
const AHEAD: usize = 64;
/// What an empty place on the bus reads as.
const ABSENT: u64 = 0xffff_ffff;
/// A doorbell may start a chain of thousands of WQEs, and other machines wait meanwhile.
const TURN: Duration = Duration::from_millis(1);

/// Our end of that device.
#[derive(Debug)]
pub(super) struct Doorbells {
    socket: DeviceSocket,
    /// Whether QEMU has sized the BAR, and so needs no more true answers.
    is_ahead: bool,
    /// Whether the last turn ended before the doorbells did.
    pub(super) are_left: bool,
}

impl Doorbells {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self {
            socket: DeviceSocket::new(socket),
            is_ahead: false,
            are_left: false,
        }
    }

    /// Gives `chip` the doorbells that the guest has written, for one turn, and says whether there
    /// was any.
    pub(super) fn deliver(&mut self, chip: &mut Chip) -> Result<bool, Error> {
        let (mut owed, mut rung, start) = (0, false, Instant::now());
        self.are_left = true;
        while self.are_left && start.elapsed() < TURN {
            let Some(request) = self.socket.request()? else {
                self.are_left = self.socket.receive()?;
                continue;
            };
            match request {
                Request::RamMap(_) => continue,
                Request::ConfigRead(offset, _) if !self.is_ahead => {
                    self.socket.reply(probed(offset), 1)?;
                    continue;
                }
                Request::Reset if !self.is_ahead => (owed, self.is_ahead) = (owed + AHEAD, true),
                Request::BarWrite(address, data) => {
                    if let Some((Bar::Doorbells, offset)) = chip.locate(address) {
                        chip.bar_write(Bar::Doorbells, offset, data.bytes());
                        rung = true;
                    }
                }
                _ => {}
            }
            owed += 1;
        }
        self.socket.reply(ABSENT, owed)?;
        Ok(rung)
    }
}

/// The configuration space that QEMU finds, as if each BAR had just been filled with ones.
fn probed(offset: u16) -> u64 {
    match offset {
        BAR => ABSENT & !(DOORBELLS_SIZE - 1),
        SECOND_BAR..=LAST_BAR => 0,
        _ => ABSENT,
    }
}

impl AsFd for Doorbells {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
