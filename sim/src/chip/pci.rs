//! PCI configuration space.

use tavor_hca::hw::control::pci::{self, Bar};
use tavor_hca::hw::control::register;

use super::{ChipConfig, Part};

const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const MEMORY_ENABLE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const LINE_DISABLE: u16 = 1 << 10;
const LINE_STATUS: u8 = 1 << 3;
const MSIX_MASK_ALL: u16 = 1 << 14;
const MSIX_ENABLE: u16 = 1 << 15;

/// The 256 bytes of configuration space, and which of their bits can be written.
pub(super) struct ConfigSpace {
    bytes: [u8; 256],
    writable: [u8; 256],
    msix: usize,
    sizes: [u64; 3],
}

impl ConfigSpace {
    /// The space as a machine's firmware leaves it: BARs placed, decoding and DMA off.
    pub(super) fn new(config: &ChipConfig) -> Self {
        let ddr = config.ddr;
        let ddr_size = if ddr.hidden { 0 } else { ddr.bytes() };
        let mut space = Self {
            bytes: [0; 256],
            writable: [0; 256],
            msix: 0,
            sizes: [pci::REGISTERS_SIZE, pci::DOORBELLS_SIZE, ddr_size],
        };
        let ids = u32::from(config.part.device_id()) << 16 | u32::from(pci::VENDOR);
        space.define(0x00, ids, 0);
        space.define(COMMAND, 0x0010_0000, 0x0556);
        space.define(0x08, pci::CLASS << 8 | u32::from(config.part.revision()), 0);
        space.define(0x0c, 0, 0xffff);
        space.define(0x2c, ids, 0);
        space.define(0x34, 0x40, 0);
        space.define(0x3c, 0x0100, 0xff);

        let places = [0xf100_0000, 0xf080_0000, ddr.first_address()];
        for ((bar, size), place) in Bar::ALL.into_iter().zip(space.sizes).zip(places) {
            if size != 0 {
                let offset = usize::from(bar.config_offset());
                let kind = if bar == Bar::Registers { 0x4 } else { 0xc };
                let high = if config.narrow_bars { 0 } else { !0 };
                space.define(offset, place as u32 | kind, !(size as u32 - 1));
                space.define(offset + 4, (place >> 32) as u32 & high, high);
            }
        }

        match config.part {
            Part::Mt23108 => {
                space.define_msix(0x40, 0x70);
                space.define(0x70, 0x0000_0007, 0x007f_0000);
                space.define(0x74, 0x0003_0000, 0);
            }
            Part::Mt25208 => {
                space.define(0x40, 0x0002_8401, 0);
                space.define_msix(0x84, 0x60);
                space.define(0x60, 0x0001_0010, 0);
                space.define(0x68, 0x2000, 0x7fff);
                space.define(0x6c, 0x81, 0);
                space.define(0x70, 0x0081_0000, 0xcb);
            }
        }
        space
    }

    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    fn define_msix(&mut self, offset: usize, next: u32) {
        let head = (pci::VECTORS as u32 - 1) << 16 | next << 8 | 0x11;
        self.define(offset, head, u32::from(MSIX_ENABLE | MSIX_MASK_ALL) << 16);
        self.define(offset + 4, register::MSIX_TABLE as u32, 0);
        self.define(offset + 8, register::MSIX_PENDING as u32, 0);
        self.msix = offset;
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        into.fill(0);
        for (byte, stored) in into.iter_mut().zip(self.bytes.iter().skip(offset)) {
            *byte = *stored;
        }
    }

    pub(super) fn write(&mut self, offset: usize, from: &[u8]) {
        let stored = self.bytes.iter_mut().zip(self.writable).skip(offset);
        for ((stored, writable), byte) in stored.zip(from) {
            *stored = *stored & !writable | byte & writable;
        }
    }

    /// Zeroes every bit that software can write.
    pub(super) fn clear(&mut self) {
        self.write(0, &[0; 256]);
    }

    /// Where `bar` is on the bus, unless the card lacks it.
    #[inline]
    pub(super) fn bar(&self, bar: Bar) -> Option<std::ops::Range<u64>> {
        let bytes = self.bytes[bar.config_offset().into()..].first_chunk()?;
        let start = u64::from_le_bytes(*bytes) & !0xf;
        let size = self.sizes[bar as usize / 2];
        (size != 0).then(|| start..start.saturating_add(size))
    }

    #[inline]
    fn half_word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.bytes[offset], self.bytes[offset + 1]])
    }

    #[inline]
    pub(super) fn decodes_memory(&self) -> bool {
        self.half_word(COMMAND) & MEMORY_ENABLE != 0
    }

    pub(super) fn is_bus_master(&self) -> bool {
        self.half_word(COMMAND) & BUS_MASTER != 0
    }

    pub(super) fn may_raise_line(&self) -> bool {
        self.half_word(COMMAND) & LINE_DISABLE == 0 && !self.msix_enabled()
    }

    pub(super) fn msix_enabled(&self) -> bool {
        self.half_word(self.msix + 2) & MSIX_ENABLE != 0
    }

    pub(super) fn msix_masked(&self) -> bool {
        self.half_word(self.msix + 2) & MSIX_MASK_ALL != 0
    }

    pub(super) fn set_line_status(&mut self, raised: bool) {
        self.bytes[STATUS] &= !LINE_STATUS;
        self.bytes[STATUS] |= if raised { LINE_STATUS } else { 0 };
    }
}
