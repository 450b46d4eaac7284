//! Joins one chip to one QEMU.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tavor_hca::hw::control::pci::Bar;

use super::doorbells::Doorbells;
use super::interrupts::{Interrupts, Pending};
use super::memory::GuestMemory;
use super::overlay::Overlay;
use super::protocol::{DeviceSocket, Request};
use super::qtest::Qtest;
use super::{Board, Error, Plug};
use crate::chip::{Bus, BusFault, Chip};
use crate::fabric::{Fabric, NodeId};

const INTERRUPT_LINE: u16 = 0x3c;
/// The answers to interrupts say nothing, so they are read only once this many are due.
const ANSWER_BATCH: usize = 32;

/// The chip's side of the guest. Any thread may step the fabric, so interrupts are only noted here.
struct GuestBus {
    memory: GuestMemory,
    interrupts: Arc<Mutex<Pending>>,
}

impl Bus for GuestBus {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        self.memory.read(address, into).ok_or(BusFault)
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        self.memory.write(address, from).ok_or(BusFault)
    }

    fn message(&mut self, address: u64, data: u32) {
        lock(&self.interrupts).message(address, data);
    }

    fn set_line(&mut self, raised: bool) {
        lock(&self.interrupts).pin = raised;
    }
}

fn lock(pending: &Mutex<Pending>) -> MutexGuard<'_, Pending> {
    pending.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A virtual machine whose HCA is the chip at `node`.
#[derive(Debug)]
pub(crate) struct Attachment {
    pub(crate) node: NodeId,
    board: Board,
    device: DeviceSocket,
    doorbells: Doorbells,
    overlay: Overlay,
    qtest: Qtest,
    interrupts: Interrupts,
    pending: Arc<Mutex<Pending>>,
    /// The chip's Interrupt Line register.
    line: u8,
}

impl Attachment {
    pub(crate) fn new(node: NodeId, plug: Plug) -> Self {
        let [device, doorbells, qtest] = plug.sockets;
        Self {
            node,
            board: plug.board,
            device: DeviceSocket::new(device),
            doorbells: Doorbells::new(doorbells),
            overlay: Overlay::new(plug.board),
            qtest: Qtest::new(qtest),
            interrupts: Interrupts::new(plug.board),
            pending: Arc::default(),
            line: 0,
        }
    }

    /// The sockets that call for [`Self::serve`] when they are readable.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let qtest = self.awaits_answers().then(|| self.qtest.as_fd());
        [self.device.as_fd(), self.doorbells.as_fd()]
            .into_iter()
            .chain(qtest)
    }

    /// Whether [`Self::serve`] has work that no socket will announce.
    pub(crate) fn is_behind(&self) -> bool {
        self.doorbells.are_left
    }

    /// How long it can do without a turn, if nothing happens.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        if self.is_behind() {
            return Some(Duration::ZERO);
        }
        let deadline = self.overlay.deadline()?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    /// Answers what QEMU has asked.
    pub(crate) fn serve(&mut self, fabric: &mut Fabric) -> Result<(), Error> {
        // No access may pass a doorbell that was written before it, so those are read second.
        let received = match self.is_behind() {
            true => Ok(false),
            false => self.device.receive(),
        };
        let rung = self.doorbells.deliver(self.chip(fabric)?);
        let (rung, is_asked) = (received.and(rung), self.device.has_input());
        // Their work starts before the next access, and before a machine that has ended is unplugged.
        if rung.as_ref().map_or(true, |&rung| rung && is_asked) {
            fabric.step();
        }
        rung?;
        if self.awaits_answers() {
            self.qtest.receive()?;
        }
        while !self.is_behind()
            && let Some(request) = self.device.request()?
        {
            self.answer(request, fabric)?;
        }
        Ok(())
    }

    /// Delivers the interrupts that the chip has raised, and lets a guest go that need not wait.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        if let Some(value) = self.overlay.advance(&mut self.qtest)? {
            self.device.reply(value, 1)?;
        }
        (self.interrupts).flush(&mut self.qtest, &mut lock(&self.pending), self.line)
    }

    fn awaits_answers(&self) -> bool {
        self.qtest.answers_due() >= ANSWER_BATCH || self.overlay.is_moving()
    }

    fn chip<'a>(&self, fabric: &'a mut Fabric) -> Result<&'a mut Chip, Error> {
        fabric.node_mut(self.node).ok_or(Error::Closed)
    }

    fn answer(&mut self, request: Request, fabric: &mut Fabric) -> Result<(), Error> {
        let chip = self.chip(fabric)?;
        let is_register = match request {
            Request::BarRead(address, _) | Request::BarWrite(address, _) => {
                matches!(chip.locate(address), Some((Bar::Registers, _)))
            }
            _ => false,
        };
        let mut value = 0;
        match request {
            Request::RamMap(regions) => {
                chip.attach(Box::new(GuestBus {
                    memory: GuestMemory::map(&regions)?,
                    interrupts: self.pending.clone(),
                }));
                return Ok(());
            }
            Request::ConfigRead(offset, data) => {
                value = data.fill(|bytes| chip.config_read(offset, bytes));
            }
            Request::ConfigWrite(offset, data) => {
                let doorbells = chip.open_doorbells();
                chip.config_write(offset, data.bytes());
                if chip.open_doorbells() != doorbells {
                    self.overlay.forget();
                }
                chip.config_read(INTERRUPT_LINE, std::slice::from_mut(&mut self.line));
            }
            Request::BarRead(address, data) => {
                value = data.fill(|bytes| match chip.locate(address) {
                    Some((bar, offset)) => chip.bar_read(bar, offset, bytes),
                    None => bytes.fill(0xff),
                });
            }
            Request::BarWrite(address, data) => match chip.locate(address) {
                // These rare writes take effect while the guest's CPU waits, so that a busy host
                // cannot make a command miss its deadline, nor leave a cleared interrupt raised.
                Some((Bar::Registers, offset)) => {
                    chip.bar_write(Bar::Registers, offset, data.bytes());
                    fabric.step();
                    self.flush()?;
                }
                Some((bar, offset)) => chip.bar_write(bar, offset, data.bytes()),
                None => {}
            },
            Request::Reset => {
                chip.reset();
                self.overlay = Overlay::new(self.board);
            }
        }
        let place = self.chip(fabric)?.open_doorbells();
        let reply = match is_register {
            true => self.overlay.follow(place, value, &mut self.qtest)?,
            false => Some(value),
        };
        reply.map_or(Ok(()), |value| self.device.reply(value, 1))
    }
}
