//! The driver's view of a machine.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::hw::control::pci::Bar;
use tavor_hca::platform::{BusAddress, Platform, Usage};
use tavor_ib::Duration;

use super::{Boot, Machine, MachineMapping};

/// The platform of one boot of a [`Machine`]. Its delays run the fabric.
///
/// A driver that breaks a promise that the trait asks of it, such as by freeing memory twice,
/// causes a panic.
#[derive(Debug)]
pub struct MachinePlatform(Boot);

impl MachinePlatform {
    pub(super) fn new(boot: Boot) -> Self {
        Self(boot)
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        &self.0.machine
    }
}

impl DelayNs for MachinePlatform {
    fn delay_ns(&mut self, nanos: u32) {
        self.machine()
            .fabric()
            .delay(Duration::from_nanos(nanos.into()));
    }
}

// SAFETY: only the latest boot reaches the card, and memory that is not freed is leaked.
unsafe impl Platform for MachinePlatform {
    type Mapping = MachineMapping;

    fn address(&self) -> PciAddress {
        self.0.card_address()
    }

    fn config(&self) -> impl ConfigRegionAccess {
        self.0.clone()
    }

    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<MachineMapping> {
        MachineMapping::new(&self.0, bar, offset, length)
    }

    fn allocate(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        let parts = &self.machine().0;
        let countdown = &parts.failing_allocation;
        if countdown.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            return None;
        }
        self.machine()
            .memory()
            .allocate(layout, usage, &parts.wires.pages, parts.quirks)
    }

    /// Pages that stay unwritten cost nothing, which is what lets a process hold many idle hosts.
    fn allocate_zeroed(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        let memory = self.allocate(layout, usage)?;
        if self.machine().0.quirks.dirty_memory {
            // SAFETY: the memory is new, and of this size.
            unsafe { memory.write_bytes(0, layout.size()) };
        }
        Some(memory)
    }

    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, usage: Usage) {
        let machine = self.machine();
        let _no_dma = machine.fabric().lock();
        machine
            .memory()
            .free(memory, layout, usage, &machine.0.wires.pages);
    }

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        let machine = self.machine();
        machine.memory().bus_address(page, &machine.0.wires.pages)
    }
}
