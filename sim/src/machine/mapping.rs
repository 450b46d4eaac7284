//! Register accesses and cache syncs.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

use tavor_hca::hw::control::pci::Bar;
use tavor_hca::hw::control::register;
use tavor_hca::platform::Mapping;

use super::memory::Toward;
use super::{Boot, Quirks};

/// A mapped part of one of a [`Machine`](super::Machine)'s BARs.
///
/// It holds bus addresses, so it reaches the card only while the BAR is there and enabled. An access
/// outside the mapped range panics.
#[derive(Clone, Debug)]
pub struct MachineMapping {
    boot: Boot,
    quirks: Quirks,
    start: u64,
    length: usize,
}

impl MachineMapping {
    pub(super) fn new(boot: &Boot, bar: Bar, offset: usize, length: usize) -> Option<Self> {
        let window = boot.chip(|chip| chip.bar(bar))??;
        let start = window.start.checked_add(offset as u64)?;
        (start.checked_add(length as u64)? <= window.end).then(|| Self {
            boot: boot.clone(),
            quirks: boot.machine.0.quirks,
            start,
            length,
        })
    }

    #[inline]
    fn address(&self, offset: usize, width: usize) -> u64 {
        let within = offset.is_multiple_of(width) && offset + width <= self.length;
        assert!(
            within,
            "a register access is misaligned or outside its mapping"
        );
        self.start + offset as u64
    }

    #[inline]
    fn store<const WIDTH: usize>(&self, offset: usize, bytes: [u8; WIDTH]) {
        let address = self.address(offset, WIDTH);
        self.boot.chip(|chip| {
            let (bar, offset) = chip.locate(address).filter(|_| self.boot.reaches_bars())?;
            chip.bar_write(bar, offset, &bytes);
            (bar == Bar::Registers && offset == register::RESET as u64)
                .then(|| self.boot.reset_bridge())
        });
        self.let_card_run();
    }

    #[inline]
    fn sync(&self, start: NonNull<u8>, length: usize, toward: Toward) {
        if self.quirks.incoherent_caches && length > 0 {
            self.copy_lines(start, length, toward);
        }
    }

    #[cold]
    fn copy_lines(&self, start: NonNull<u8>, length: usize, toward: Toward) {
        let machine = &self.boot.machine;
        let _no_dma = machine.fabric().lock();
        machine.memory().sync(start, length, toward);
    }

    #[inline]
    fn let_card_run(&self) {
        if self.quirks.eager_card {
            self.step();
        }
    }

    #[cold]
    fn step(&self) {
        self.boot.machine.fabric().lock().step();
    }
}

// SAFETY: each access goes to the chip under the fabric's lock, which also orders it with memory.
unsafe impl Mapping for MachineMapping {
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        let (address, mut word) = (self.address(offset, 4), [0xff; 4]);
        self.boot.chip(|chip| {
            if let Some((bar, offset)) = chip.locate(address)
                && self.boot.reaches_bars()
            {
                chip.bar_read(bar, offset, &mut word);
            }
        });
        word
    }

    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        self.store(offset, bytes);
    }

    unsafe fn ring(&self, offset: usize, bytes: [u8; 8]) {
        if self.quirks.narrow_doorbells {
            let [a, b, c, d, e, f, g, h] = bytes;
            self.store(offset, [a, b, c, d]);
            self.store(offset + 4, [e, f, g, h]);
        } else {
            self.store(offset, bytes);
        }
    }

    #[inline]
    unsafe fn sync_for_card(&self, start: NonNull<u8>, length: usize) {
        self.sync(start, length, Toward::Card);
        self.let_card_run();
    }

    #[inline]
    unsafe fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        self.sync(start, length, Toward::Cpu);
    }

    #[inline]
    fn store_barrier(&self) {
        fence(Ordering::Release);
        self.let_card_run();
    }

    #[inline]
    fn load_barrier(&self) {
        fence(Ordering::Acquire);
    }
}
