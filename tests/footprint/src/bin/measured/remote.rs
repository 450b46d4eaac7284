//! A platform made of Linux system calls, so that `qemu-arm` can run a Cortex-M image.

use core::alloc::Layout;
use core::arch::asm;
use core::ptr::NonNull;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::{Bar, BusAddress, DmaPool, Mapping, Platform, Usage};
use zerocopy::IntoBytes;

use crate::protocol::{Kind, MEMORY_BUS_ADDRESS, MEMORY_BYTES, MEMORY_FILE, Request};

const EXIT: usize = 1;
const READ: usize = 3;
const WRITE: usize = 4;
const OPEN: usize = 5;
const MAP: usize = 192;

/// # Safety
///
/// The arguments suit the call.
unsafe fn system_call(number: usize, [a, b, c, d, e]: [usize; 5]) -> usize {
    let result;
    // SAFETY: passed on to the caller. The number goes in r7, which is the frame pointer.
    unsafe {
        asm!("mov r12, r7", "mov r7, {}", "svc 0", "mov r7, r12", in(reg) number, out("r12") _,
            inout("r0") a => result, in("r1") b, in("r2") c, in("r3") d, in("r4") e, in("r5") 0);
    }
    result
}

pub(crate) fn exit(status: usize) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        unsafe { system_call(EXIT, [status, 0, 0, 0, 0]) };
    }
}

pub(crate) fn ask(kind: Kind, bar: u8, offset: usize, value: u32) -> u64 {
    let request = Request {
        kind,
        bar,
        offset: (offset as u32).into(),
        value: value.into(),
    };
    let (request, mut answer) = (request.as_bytes(), [0; 8]);
    // SAFETY: each is given a buffer and its length. A pipe moves so few bytes whole.
    let answered = unsafe {
        system_call(WRITE, [1, request.as_ptr() as _, request.len(), 0, 0]);
        system_call(READ, [0, answer.as_mut_ptr() as _, answer.len(), 0, 0])
    };
    if answered != answer.len() {
        exit(2);
    }
    u64::from_le_bytes(answer)
}

pub(crate) struct Remote(DmaPool);

impl Remote {
    pub(crate) fn new() -> Self {
        // SAFETY: the file is mapped, shared and writable, for good, and the other end made it whole.
        Self(unsafe {
            let file = system_call(OPEN, [MEMORY_FILE.as_ptr() as _, 2, 0, 0, 0]);
            let start = system_call(MAP, [0, MEMORY_BYTES, 3, 1, file]);
            DmaPool::new(
                core::slice::from_raw_parts_mut(start as _, MEMORY_BYTES),
                BusAddress(MEMORY_BUS_ADDRESS),
            )
        })
    }
}

impl DelayNs for Remote {
    fn delay_ns(&mut self, nanoseconds: u32) {
        ask(Kind::Delay, 0, 0, nanoseconds);
    }
}

// SAFETY: the other end passes every access on to the card, and shares the memory.
unsafe impl Platform for Remote {
    type Mapping = Window;

    fn address(&self) -> PciAddress {
        PciAddress::default()
    }

    fn config(&self) -> impl ConfigRegionAccess {
        Config
    }

    fn map(&mut self, bar: Bar, offset: usize, _: usize) -> Option<Window> {
        Some(Window(bar as u8, offset))
    }

    fn allocate(&mut self, layout: Layout, _: Usage) -> Option<NonNull<u8>> {
        self.0.allocate(layout)
    }

    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, _: Usage) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.free(memory, layout) }
    }

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        self.0.bus_address(page)
    }
}

struct Config;

impl ConfigRegionAccess for Config {
    unsafe fn read(&self, at: PciAddress, offset: u16) -> u32 {
        if at == PciAddress::default() {
            ask(Kind::ReadConfig, 0, offset.into(), 0) as u32
        } else {
            u32::MAX
        }
    }

    unsafe fn write(&self, _: PciAddress, offset: u16, value: u32) {
        ask(Kind::WriteConfig, 0, offset.into(), value);
    }
}

#[derive(Clone)]
pub(crate) struct Window(u8, usize);

// SAFETY: as for the platform. A system call orders memory.
unsafe impl Mapping for Window {
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        (ask(Kind::ReadBar, self.0, self.1 + offset, 0) as u32).to_le_bytes()
    }

    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        ask(
            Kind::WriteBar,
            self.0,
            self.1 + offset,
            u32::from_le_bytes(bytes),
        );
    }
}
