//! What must survive the card's reset, which wipes its configuration and its bridge's.

use pci_types::PciAddress;

use super::Config;
use super::config::{COMMAND, EXPRESS, PCI_X};
use super::discover::slots;
use crate::hw::control::pci;

/// The writable configuration of one function.
pub(crate) struct Saved {
    pub(crate) address: PciAddress,
    header: [u32; 16],
    /// Two words of a capability, by offset; 0 is none.
    controls: [(u16, u32); 2],
}

impl Saved {
    /// That of the card.
    pub(crate) fn card(card: Config<'_>) -> Self {
        let controls = match (card.capability(PCI_X), card.capability(EXPRESS)) {
            (Some(at), _) => [at, 0],
            (_, Some(at)) => [at + 0x08, at + 0x10],
            _ => [0; 2],
        };
        Self::new(card, controls)
    }

    /// That of the bridge inside an MT23108, which a virtual machine may not show.
    pub(crate) fn bridge(card: Config<'_>) -> Option<Self> {
        let (vendor, device) = card.id();
        (device == pci::DEVICE_TAVOR).then_some(())?;
        let bus = card.address.bus();
        let bridge = slots(card.address.segment(), bus.checked_sub(1)?)
            .rev()
            .map(|address| Config { address, ..card })
            .find(|it| {
                it.id() == (vendor, pci::DEVICE_BRIDGE) && (it.read(0x18) >> 8) as u8 == bus
            })?;
        let splits = bridge
            .capability(PCI_X)
            .map_or([0; 2], |at| [at + 0x08, at + 0x0c]);
        Some(Self::new(bridge, splits))
    }

    fn new(function: Config<'_>, controls: [u16; 2]) -> Self {
        Self {
            address: function.address,
            header: core::array::from_fn(|word| function.read(4 * word as u16)),
            controls: controls.map(|offset| (offset, function.read(offset))),
        }
    }

    /// Writes it back, the command register last so that nothing is decoded too soon.
    ///
    /// # Safety
    ///
    /// `function` is the one that was saved, and is the caller's to drive.
    pub(crate) unsafe fn restore(&self, function: Config<'_>) {
        let header = (0..).step_by(4).zip(self.header);
        let words = self.controls.into_iter().chain(header);
        // SAFETY: these are the values that were in force.
        unsafe {
            for (offset, value) in words.filter(|&(offset, _)| offset > COMMAND) {
                function.write(offset, value);
            }
            function.write(COMMAND, self.header[1] & 0xffff);
        }
    }
}
