//! Joins one chip to one QEMU.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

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

    /// When [`Self::flush`] is needed, even if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.overlay.deadline()
    }

    /// Answers what QEMU has asked.
    pub(crate) fn serve(&mut self, fabric: &mut Fabric) -> Result<(), Error> {
        if self.awaits_answers() {
            self.qtest.receive()?;
        }
        // No access may pass a doorbell that was written before it, so those are read second.
        let asked = self.device.receive()?;
        if self.doorbells.deliver(self.chip(fabric)?)? && asked {
            fabric.step();
        }
        while let Some(request) = self.device.request()? {
            self.answer(request, fabric)?;
        }
        Ok(())
    }

    /// Delivers the interrupts that the chip has raised, and lets a guest go that need not wait.
    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        if self.overlay.advance(&mut self.qtest)? {
            self.device.reply(0, 1)?;
        }
        (self.interrupts).flush(&mut self.qtest, &mut lock(&self.pending), self.line)
    }

    fn awaits_answers(&self) -> bool {
        self.qtest.answers_due() >= ANSWER_BATCH || self.deadline().is_some()
    }

    fn chip<'a>(&self, fabric: &'a mut Fabric) -> Result<&'a mut Chip, Error> {
        fabric.node_mut(self.node).ok_or(Error::Closed)
    }

    fn answer(&mut self, request: Request, fabric: &mut Fabric) -> Result<(), Error> {
        let chip = self.chip(fabric)?;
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
                chip.config_write(offset, data.bytes());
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
                    let place = self.chip(fabric)?.open_doorbells();
                    if self.overlay.move_to(place, &mut self.qtest)? {
                        return Ok(());
                    }
                }
                Some((bar, offset)) => chip.bar_write(bar, offset, data.bytes()),
                None => {}
            },
            Request::Reset => {
                chip.reset();
                self.overlay = Overlay::new(self.board);
            }
        }
        self.device.reply(value, 1)
    }
}
