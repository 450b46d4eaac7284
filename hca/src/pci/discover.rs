//! Finding cards, and measuring their BARs.

use pci_types::{CommandRegister, ConfigRegionAccess, PciAddress};

use super::Config;
use super::config::COMMAND;
use crate::platform::{Bar, BusAddress};

/// A card that [`discover`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function {
    /// Its place on the bus.
    pub address: PciAddress,
    /// Its PCI device id: 0x5a44 for an MT23108, or 0x6278 for an MT25208.
    pub device: u16,
}

/// The cards in a PCI segment, in order of address. This writes nothing, and expects bus numbers
/// and BARs to have been assigned already.
pub fn discover(config: &impl ConfigRegionAccess, segment: u16) -> impl Iterator<Item = Function> {
    slots(segment, u8::MAX).filter_map(move |address| {
        let function = Config {
            access: &config,
            address,
        };
        function.is_card().then(|| Function {
            address,
            device: function.id().1,
        })
    })
}

/// Function 0 of each device on the buses up to `last_bus`. Cards and their bridges have no other.
pub(super) fn slots(segment: u16, last_bus: u8) -> impl DoubleEndedIterator<Item = PciAddress> {
    (0..(u32::from(last_bus) + 1) * 32).map(move |slot| {
        // SAFETY: an address is one word, with the layout that its documentation gives and that a
        // test pins. `PciAddress::new` would link a panic into the image.
        unsafe { core::mem::transmute::<u32, PciAddress>(u32::from(segment) << 16 | slot << 3) }
    })
}

impl Function {
    /// The bus address and size of a BAR, unless it is absent or has not been assigned.
    ///
    /// # Safety
    ///
    /// Nothing is using the card, which does not decode its BARs meanwhile.
    pub unsafe fn measure(
        &self,
        config: &impl ConfigRegionAccess,
        bar: Bar,
    ) -> Option<(BusAddress, u64)> {
        let function = Config {
            access: &config,
            address: self.address,
        };
        let command = function.read(COMMAND) & 0xffff;
        let (mut start, mut mask) = (0, 0);
        // SAFETY: decoding is off while the BAR is elsewhere, and everything is put back.
        unsafe {
            function.command(CommandRegister::empty(), CommandRegister::MEMORY_ENABLE);
            for half in 0..2 {
                let offset = bar.config_offset() + 4 * half;
                let word = function.read(offset);
                function.write(offset, u32::MAX);
                mask = mask >> 32 | u64::from(function.read(offset)) << 32;
                start = start >> 32 | u64::from(word) << 32;
                function.write(offset, word);
            }
            function.write(COMMAND, command);
        }
        let (start, mask) = (start & !0xf, mask & !0xf);
        (start != 0 && mask != 0).then(|| (BusAddress(start), mask.isolate_lowest_one()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_function_0_of_every_device() {
        let devices = |bus| (0..32).map(move |device| PciAddress::new(0x1234, bus, device, 0));
        assert!(slots(0x1234, u8::MAX).eq((0..=u8::MAX).flat_map(devices)));
    }
}
