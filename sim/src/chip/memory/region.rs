//! Checking a key, and translating the addresses under it.

use std::ops::Range;

use tavor_hca::hw::control::{Mpt, MptFlags, Mtt, Pd};

use super::{Denied, Memory};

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

/// How a region's addresses become bus addresses.
#[derive(Clone, Copy)]
enum Translation {
    Physical,
    Paged { shift: u8, start: u64, table: u64 },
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

    #[inline(always)]
    fn translation(&self, access: Access, address: u64, length: u64) -> Option<Translation> {
        let mut mpt = self.covering(access.key, access.pd, address, length)?;
        if !access.right.is_in(mpt.flags) {
            return None;
        }
        if !mpt.flags.region() {
            mpt = self.covering(mpt.parent_key.get(), access.pd, address, length)?;
        }
        Some(if mpt.flags.physical() {
            Translation::Physical
        } else {
            Translation::Paged {
                shift: 12 + mpt.page_shift % 32,
                start: mpt.start.get(),
                table: mpt.translations.get(),
            }
        })
    }

    /// The bus address of `address`, and how many bytes follow it in its page.
    #[inline(always)]
    fn translate(&self, translation: Translation, address: u64) -> Option<(u64, u64)> {
        let Translation::Paged {
            shift,
            start,
            table,
        } = translation
        else {
            return Some((address, u64::MAX));
        };
        let index = (address >> shift) - (start >> shift);
        let entry: &Mtt = self.ddr.peek(table.wrapping_add(index * 8))?;
        let offset = address & ((1 << shift) - 1);
        Some((entry.page()?.wrapping_add(offset), (1 << shift) - offset))
    }

    /// Whether `access` is allowed to the whole range.
    #[inline]
    pub(crate) fn allows(&self, access: Access, address: u64, length: u64) -> bool {
        self.translation(access, address, length).is_some()
    }

    /// The bus address of a record that lies in one page.
    #[inline(always)]
    pub(crate) fn locate(&self, access: Access, address: u64, length: u64) -> Result<u64, Denied> {
        self.translation(access, address, length)
            .and_then(|translation| self.translate(translation, address))
            .and_then(|(bus, room)| (length <= room).then_some(bus))
            .ok_or(Denied::Protection)
    }

    #[inline(always)]
    fn each_page(
        &mut self,
        access: Access,
        address: u64,
        length: usize,
        mut copy: impl FnMut(&mut Self, u64, Range<usize>) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        if length == 0 {
            return Ok(());
        }
        let translation = self.translation(access, address, length as u64);
        let translation = translation.ok_or(Denied::Protection)?;
        let mut done = 0;
        while done < length {
            let page = self.translate(translation, address + done as u64);
            let (bus, room) = page.ok_or(Denied::Protection)?;
            let end = done + room.min((length - done) as u64) as usize;
            copy(self, bus, done..end)?;
            done = end;
        }
        Ok(())
    }

    /// Reads under a key. An empty transfer needs none.
    #[inline]
    pub(crate) fn read(
        &mut self,
        access: Access,
        address: u64,
        into: &mut [u8],
    ) -> Result<(), Denied> {
        self.each_page(access, address, into.len(), |memory, bus, part| {
            memory.read_bus(bus, &mut into[part])
        })
    }

    /// Writes under a key. An empty transfer needs none.
    #[inline]
    pub(crate) fn write(
        &mut self,
        access: Access,
        address: u64,
        from: &[u8],
    ) -> Result<(), Denied> {
        self.each_page(access, address, from.len(), |memory, bus, part| {
            memory.write_bus(bus, &from[part])
        })
    }
}
