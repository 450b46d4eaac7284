//! All that the driver needs to know of this machine. On another, rewrite this file.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use static_cell::ConstStaticCell;
use tavor_hca::pci::{self, Message};
use tavor_hca::platform::{BusAddress, DmaPool, Stock};
use tavor_ib::Duration;
use x86_64::instructions::port::Port;

use crate::pc::{self, Vector};

/// Every queue and buffer, and the driver's own records, come from here.
const DMA_BYTES: usize = 320 << 10;

pub type Board = Stock<ConfigPorts, Delay>;

/// The first card on the bus, if there is one. Panics if it is called again.
pub fn find_card() -> Option<Board> {
    static DMA: ConstStaticCell<[MaybeUninit<u8>; DMA_BYTES]> =
        ConstStaticCell::new([MaybeUninit::uninit(); DMA_BYTES]);

    let card = pci::discover(&ConfigPorts, 0).next()?;
    let memory = DMA.take();
    let bus = BusAddress(memory.as_ptr() as u64);
    // SAFETY: memory is mapped one to one, and there is no IOMMU.
    let pool = unsafe { DmaPool::new(memory, bus) };
    let map = |_, BusAddress(start), size| {
        let mapped = pc::DEVICES.start <= start && start + size as u64 <= pc::DEVICES.end;
        NonNull::new(start as *mut u8).filter(|_| mapped)
    };
    // SAFETY: this runs once, so nothing else has the card, and that range is mapped uncached.
    Some(unsafe { Stock::new(ConfigPorts, &card, map, pool, Delay) })
}

/// The MSI-X message that raises `vector` on the boot processor.
pub fn message(vector: Vector) -> Message {
    // SAFETY: the address is the local APIC's.
    unsafe { Message::new(BusAddress(pc::APIC), vector as u32) }
}

/// PCI configuration space, by the PC's two ports.
pub struct ConfigPorts;

impl ConfigPorts {
    fn select(at: PciAddress, offset: u16) -> Port<u32> {
        let function = u32::from(at.bus()) << 8 | u32::from(at.device() << 3 | at.function());
        // SAFETY: this only selects a register, and there is one core with interrupts off.
        unsafe { Port::new(0xcf8).write(1 << 31 | function << 8 | u32::from(offset & 0xfc)) };
        Port::new(0xcfc)
    }
}

impl ConfigRegionAccess for ConfigPorts {
    unsafe fn read(&self, at: PciAddress, offset: u16) -> u32 {
        // SAFETY: passed on to the caller.
        unsafe { Self::select(at, offset).read() }
    }

    unsafe fn write(&self, at: PciAddress, offset: u16, value: u32) {
        // SAFETY: passed on to the caller.
        unsafe { Self::select(at, offset).write(value) }
    }
}

pub struct Delay;

impl DelayNs for Delay {
    fn delay_ns(&mut self, nanoseconds: u32) {
        let end = pc::now() + Duration::from_nanos(nanoseconds.into());
        while pc::now() < end {
            pc::halt(Some(end));
        }
    }
}
