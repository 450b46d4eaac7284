//! What must survive the card's reset, which wipes its configuration and its bridge's.

use pci_types::PciAddress;

use super::Config;
use super::config::{COMMAND, EXPRESS, PCI_X};
use super::discover::slots;
use crate::hw::control::pci;

/// The writable configuration of one function.
pub(crate) struct Saved {
    /// Unless there is no such function.
    pub(crate) address: Option<PciAddress>,
    header: [u32; 16],
    /// Two words of a capability, by offset; 0 is none.
    controls: [(u16, u32); 2],
}

impl Saved {
    pub(crate) const NONE: Self = Self {
        address: None,
        header: [0; 16],
        controls: [(0, 0); 2],
    };

    /// Saves that of the card.
    pub(crate) fn save_card(&mut self, card: &Config<'_>) {
        let express = || card.capability(EXPRESS).map(|at| [at + 0x08, at + 0x10]);
        let controls = card.capability(PCI_X).map(|at| [at, 0]).or_else(express);
        self.save(card, controls.unwrap_or_default());
    }

    /// Saves that of the bridge inside an MT23108, which a virtual machine may not show.
    pub(crate) fn save_bridge(&mut self, card: &Config<'_>) {
        let ((vendor, device), bus) = (card.id(), card.address.bus());
        if device != pci::DEVICE_TAVOR || bus == 0 {
            return;
        }
        for address in slots(card.address.segment(), bus - 1).rev() {
            let it = &Config { address, ..*card };
            if it.id() == (vendor, pci::DEVICE_BRIDGE) && (it.read(0x18) >> 8) as u8 == bus {
                let splits = it.capability(PCI_X);
                return self.save(it, splits.map_or([0; 2], |at| [at + 0x08, at + 0x0c]));
            }
        }
    }

    fn save(&mut self, function: &Config<'_>, [first, second]: [u16; 2]) {
        self.address = Some(function.address);
        for (index, word) in self.header.iter_mut().enumerate() {
            *word = function.read(4 * index as u16);
        }
        self.controls = [
            (first, function.read(first)),
            (second, function.read(second)),
        ];
    }

    /// Writes it back, the command register last so that nothing is decoded too soon. Says whether
    /// the function was there to take it.
    ///
    /// # Safety
    ///
    /// `function` is the one that was saved, and is the caller's to drive.
    pub(crate) unsafe fn restore(&self, function: &Config<'_>) -> bool {
        if !function.is_present() {
            return false;
        }
        // SAFETY: these are the values that were in force.
        unsafe {
            for &(offset, value) in &self.controls {
                if offset != 0 {
                    function.write(offset, value);
                }
            }
            for (index, &word) in self.header.iter().enumerate().skip(2) {
                function.write(4 * index as u16, word);
            }
            function.write(COMMAND, self.header[1] & 0xffff);
        }
        true
    }
}
