//! A platform whose registers are ordinary memory, and whose firmware agrees to everything.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::{self, NonNull};

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::{Bar, BusAddress, Mapping, PAGE_SIZE, Platform, Usage, Volatile};

use crate::card::Region;

const REGISTER_BYTES: usize = 1 << 20;
/// The command register's input parameter, output parameter, and the word that starts a command.
const INPUT: usize = 0x8_0680;
const OUTPUT: usize = 0x8_068c;
const GO: usize = 0x8_0698;
const SW2HW_MPT: u8 = 0x0d;
/// The device and vendor of an MT25208 in its compatible mode, which has no bridge to look for.
const IDENTITY: u32 = 0x6278_15b3;

/// The words that are not zero in the answer to a command, by their offsets.
fn answer(opcode: u8) -> &'static [(usize, u32)] {
    match opcode {
        // QUERY_DEV_LIM: room for the default profile, two ports, and 32 GIDs on each.
        0x03 => &[
            (0x10, 0x1010_0a18),
            (0x14, 0x600a_0000),
            (0x18, 0x0011_0718),
            (0x1c, 0x0018_0006),
            (0x20, 0x4040_0418),
            (0x28, 0x0007_0007),
            (0x34, 0x000f_4382),
            (0x38, 0x0000_0005),
            (0x3c, 0x0000_0006),
            (0x44, 0x0037_0347),
            (0x48, 0x1003_000c),
            (0x50, 0x003b_03f0),
            (0x60, 0x0008_000d),
        ],
        // QUERY_FW and QUERY_DDR: the last addresses of the firmware and of the card's memory.
        0x04 => &[(0x24, 0x0700_0000)],
        0x05 => &[(0x0c, 0x07ff_ffff)],
        _ => &[],
    }
}

thread_local! {
    /// The memory last allocated for the card, which is what the driver registers next.
    static ALLOCATED: Cell<*mut u8> = const { Cell::new(ptr::null_mut()) };
}

/// Bus addresses are pointers, and all doorbell pages are one.
pub struct Memory {
    registers: NonNull<u8>,
    pub doorbells: NonNull<u8>,
}

impl Memory {
    pub fn new() -> Self {
        let pages = |bytes| {
            let layout = Layout::from_size_align(bytes, PAGE_SIZE).expect("the size is small");
            zeroed(layout).expect("there is memory")
        };
        Self {
            registers: pages(REGISTER_BYTES),
            doorbells: pages(PAGE_SIZE),
        }
    }
}

fn zeroed(layout: Layout) -> Option<NonNull<u8>> {
    assert!(layout.size() != 0);
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { alloc::alloc_zeroed(layout) })
}

impl DelayNs for Memory {
    fn delay_ns(&mut self, _: u32) {}
}

// SAFETY: each mapping is within memory of its own, and nothing is ever freed.
unsafe impl Platform for Memory {
    type Mapping = Registers;

    fn address(&self) -> PciAddress {
        PciAddress::new(0, 0, 1, 0)
    }

    fn config(&self) -> impl ConfigRegionAccess {
        Config
    }

    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<Registers> {
        match bar {
            Bar::Registers => {
                (offset == 0 && length <= REGISTER_BYTES).then_some(Registers(self.registers))
            }
            Bar::Doorbells => (length <= PAGE_SIZE).then_some(Registers(self.doorbells)),
            Bar::Ddr => None,
        }
    }

    fn allocate(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        let memory = zeroed(layout)?;
        if usage != Usage::Records {
            ALLOCATED.set(memory.as_ptr());
        }
        Some(memory)
    }

    unsafe fn free(&mut self, _: NonNull<u8>, _: Layout, _: Usage) {}

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        Some(BusAddress(page.as_ptr().expose_provenance() as u64))
    }
}

struct Config;

impl ConfigRegionAccess for Config {
    unsafe fn read(&self, _: PciAddress, offset: u16) -> u32 {
        if offset == 0 { IDENTITY } else { 0 }
    }

    unsafe fn write(&self, _: PciAddress, _: u16, _: u32) {}
}

/// The stock [`Volatile`] mapping, except that a command runs as soon as it is started.
#[derive(Clone)]
pub struct Registers(NonNull<u8>);

impl Registers {
    #[inline]
    fn stock(&self) -> Volatile {
        // SAFETY: it is the start of pages that stay allocated.
        unsafe { Volatile::new(self.0) }
    }

    /// # Safety
    ///
    /// This maps the registers, and the command's parameters name mailboxes.
    unsafe fn execute(&self, opcode: u8) {
        // SAFETY: the caller vouches for the mailboxes, and the driver for what it registers.
        unsafe {
            let mailbox = |offset| {
                let address = u64::from_be_bytes(self.0.add(offset).cast().read());
                ptr::with_exposed_provenance_mut::<u32>(address as usize)
            };
            if !mailbox(OUTPUT).is_null() {
                mailbox(OUTPUT).write_bytes(0, 128);
            }
            for &(offset, word) in answer(opcode) {
                mailbox(OUTPUT).byte_add(offset).write(word.to_be());
            }
            if opcode == SW2HW_MPT {
                let words = mailbox(INPUT).cast::<[u32; 8]>().read().map(u32::from_be);
                let [_, _, key, domain, high, low, _, length] = words;
                Region::register(Region {
                    key,
                    domain,
                    start: u64::from(high) << 32 | u64::from(low),
                    memory: ptr::slice_from_raw_parts_mut(ALLOCATED.get(), length as usize),
                });
            }
        }
    }
}

// SAFETY: it adds only the firmware to the stock mapping.
unsafe impl Mapping for Registers {
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        // SAFETY: passed on to the caller.
        unsafe { self.stock().read(offset) }
    }

    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        // SAFETY: passed on to the caller. Only the registers reach as far as `GO`.
        unsafe {
            match offset {
                GO => self.execute(bytes[3]),
                _ => self.stock().write(offset, bytes),
            }
        }
    }

    #[inline]
    unsafe fn ring(&self, offset: usize, bytes: [u8; 8]) {
        // SAFETY: passed on to the caller.
        unsafe { self.stock().ring(offset, bytes) }
    }
}
