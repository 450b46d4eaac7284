//! The card's view of memory: bus addresses, and the keys that are translated to them.

mod cache;
mod ddr;
mod region;
mod table;
mod transfer;

use rustc_hash::FxHashSet;

pub(super) use region::{Access, Right};
pub(super) use transfer::Extent;

use super::checker::Log;
use super::{Bus, BusFault, DdrConfig, Object, Rule};
use cache::Cache;
use ddr::Ddr;

/// Why memory could not be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denied {
    /// The key does not allow it.
    Protection,
    /// The card has no host.
    Unplugged,
    MasteringOff,
    /// The host refused this bus address.
    Stray(u64),
}

impl Log {
    /// Passes on the result of a transfer of data, and records a failure unless it is one that verbs
    /// report to their user.
    #[inline(always)]
    pub(super) fn transfer<T>(&mut self, object: Object, result: Result<T, Denied>) -> Option<T> {
        result.map_err(|denied| self.denied(object, denied)).ok()
    }

    #[cold]
    fn denied(&mut self, object: Object, denied: Denied) {
        match denied {
            Denied::Protection | Denied::Unplugged => {}
            Denied::MasteringOff => self.violate(object, Rule::MasteringOff),
            Denied::Stray(address) => self.violate(object, Rule::StrayDma(address)),
        }
    }

    /// Records that a queue could not reach its own entry at `address`.
    #[cold]
    pub(super) fn queue_denied(&mut self, object: Object, address: u64, denied: Denied) {
        match denied {
            Denied::Protection => self.violate(object, Rule::QueueUnreachable(address)),
            _ => self.denied(object, denied),
        }
    }
}

pub(super) struct Memory {
    pub bus: Option<Box<dyn Bus>>,
    pub is_master: bool,
    pub ddr: Ddr,
    /// The address of the protection table. Its entries live only there, so a host that writes
    /// them directly is obeyed at once.
    mpts: u64,
    mpt_mask: u32,
    /// The entries that commands have given to the card.
    given: FxHashSet<u32>,
    cache: Cache,
}

impl Memory {
    pub(super) fn new(ddr: DdrConfig) -> Self {
        Self {
            bus: None,
            is_master: false,
            ddr: Ddr::new(ddr.first_address(), ddr.bytes()),
            mpts: 0,
            mpt_mask: 0,
            given: FxHashSet::default(),
            cache: Cache::default(),
        }
    }

    #[inline(always)]
    fn on_bus<T>(
        &mut self,
        address: u64,
        transfer: impl FnOnce(&mut dyn Bus) -> Result<T, BusFault>,
    ) -> Result<T, Denied> {
        match self.bus.as_deref_mut() {
            Some(bus) if self.is_master => transfer(bus).or(Err(Denied::Stray(address))),
            Some(_) => Err(Denied::MasteringOff),
            None => Err(Denied::Unplugged),
        }
    }

    /// Fills `parts` from the start of `extent`, which holds them all.
    #[inline]
    pub(super) fn read_extent(
        &mut self,
        extent: Extent,
        parts: &mut [&mut [u8]],
    ) -> Result<(), Denied> {
        self.on_bus(extent.bus, |bus| bus.read_parts(extent.bus, parts))
    }

    /// Stores `parts` at the start of `extent`, which holds them all.
    #[inline]
    pub(super) fn write_extent(&mut self, extent: Extent, parts: &[&[u8]]) -> Result<(), Denied> {
        self.on_bus(extent.bus, |bus| bus.write_parts(extent.bus, parts))
    }

    /// Reads at a bus address, which may be in DDR.
    #[inline(always)]
    pub(super) fn read_bus(&mut self, address: u64, into: &mut [u8]) -> Result<(), Denied> {
        match self.ddr.offset_of(address, into.len() as u64) {
            Some(offset) => self.ddr.read(offset, into),
            None => self.on_bus(address, |bus| bus.read(address, into))?,
        }
        Ok(())
    }

    /// Writes at a bus address, which may be in DDR.
    #[inline(always)]
    pub(super) fn write_bus(&mut self, address: u64, from: &[u8]) -> Result<(), Denied> {
        match self.ddr.offset_of(address, from.len() as u64) {
            Some(offset) => self.ddr.write(offset, from),
            None => self.on_bus(address, |bus| bus.write(address, from))?,
        }
        Ok(())
    }

    /// Changes the aligned word at a bus address, and returns what it was.
    pub(super) fn update_bus(
        &mut self,
        address: u64,
        change: &dyn Fn([u8; 8]) -> [u8; 8],
    ) -> Result<[u8; 8], Denied> {
        let Some(offset) = self.ddr.offset_of(address, 8) else {
            return self.on_bus(address, |bus| bus.update(address, change));
        };
        let mut word = [0; 8];
        self.ddr.read(offset, &mut word);
        self.ddr.write(offset, &change(word));
        Ok(word)
    }
}
