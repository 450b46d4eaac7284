//! The least that a board supplies.

use core::hint::black_box;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::platform::Stock;

/// The stock platform on that board.
pub type Board = Stock<Ecam, Spin>;

/// Memory-mapped configuration space.
pub struct Ecam(*mut u32);

impl Ecam {
    fn word(&self, at: PciAddress, offset: u16) -> *mut u32 {
        let function = usize::from(at.bus()) << 8 | usize::from(at.device() << 3 | at.function());
        self.0
            .wrapping_byte_add(function << 12 | usize::from(offset))
    }
}

impl ConfigRegionAccess for Ecam {
    unsafe fn read(&self, at: PciAddress, offset: u16) -> u32 {
        // SAFETY: the window covers every function.
        unsafe { self.word(at, offset).read_volatile() }
    }

    unsafe fn write(&self, at: PciAddress, offset: u16, value: u32) {
        // SAFETY: the window covers every function.
        unsafe { self.word(at, offset).write_volatile(value) }
    }
}

/// A delay loop.
pub struct Spin;

impl DelayNs for Spin {
    fn delay_ns(&mut self, nanoseconds: u32) {
        (0..nanoseconds).for_each(|turn| _ = black_box(turn));
    }
}

#[cfg(feature = "defmt")]
#[defmt::global_logger]
struct Log;

// SAFETY: it keeps no state.
#[cfg(feature = "defmt")]
unsafe impl defmt::Logger for Log {
    fn acquire() {}

    unsafe fn flush() {}

    unsafe fn release() {}

    unsafe fn write(bytes: &[u8]) {
        black_box(bytes);
    }
}
