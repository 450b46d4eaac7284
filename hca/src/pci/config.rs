//! One function's configuration space.

use pci_types::{CommandRegister, ConfigRegionAccess, PciAddress, PciHeader};

use crate::hw::control::pci;

pub(crate) const COMMAND: u16 = 0x04;

/// Capability ids.
pub(crate) const PCI_X: u8 = 0x07;
pub(crate) const EXPRESS: u8 = 0x10;
pub(crate) const MSI_X: u8 = 0x11;

/// A function, and the way to it.
#[derive(Clone, Copy)]
pub(crate) struct Config<'a> {
    pub(crate) access: &'a dyn ConfigRegionAccess,
    pub(crate) address: PciAddress,
}

impl Config<'_> {
    pub(crate) fn read(self, offset: u16) -> u32 {
        // SAFETY: the word is aligned and among the 256 bytes that every function has.
        unsafe { self.access.read(self.address, offset & 0xfc) }
    }

    /// # Safety
    ///
    /// The function is the caller's to drive, and the value moves no BAR that is in use.
    pub(crate) unsafe fn write(self, offset: u16, value: u32) {
        // SAFETY: as in `read`; the rest is passed on to the caller.
        unsafe { self.access.write(self.address, offset & 0xfc, value) };
    }

    /// The vendor and device, or all ones if nothing answers.
    pub(crate) fn id(self) -> (u16, u16) {
        PciHeader::new(self.address).id(self.access)
    }

    pub(crate) fn is_present(self) -> bool {
        self.id().0 != u16::MAX
    }

    pub(crate) fn is_card(self) -> bool {
        matches!(
            self.id(),
            (
                pci::VENDOR | pci::VENDOR_TOPSPIN,
                pci::DEVICE_TAVOR | pci::DEVICE_ARBEL_COMPATIBLE
            )
        )
    }

    /// Sets and clears bits of the command register, leaving the status beside it alone.
    ///
    /// # Safety
    ///
    /// The function is the caller's to drive.
    pub(crate) unsafe fn command(self, set: CommandRegister, clear: CommandRegister) {
        let command = self.read(COMMAND) as u16 & !clear.bits() | set.bits();
        // SAFETY: passed on to the caller.
        unsafe { self.write(COMMAND, command.into()) };
    }

    /// Where the capability `id` is. Unlike `pci_types`' own walk, this ends on a cyclic list.
    pub(crate) fn capability(self, id: u8) -> Option<u16> {
        let has_list = self.read(COMMAND) >> 20 & 1 != 0;
        let mut offset = if has_list {
            self.read(0x34) as u16 & 0xfc
        } else {
            0
        };
        for _ in 0..48 {
            (offset >= 0x40).then_some(())?;
            let [found, next, ..] = self.read(offset).to_le_bytes();
            if found == id {
                return Some(offset);
            }
            offset = u16::from(next) & 0xfc;
        }
        None
    }
}
