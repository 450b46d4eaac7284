//! The register BAR.

use crate::error::Error;
use crate::hw::control::pci;
use crate::platform::{Bar, Mapping, Platform};

#[derive(Clone, Debug)]
pub(crate) struct Registers<M>(M);

impl<M: Mapping> Registers<M> {
    pub(crate) fn map(platform: &mut impl Platform<Mapping = M>) -> Result<Self, Error> {
        let mapping = platform.map(Bar::Registers, 0, pci::REGISTERS_SIZE as usize);
        mapping.map(Self).ok_or(Error::Unmapped(Bar::Registers))
    }

    /// For keeping caches in step.
    pub(super) fn bus(&self) -> &M {
        &self.0
    }

    #[inline(never)]
    pub(crate) fn read(&self, offset: usize) -> u32 {
        // SAFETY: the mask keeps the word aligned and within the BAR.
        u32::from_be_bytes(unsafe { self.0.read(offset & (pci::REGISTERS_SIZE as usize - 4)) })
    }

    #[inline(never)]
    pub(crate) fn write(&self, offset: usize, value: u32) {
        // SAFETY: as in `read`. Only the driver's own commands and acknowledgements come here.
        unsafe {
            self.0.write(
                offset & (pci::REGISTERS_SIZE as usize - 4),
                value.to_be_bytes(),
            )
        };
    }
}
