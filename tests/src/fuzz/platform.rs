//! A platform on which all that passes between driver and card can be seen and changed.

use std::alloc::Layout;
use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::Rc;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::{Bar, BusAddress, Mapping, Platform, Usage};
use tavor_sim::machine::{Machine, MachineMapping, MachinePlatform};

/// The model needs no longer for anything, and a card that has been set spinning would take a
/// great many steps to pass a second.
const LONGEST_DELAY_NANOS: u32 = 2000;

/// A way in which bytes pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Passage {
    ConfigRead,
    RegisterRead,
    /// The driver is about to read memory that the card may have written.
    MemoryRead,
    ConfigWrite,
    RegisterWrite,
    /// The driver has written memory for the card.
    MemoryWrite,
    Doorbell,
    /// No bytes pass: the driver has returned, and is about to be called again.
    Return,
}

type Look = dyn FnMut(Passage, usize, &mut [u8]) -> bool;

/// Is shown bytes that pass, with their offset if they have one. It may change them, and says
/// whether a doorbell is to reach the card.
#[derive(Clone)]
pub(super) struct Meddler(Rc<RefCell<Look>>);

impl Meddler {
    pub(super) fn new(look: impl FnMut(Passage, usize, &mut [u8]) -> bool + 'static) -> Self {
        Self(Rc::new(RefCell::new(look)))
    }

    pub(super) fn none() -> Self {
        Self::new(|_, _, _| true)
    }

    /// The platform of a new boot of `machine`.
    pub(super) fn platform(&self, machine: &Machine) -> Meddled<MachinePlatform> {
        Meddled(machine.platform(), self.clone())
    }

    fn word(&self, passage: Passage, offset: usize, mut word: [u8; 4]) -> [u8; 4] {
        self.0.borrow_mut()(passage, offset, &mut word);
        word
    }

    /// # Safety
    ///
    /// The bytes are allocated, and no reference to them is in use.
    unsafe fn memory(&self, passage: Passage, start: NonNull<u8>, length: usize) {
        if length != 0 {
            // SAFETY: passed on to the caller.
            let bytes = unsafe { NonNull::slice_from_raw_parts(start, length).as_mut() };
            self.0.borrow_mut()(passage, 0, bytes);
        }
    }
}

/// A platform, a mapping or a configuration space, with its meddler.
#[derive(Clone)]
pub(super) struct Meddled<T>(T, Meddler);

pub(super) type Hca = tavor_hca::Hca<Meddled<MachinePlatform>>;
pub(super) type Group = tavor_hca::Group<Meddled<MachineMapping>>;
pub(super) type Region = tavor_hca::Region<Meddled<MachineMapping>>;

impl Meddled<MachinePlatform> {
    pub(super) fn note_return(&self) {
        self.1.word(Passage::Return, 0, [0; 4]);
    }
}

impl DelayNs for Meddled<MachinePlatform> {
    fn delay_ns(&mut self, nanos: u32) {
        self.0.delay_ns(nanos.min(LONGEST_DELAY_NANOS));
    }
}

// SAFETY: it is the machine's platform, with a card that may behave in any way.
unsafe impl Platform for Meddled<MachinePlatform> {
    type Mapping = Meddled<MachineMapping>;

    fn address(&self) -> PciAddress {
        self.0.address()
    }

    fn config(&self) -> impl ConfigRegionAccess {
        Meddled(self.0.config(), self.1.clone())
    }

    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<Self::Mapping> {
        Some(Meddled(self.0.map(bar, offset, length)?, self.1.clone()))
    }

    fn allocate(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        self.0.allocate(layout, usage)
    }

    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, usage: Usage) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.free(memory, layout, usage) }
    }

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        self.0.bus_address(page)
    }
}

impl<T: ConfigRegionAccess> ConfigRegionAccess for Meddled<T> {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        // SAFETY: passed on to the caller.
        let word = unsafe { self.0.read(address, offset) }.to_le_bytes();
        u32::from_le_bytes(self.1.word(Passage::ConfigRead, offset.into(), word))
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        let word = self
            .1
            .word(Passage::ConfigWrite, offset.into(), value.to_le_bytes());
        // SAFETY: passed on to the caller.
        unsafe { self.0.write(address, offset, u32::from_le_bytes(word)) }
    }
}

// SAFETY: as for the platform. The machine is coherent, so its syncs have nothing to do.
unsafe impl Mapping for Meddled<MachineMapping> {
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        // SAFETY: passed on to the caller.
        self.1.word(Passage::RegisterRead, offset, unsafe {
            self.0.read(offset)
        })
    }

    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        // SAFETY: passed on to the caller.
        unsafe {
            self.0
                .write(offset, self.1.word(Passage::RegisterWrite, offset, bytes))
        }
    }

    unsafe fn ring(&self, offset: usize, mut bytes: [u8; 8]) {
        if self.1.0.borrow_mut()(Passage::Doorbell, offset, &mut bytes) {
            // SAFETY: passed on to the caller.
            unsafe { self.0.ring(offset, bytes) }
        }
    }

    unsafe fn sync_for_card(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: the driver syncs only memory that the card, too, may write at this moment.
        unsafe { self.1.memory(Passage::MemoryWrite, start, length) }
    }

    unsafe fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        // SAFETY: as above.
        unsafe { self.1.memory(Passage::MemoryRead, start, length) }
    }
}
