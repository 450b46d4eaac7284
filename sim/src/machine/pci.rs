//! Configuration space: the card, and the bridge that an MT23108 sits behind.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pci_types::{ConfigRegionAccess, PciAddress};
use tavor_hca::hw::control::pci;

use super::Boot;
use crate::chip::Part;

const COMMAND: u16 = 0x04;
const MEMORY_AND_MASTER: u32 = 0b110;
const BUS_NUMBERS: u16 = 0x18;
const MEMORY_WINDOW: u16 = 0x20;
const CARD_BUS: u8 = 1;

/// The bridge's registers: offset, value after a reset, writable bits, and what firmware sets.
const BRIDGE: [(u16, u32, u32, u32); 14] = [
    (
        0x00,
        (pci::DEVICE_BRIDGE as u32) << 16 | pci::VENDOR as u32,
        0,
        0,
    ),
    (COMMAND, 0x0230_0000, 0x0147, MEMORY_AND_MASTER),
    (0x08, 0x0604_00a1, 0, 0),
    (0x0c, 0x0001_0000, 0xffff, 0x4010),
    (BUS_NUMBERS, 0, !0, 0x4001_0100),
    (MEMORY_WINDOW, 0, 0xfff0_fff0, 0xf100_f100),
    (0x24, 0x0001_0001, 0xfff0_fff0, 0xf0f0_e000),
    (0x28, 0, !0, 0),
    (0x2c, 0, !0, 0xfd),
    (0x34, 0x70, 0, 0),
    (0x3c, 0, 0x0063_00ff, 0x0003_0000),
    // The PCI-X capability and its two split-transaction limits.
    (0x70, 0x0003_0007, 0, 0),
    (0x78, 0x0010, 0xffff_0000, 0x0010_0000),
    (0x7c, 0x0010, 0xffff_0000, 0x0010_0000),
];

/// The writable bits of each of [`BRIDGE`]'s registers. The fabric's lock orders their uses.
pub(super) struct Bridge([AtomicU32; BRIDGE.len()]);

impl Bridge {
    pub(super) fn for_part(part: Part) -> Option<Self> {
        (part == Part::Mt23108).then(|| Self(BRIDGE.map(|(.., set)| set.into())))
    }

    #[inline(always)]
    fn index(offset: u16) -> Option<usize> {
        BRIDGE.iter().position(|register| register.0 == offset)
    }

    #[inline(always)]
    fn read(&self, offset: u16) -> u32 {
        Self::index(offset).map_or(0, |index| BRIDGE[index].1 | self.0[index].load(Relaxed))
    }

    fn write(&self, offset: u16, value: u32) {
        if let Some(index) = Self::index(offset) {
            self.0[index].store(value & BRIDGE[index].2, Relaxed);
        }
    }

    fn passes_configuration(&self) -> bool {
        self.read(BUS_NUMBERS).to_le_bytes()[1] == CARD_BUS
    }

    #[inline]
    fn passes_memory(&self) -> bool {
        self.read(COMMAND) & MEMORY_AND_MASTER == MEMORY_AND_MASTER && self.read(MEMORY_WINDOW) != 0
    }
}

impl Boot {
    pub(super) fn card_address(&self) -> PciAddress {
        match self.machine.0.bridge {
            Some(_) => PciAddress::new(0, CARD_BUS, 0, 0),
            None => Self::slot_address(),
        }
    }

    fn slot_address() -> PciAddress {
        PciAddress::new(0, 0, 4, 0)
    }

    /// Whether an access to a BAR gets as far as the card.
    #[inline]
    pub(super) fn reaches_bars(&self) -> bool {
        self.bridge(|bridge| bridge.passes_memory()).unwrap_or(true)
    }

    /// The card's reset reaches its bridge, which the driver must then restore.
    pub(super) fn reset_bridge(&self) {
        self.bridge(|bridge| bridge.0.iter().for_each(|it| it.store(0, Relaxed)));
    }

    fn bridge<R>(&self, action: impl FnOnce(&Bridge) -> R) -> Option<R> {
        self.machine.0.bridge.as_ref().map(action)
    }

    fn reaches_card_at(&self, address: PciAddress) -> bool {
        address == self.card_address()
            && self
                .bridge(|bridge| bridge.passes_configuration())
                .unwrap_or(true)
    }
}

impl ConfigRegionAccess for Boot {
    unsafe fn read(&self, address: PciAddress, offset: u16) -> u32 {
        let mut word = [0xff; 4];
        self.chip(|chip| {
            if self.reaches_card_at(address) {
                chip.config_read(offset, &mut word);
            } else if address == Self::slot_address() {
                self.bridge(|bridge| word = bridge.read(offset).to_le_bytes());
            }
        });
        u32::from_le_bytes(word)
    }

    unsafe fn write(&self, address: PciAddress, offset: u16, value: u32) {
        self.chip(|chip| {
            if self.reaches_card_at(address) {
                chip.config_write(offset, &value.to_le_bytes());
            } else if address == Self::slot_address() {
                self.bridge(|bridge| bridge.write(offset, value));
            }
        });
    }
}
