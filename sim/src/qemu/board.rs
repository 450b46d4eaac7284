//! The kinds of virtual machine that can hold the HCA, and how each wires its interrupt pin.

use std::fmt;
use std::str::FromStr;

/// The inputs of an I/O APIC.
const INPUTS: u8 = 24;

/// A virtual machine's chipset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chipset {
    /// `-machine pc`.
    I440fx,
    /// `-machine q35`.
    Q35,
}

/// Where the HCA is in its machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Board {
    pub(super) chipset: Chipset,
    /// Of the root bus, and below 25.
    pub(super) slot: u8,
}

impl Board {
    /// The I/O APIC's place in QEMU's object tree.
    pub(super) fn io_apic(self) -> &'static str {
        match self.chipset {
            Chipset::I440fx => "/machine/i440fx/ioapic",
            Chipset::Q35 => "/machine/q35/ioapic",
        }
    }

    /// The I/O APIC input of the HCA's pin, given what the firmware left in its Interrupt Line
    /// register. The guest can write that, and QEMU aborts on an input that does not exist.
    pub(super) fn input(self, line: u8) -> Option<u8> {
        match self.chipset {
            Chipset::I440fx => (1..INPUTS).contains(&line).then_some(line),
            // The slots share PIRQ E to H in turn, which are inputs 20 to 23.
            Chipset::Q35 => Some(20 + self.slot % 4),
        }
    }
}

impl fmt::Display for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.chipset {
            Chipset::I440fx => write!(f, "pc:{}", self.slot),
            Chipset::Q35 => write!(f, "q35:{}", self.slot),
        }
    }
}

impl FromStr for Board {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (chipset, slot) = match text.strip_prefix("q35:") {
            Some(slot) => (Chipset::Q35, slot),
            None => (Chipset::I440fx, text.trim_prefix("pc:")),
        };
        let slot = slot.parse()?;
        Ok(Self { chipset, slot })
    }
}
