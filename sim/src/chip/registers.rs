//! What a host's reads and writes do.

use std::ops::Range;

use tavor_hca::hw::control::Hcr;
use tavor_hca::hw::control::pci::{self, Bar};
use tavor_hca::hw::control::register::{self, *};
use zerocopy::IntoBytes;

use super::interrupt::PIN;
use super::{Chip, Health, Object, Rule};

/// The catastrophic error buffer.
pub(super) const ERROR_BUFFER: Range<usize> = 0x8_1000..0x8_1040;
const COMMAND: Range<usize> = HCR..HCR + size_of::<Hcr>();
const VECTOR_TABLE: Range<usize> = MSIX_TABLE..MSIX_TABLE + 16 * pci::VECTORS;

impl Chip {
    /// Reads configuration space, which is little-endian.
    pub fn config_read(&self, offset: u16, into: &mut [u8]) {
        match self.health {
            Health::Removed => into.fill(0xff),
            _ => self.engine.pci.read(offset.into(), into),
        }
    }

    /// Writes configuration space.
    pub fn config_write(&mut self, offset: u16, from: &[u8]) {
        self.engine.pci.write(offset.into(), from);
        self.engine.pci_changed();
    }

    /// Reads a BAR. Registers take aligned words and pairs of words; DDR takes anything.
    pub fn bar_read(&mut self, bar: Bar, offset: u64, into: &mut [u8]) {
        into.fill(0xff);
        if !self.decodes(bar, offset, into.len()) {
            return;
        }
        match bar {
            Bar::Registers => {
                let offsets = (offset as usize..).step_by(4);
                for (word, offset) in into.as_chunks_mut().0.iter_mut().zip(offsets) {
                    *word = self.read_register(offset);
                }
            }
            Bar::Doorbells => into.fill(0),
            Bar::Ddr => self.engine.memory.ddr.read(offset, into),
        }
    }

    /// Writes a BAR, with the bytes in the order of their addresses.
    #[inline]
    pub fn bar_write(&mut self, bar: Bar, offset: u64, from: &[u8]) {
        self.counts.register_writes += 1;
        if !self.decodes(bar, offset, from.len()) {
            return;
        }
        match bar {
            Bar::Doorbells => self.write_doorbell(offset, from),
            Bar::Registers => {
                let offsets = (offset as usize..).step_by(4);
                for (word, offset) in from.as_chunks().0.iter().zip(offsets) {
                    self.write_register(offset, *word);
                }
            }
            Bar::Ddr => self.write_ddr(offset, from),
        }
    }

    #[inline(always)]
    fn decodes(&mut self, bar: Bar, offset: u64, length: usize) -> bool {
        let words = matches!(length, 4 | 8) && offset.is_multiple_of(4);
        let size = match bar {
            Bar::Registers if words => pci::REGISTERS_SIZE,
            Bar::Doorbells if words => pci::DOORBELLS_SIZE,
            Bar::Ddr if !self.config.ddr.hidden => self.config.ddr.bytes(),
            _ => 0,
        };
        let rule = if self.health == Health::Removed {
            return false;
        } else if !self.engine.pci.decodes_memory() {
            Rule::DecodingOff
        } else if offset.saturating_add(length as u64) > size {
            Rule::NoSuchRegister
        } else {
            return true;
        };
        self.engine.log.violate(Object::Register(bar, offset), rule);
        false
    }

    fn read_register(&self, offset: usize) -> [u8; 4] {
        let interrupts = &self.engine.interrupts;
        match (offset, self.health) {
            _ if COMMAND.contains(&offset) => {
                self.firmware.hcr.as_bytes().as_chunks().0[(offset - HCR) / 4]
            }
            _ if offset & !4 == ECR => interrupts.cause.to_be_bytes().as_chunks().0[offset / 4 % 2],
            _ if VECTOR_TABLE.contains(&offset) => {
                interrupts.vectors.as_flattened()[(offset - MSIX_TABLE) / 4].to_le_bytes()
            }
            (MSIX_PENDING, _) => interrupts.pending.to_le_bytes(),
            (_, Health::Failed(cause)) if offset == ERROR_BUFFER.start => cause.to_be_bytes(),
            _ => [0; 4],
        }
    }

    fn write_register(&mut self, offset: usize, word: [u8; 4]) {
        let (engine, value) = (&mut self.engine, u32::from_be_bytes(word));
        match offset {
            _ if COMMAND.contains(&offset) => self.write_hcr(offset - HCR, word),
            _ if offset & !4 == CLEAR_ECR => {
                let shift = if offset == CLEAR_ECR { 32 } else { 0 };
                engine.interrupts.cause &= !(u64::from(value) << shift);
            }
            _ if offset & !4 == CLEAR_INTERRUPT => {
                let (word, bit) = register::bit(CLEAR_INTERRUPT, PIN);
                if offset == word && value & bit != 0 {
                    engine.assert_line(false);
                }
            }
            _ if VECTOR_TABLE.contains(&offset) => {
                let table = engine.interrupts.vectors.as_flattened_mut();
                table[(offset - MSIX_TABLE) / 4] = u32::from_le_bytes(word);
                engine.send_messages();
            }
            RESET if value == RESET_VALUE => {
                self.restart();
                if self.config.reset_clears_pci {
                    self.engine.pci.clear();
                    self.engine.pci_changed();
                }
            }
            _ => {
                let register = Object::Register(Bar::Registers, offset as u64);
                engine.log.violate(register, Rule::NoSuchRegister);
            }
        }
    }

    fn write_ddr(&mut self, offset: u64, from: &[u8]) {
        if self.firmware.is_private(offset, from.len()) {
            let register = Object::Register(Bar::Ddr, offset);
            self.engine.log.violate(register, Rule::PrivateDdr);
        }
        self.engine.memory.ddr.write(offset, from);
    }
}
