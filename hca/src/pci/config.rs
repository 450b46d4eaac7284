//! One function's configuration space.

use pci_types::{CommandRegister, ConfigRegionAccess, PciAddress};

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
    #[inline(never)]
    pub(crate) fn read(&self, offset: u16) -> u32 {
        // SAFETY: the word is aligned and among the 256 bytes that every function has.
        unsafe { self.access.read(self.address, offset & 0xfc) }
    }

    /// # Safety
    ///
    /// The function is the caller's to drive, and the value moves no BAR that is in use.
    #[inline(never)]
    pub(crate) unsafe fn write(&self, offset: u16, value: u32) {
        // SAFETY: as in `read`; the rest is passed on to the caller.
        unsafe { self.access.write(self.address, offset & 0xfc, value) };
    }

    /// The vendor and device, or all ones if nothing answers.
    #[inline(always)]
    pub(crate) fn id(&self) -> (u16, u16) {
        let word = self.read(0);
        (word as u16, (word >> 16) as u16)
    }

    #[inline(always)]
    pub(crate) fn is_present(&self) -> bool {
        self.id().0 != u16::MAX
    }

    pub(crate) fn is_card(&self) -> bool {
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
    pub(crate) unsafe fn command(&self, set: CommandRegister, clear: CommandRegister) {
        let command = self.read(COMMAND) as u16 & !clear.bits() | set.bits();
        // SAFETY: passed on to the caller.
        unsafe { self.write(COMMAND, command.into()) };
    }

    /// Where the capability `id` is. Unlike `pci_types`' own walk, this ends on a cyclic list.
    pub(crate) fn capability(&self, id: u8) -> Option<u16> {
        let has_list = self.read(COMMAND) >> 20 & 1 != 0;
        let mut next = has_list.then(|| self.read(0x34) as u8)?;
        for _ in 0..48 {
            let offset = u16::from(next & 0xfc);
            (offset >= 0x40).then_some(())?;
            let word = self.read(offset);
            if word as u8 == id {
                return Some(offset);
            }
            next = (word >> 8) as u8;
        }
        None
    }
}
