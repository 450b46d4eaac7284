//! Checking a key, and translating the addresses under it.

use tavor_hca::hw::control::{Mpt, MptFlags, Mtt, Pd};

use super::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Right {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Right {
    #[inline(always)]
    fn is_in(self, flags: MptFlags) -> bool {
        match self {
            Self::LocalRead => flags.local_read() && flags.region(),
            Self::LocalWrite => flags.local_write() && flags.region(),
            Self::RemoteRead => flags.remote_read(),
            Self::RemoteWrite => flags.remote_write(),
            Self::Atomic => flags.atomic(),
        }
    }
}

/// Who asks for what.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub key: u32,
    pub pd: Pd,
    pub right: Right,
}

/// As much as a key opens of one page, or of several that lie together on the bus.
#[derive(Clone, Copy, Default)]
pub(super) struct Page {
    /// The address of its first byte, under the key and on the bus.
    start: u64,
    bus: u64,
    /// How many bytes from there are in the page, and how many the key opens.
    length: u64,
    reach: u64,
}

impl Page {
    /// The bus address of `length` bytes, which are not none, if it holds them all.
    #[inline(always)]
    pub(super) fn locate(&self, address: u64, length: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (length <= self.length.checked_sub(offset)?).then(|| self.bus.wrapping_add(offset))
    }

    /// The bus address and length of the part that it holds of `length` bytes, if it holds the first
    /// and the key opens them all.
    #[inline(always)]
    pub(super) fn first_part(&self, address: u64, length: u64) -> Option<(u64, u64)> {
        let (bus, offset) = (self.locate(address, 1)?, address - self.start);
        (length <= self.reach - offset).then_some((bus, length.min(self.length - offset)))
    }
}

/// The largest MTU.
const BEYOND: u64 = 4096;

/// The first and the last address of an entry that is not empty.
fn bounds(mpt: &Mpt) -> (u64, u64) {
    let first = mpt.start.get();
    (first, first.saturating_add(mpt.length.get() - 1))
}

impl Memory {
    /// The valid entry for `key`, if it is in `pd` and holds the range.
    #[inline(always)]
    pub(super) fn covering(&self, key: u32, pd: Pd, address: u64, length: u64) -> Option<&Mpt> {
        let mpt: &Mpt = self.ddr.peek(self.mpt_address(key))?;
        let room = (mpt.length.get()).checked_sub(address.checked_sub(mpt.start.get())?)?;
        let valid = mpt.flags.owner() != MptFlags::SOFTWARE && mpt.key.get() == key;
        let wraps = address.checked_add(length.saturating_sub(1)).is_none();
        (valid && mpt.pd.get() == pd && length <= room && !wraps).then_some(mpt)
    }

    /// The entry that allows `access` to the range, and its region: itself, unless it is a window.
    #[inline(always)]
    fn entries(&self, access: Access, address: u64, length: u64) -> Option<(&Mpt, &Mpt)> {
        let named = self.covering(access.key, access.pd, address, length)?;
        let region = match named.flags.region() {
            true => named,
            false => self.covering(named.parent_key.get(), access.pd, address, length)?,
        };
        access.right.is_in(named.flags).then_some((named, region))
    }

    /// Whether `access` is allowed to the whole range.
    #[inline]
    pub(crate) fn allows(&self, access: Access, address: u64, length: u64) -> bool {
        self.entries(access, address, length).is_some()
    }

    /// Reads from the tables the page that holds `address`, joined with those that follow it on the
    /// bus until a little past `wanted` bytes, so that the next transfer from it may cross its end.
    #[inline(always)]
    pub(super) fn walk(&self, access: Access, address: u64, wanted: u64) -> Option<Page> {
        let (named, region) = self.entries(access, address, 1)?;
        let (inner, outer) = (bounds(named), bounds(region));
        let (mut start, last) = (inner.0.max(outer.0), inner.1.min(outer.1));
        let (mut bus, mut end) = (start, last);
        if !region.flags.physical() {
            let shift = 12 + region.page_shift % 32;
            let (table, mask) = (region.translations.get(), (1 << shift) - 1);
            let on_bus = |address: u64| {
                let index = (address >> shift) - (outer.0 >> shift);
                let entry: &Mtt = self.ddr.peek(table.wrapping_add(index * 8))?;
                Some(entry.page()?.wrapping_add(address & mask))
            };
            (start, end) = (start.max(address & !mask), last.min(address | mask));
            bus = on_bus(start)?;
            let is_ddr = |bus| self.ddr.offset_of(bus, 1).is_some();
            while end < last
                && end - address < wanted.saturating_add(BEYOND)
                && let Some(next) = bus.checked_add(end - start + 1)
                && on_bus(end + 1) == Some(next)
                && is_ddr(next) == is_ddr(bus)
            {
                end = last.min((end + 1) | mask);
            }
        }
        Some(Page {
            start,
            bus,
            length: end - start + 1,
            reach: last - start + 1,
        })
    }
}
