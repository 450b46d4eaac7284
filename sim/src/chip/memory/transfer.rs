//! Reading and writing under a key.

use std::ops::Range;

use super::{Access, Denied, Memory};

/// Bytes of the host's that lie together on the bus, and that a key has been found to open.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extent {
    pub(super) bus: u64,
    pub length: usize,
}

impl Memory {
    /// The longest extent at `address`, of up to `wanted` bytes. It is empty if `access` is not
    /// allowed to all of those, or if it would touch DDR, where a write may change a key.
    #[inline(never)]
    pub(crate) fn extent(&mut self, access: Access, address: u64, wanted: usize) -> Extent {
        let whole = self
            .cached(access, address, wanted)
            .map(|bus| (bus, wanted as u64));
        match whole.or_else(|| self.learn(access, address, wanted as u64)) {
            Some((bus, length)) if !self.ddr.overlaps(bus, length) => Extent {
                bus,
                length: length as usize,
            },
            _ => Extent::default(),
        }
    }

    #[inline(always)]
    fn cached(&self, access: Access, address: u64, length: usize) -> Option<u64> {
        let page = self.cache.page(self.ddr.version, access, address);
        page.filter(|_| length > 0)?.locate(address, length as u64)
    }

    /// The bus address and length of the part of a range that lies in its first page, if `access`
    /// is allowed to all of it.
    #[inline(always)]
    fn first_part(
        &mut self,
        access: Access,
        address: u64,
        length: usize,
    ) -> Result<(u64, usize), Denied> {
        let known = self.cache.page(self.ddr.version, access, address);
        let part = known.and_then(|page| page.first_part(address, length as u64));
        let part = part.or_else(|| self.learn(access, address, length as u64));
        part.map(|(bus, length)| (bus, length as usize))
            .ok_or(Denied::Protection)
    }

    #[inline(never)]
    fn learn(&mut self, access: Access, address: u64, length: u64) -> Option<(u64, u64)> {
        let page = self.walk(access, address, length)?;
        self.cache.keep(self.ddr.version, access, address, page);
        page.first_part(address, length)
    }

    /// The bus address of a record that lies in one piece there.
    #[inline(always)]
    pub(crate) fn locate(
        &mut self,
        access: Access,
        address: u64,
        length: usize,
    ) -> Result<u64, Denied> {
        let known = self.cached(access, address, length);
        let mut learnt = || {
            self.learn(access, address, length as u64)
                .filter(|it| it.1 == length as u64)
        };
        known
            .or_else(|| Some(learnt()?.0))
            .ok_or(Denied::Protection)
    }

    #[inline(never)]
    fn each_page(
        &mut self,
        access: Access,
        address: u64,
        length: usize,
        mut copy: impl FnMut(&mut Self, u64, Range<usize>) -> Result<(), Denied>,
    ) -> Result<(), Denied> {
        let mut done = 0;
        while done < length {
            let (bus, part) = self.first_part(access, address + done as u64, length - done)?;
            copy(self, bus, done..done + part)?;
            done += part;
        }
        Ok(())
    }

    /// Reads under a key. An empty transfer needs none.
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        access: Access,
        address: u64,
        into: &mut [u8],
    ) -> Result<(), Denied> {
        match self.cached(access, address, into.len()) {
            Some(bus) => self.read_bus(bus, into),
            None => self.each_page(access, address, into.len(), move |memory, bus, part| {
                memory.read_bus(bus, &mut into[part])
            }),
        }
    }

    /// Writes under a key. An empty transfer needs none.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        access: Access,
        address: u64,
        from: &[u8],
    ) -> Result<(), Denied> {
        match self.cached(access, address, from.len()) {
            Some(bus) => self.write_bus(bus, from),
            None => self.each_page(access, address, from.len(), move |memory, bus, part| {
                memory.write_bus(bus, &from[part])
            }),
        }
    }
}
