//! What kind of machine a host is.

use tavor_ib::Guid;

use crate::chip::{ChipConfig, DdrConfig, Limits, Part};

/// What a [`Machine`](super::Machine) is made with. The default is a plain machine with an MT23108
/// in the fabric's first free place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineConfig {
    /// The name of the place to take.
    pub place: Option<String>,
    /// The card.
    pub part: Part,
    /// Its firmware's major, minor and subminor version.
    pub firmware: [u16; 3],
    /// Its memory.
    pub ddr: DdrConfig,
    /// Its firmware's limits.
    pub limits: Limits,
    /// How the machine around it is awkward.
    pub quirks: Quirks,
}

impl Default for MachineConfig {
    fn default() -> Self {
        let ChipConfig {
            part,
            firmware,
            ddr,
            limits,
            ..
        } = ChipConfig::new(Guid(0));
        Self {
            place: None,
            part,
            firmware,
            ddr,
            limits,
            quirks: Quirks::NONE,
        }
    }
}

/// Ways in which real machines expose a driver's assumptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quirks {
    /// A doorbell is two 32-bit stores.
    pub narrow_doorbells: bool,
    /// CPU and card each have their own copy of DMA memory, and only a sync carries its 32-byte
    /// lines across, so a missed one leaves stale data.
    pub incoherent_caches: bool,
    /// Bus addresses do not fit in 32 bits.
    pub dma_above_4_gib: bool,
    /// No two pages of an allocation are neighbours on the bus.
    pub scattered_pages: bool,
    /// New memory holds junk, not zeros.
    pub dirty_memory: bool,
    /// The card runs at each of the driver's barriers, syncs and register writes, and so sees
    /// whatever is half written.
    pub eager_card: bool,
}

impl Quirks {
    /// A coherent 64-bit machine.
    pub const NONE: Self = Self::all(false);
    /// Every quirk at once.
    pub const ALL: Self = Self::all(true);

    const fn all(on: bool) -> Self {
        Self {
            narrow_doorbells: on,
            incoherent_caches: on,
            dma_above_4_gib: on,
            scattered_pages: on,
            dirty_memory: on,
            eager_card: on,
        }
    }
}
