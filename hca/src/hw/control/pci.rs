//! How the card appears on PCI.

/// Mellanox.
pub const VENDOR: u16 = 0x15b3;
/// Topspin, who sold the same chips.
pub const VENDOR_TOPSPIN: u16 = 0x1867;
/// The MT23108.
pub const DEVICE_TAVOR: u16 = 0x5a44;
/// The PCI-X bridge in front of an MT23108.
pub const DEVICE_BRIDGE: u16 = 0x5a46;
/// The MT25208 in its compatible mode.
pub const DEVICE_ARBEL_COMPATIBLE: u16 = 0x6278;
/// Class, subclass and interface: InfiniBand.
pub const CLASS: u32 = 0x0c_0600;

/// The size of the register BAR.
pub const REGISTERS_SIZE: u64 = 1 << 20;
/// The size of the doorbell BAR.
pub const DOORBELLS_SIZE: u64 = 8 << 20;
/// How many MSI-X vectors there are.
pub const VECTORS: usize = 32;

/// One of the card's three 64-bit memory BARs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Bar {
    /// The registers.
    Registers = 0,
    /// The doorbell pages.
    Doorbells = 2,
    /// The attached memory, unless it is hidden.
    Ddr = 4,
}

impl Bar {
    /// Every BAR, in order.
    pub const ALL: [Self; 3] = [Self::Registers, Self::Doorbells, Self::Ddr];

    /// Where its low word is in configuration space.
    pub const fn config_offset(self) -> u16 {
        0x10 + 4 * self as u16
    }
}
