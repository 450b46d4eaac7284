//! The kinds of virtual machine that can hold the HCA, and how each wires its interrupt pin.

use std::fmt;
use std::str::FromStr;

/// The inputs of an I/O APIC.
const INPUTS: u8 = 24;

/// A virtual machine's chipset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Board {
    /// `-machine pc`.
    I440fx,
    /// `-machine q35`, with the HCA in this slot of the root bus, below 25.
    Q35 { slot: u8 },
}

impl Board {
    /// The I/O APIC's place in QEMU's object tree.
    pub(super) fn io_apic(self) -> &'static str {
        match self {
            Self::I440fx => "/machine/i440fx/ioapic",
            Self::Q35 { .. } => "/machine/q35/ioapic",
        }
    }

    /// The I/O APIC input of the HCA's pin, given what the firmware left in its Interrupt Line
    /// register. The guest can write that, and QEMU aborts on an input that does not exist.
    pub(super) fn input(self, line: u8) -> Option<u8> {
        match self {
            Self::I440fx => (1..INPUTS).contains(&line).then_some(line),
            // The slots share PIRQ E to H in turn, which are inputs 20 to 23.
            Self::Q35 { slot } => Some(20 + slot % 4),
        }
    }
}

impl fmt::Display for Board {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::I440fx => f.write_str("pc"),
            Self::Q35 { slot } => write!(f, "q35:{slot}"),
        }
    }
}

impl FromStr for Board {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "pc" => Ok(Self::I440fx),
            _ => Ok(Self::Q35 {
                slot: text.trim_start_matches("q35:").parse()?,
            }),
        }
    }
}
