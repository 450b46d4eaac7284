//! The interrupt line, the event cause register and the MSI-X table.

use tavor_hca::hw::control::pci::VECTORS;
use tavor_hca::hw::control::{EqContext, EqNumber};

use super::engine::Engine;

/// The number that QUERY_ADAPTER gives the INTA pin.
pub(super) const PIN: u8 = 11;
const MASKED: u32 = 1;

pub(super) struct Interrupts {
    /// Bit n says that EQ n has fired.
    pub cause: u64,
    /// For each vector: the two halves of the address, the data and the control word.
    pub vectors: [[u32; 4]; VECTORS],
    pub pending: u32,
    pub to_lose: u64,
    asserted: bool,
    line: bool,
}

impl Default for Interrupts {
    fn default() -> Self {
        Self {
            cause: 0,
            vectors: [[0, 0, 0, MASKED]; VECTORS],
            pending: 0,
            to_lose: 0,
            asserted: false,
            line: false,
        }
    }
}

impl Engine {
    /// Signals that `eq`, whose context names `interrupt`, has fired.
    pub(super) fn interrupt(&mut self, eq: EqNumber, interrupt: u8) {
        let interrupts = &mut self.interrupts;
        interrupts.cause |= 1 << (eq.0 % 64);
        let vector = usize::from(interrupt.wrapping_sub(EqContext::MESSAGE));
        if interrupt != PIN && vector >= VECTORS {
            return;
        }
        if interrupts.to_lose > 0 {
            interrupts.to_lose -= 1;
        } else if interrupt == PIN {
            self.assert_line(true);
        } else if self.pci.msix_enabled() {
            interrupts.pending |= 1 << vector;
            self.send_messages();
        }
    }

    pub(super) fn assert_line(&mut self, asserted: bool) {
        self.interrupts.asserted = asserted;
        self.pci.set_line_status(asserted);
        let line = asserted && self.pci.may_raise_line();
        if std::mem::replace(&mut self.interrupts.line, line) != line
            && let Some(bus) = &mut self.memory.bus
        {
            bus.set_line(line);
        }
    }

    /// Sends the pending messages that are not masked.
    pub(super) fn send_messages(&mut self) {
        let allowed = self.pci.msix_enabled() && !self.pci.msix_masked() && self.memory.is_master;
        let Some(bus) = self.memory.bus.as_mut().filter(|_| allowed) else {
            return;
        };
        let mut left = self.interrupts.pending;
        while left != 0 {
            let vector = left.trailing_zeros();
            left &= left - 1;
            let [low, high, data, control] = self.interrupts.vectors[vector as usize];
            if control & MASKED == 0 {
                self.interrupts.pending &= !(1 << vector);
                bus.message(u64::from(high) << 32 | u64::from(low), data);
            }
        }
    }

    /// Acts on the enables and masks of configuration space.
    pub(super) fn pci_changed(&mut self) {
        self.memory.is_master = self.pci.is_bus_master();
        self.assert_line(self.interrupts.asserted);
        self.send_messages();
    }

    pub(super) fn reset_interrupts(&mut self) {
        self.assert_line(false);
        self.interrupts = Interrupts {
            to_lose: self.interrupts.to_lose,
            ..Interrupts::default()
        };
    }
}
