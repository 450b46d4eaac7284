//! The memory on the card.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

const PAGE: usize = 16 << 10;

/// Sparse memory that reads as zero until written. Offsets count from its first byte, and callers
/// keep them within its size.
pub(crate) struct Ddr {
    /// Its address, in the same space as the host's memory.
    pub start: u64,
    bytes: u64,
    pages: Vec<Option<Box<[u8; PAGE]>>>,
    /// Grows at every change, from 1.
    pub version: u64,
}

/// Splits a transfer into a page number, a range in that page, and a range of the transfer.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset as usize + done;
        let count = (length - done).min(PAGE - at % PAGE);
        done += count;
        (count > 0).then(|| (at / PAGE, at % PAGE..at % PAGE + count, done - count..done))
    })
}

impl Ddr {
    pub(crate) fn new(start: u64, bytes: u64) -> Self {
        Self {
            start,
            bytes: bytes / PAGE as u64 * PAGE as u64,
            pages: vec![None; bytes as usize / PAGE],
            version: 1,
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The offset of `address`, if `length` bytes from there are all in DDR.
    #[inline]
    pub(crate) fn offset_of(&self, address: u64, length: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        (offset < self.bytes() && length <= self.bytes() - offset).then_some(offset)
    }

    /// Whether any of `length` bytes from `address` is in DDR.
    #[inline]
    pub(crate) fn overlaps(&self, address: u64, length: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes || self.start.wrapping_sub(address) < length
    }

    /// The aligned record at `address`, unless it is outside or was never written.
    #[inline]
    pub(crate) fn peek<T>(&self, address: u64) -> Option<&T>
    where
        T: FromBytes + KnownLayout + Immutable + Unaligned,
    {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok()?;
        let page = self.pages.get(offset / PAGE)?.as_deref()?;
        Some(T::ref_from_prefix(&page[offset % PAGE..]).ok()?.0)
    }

    pub(crate) fn read(&self, offset: u64, into: &mut [u8]) {
        for (page, inside, part) in pieces(offset, into.len()) {
            match &self.pages[page] {
                Some(page) => into[part].copy_from_slice(&page[inside]),
                None => into[part].fill(0),
            }
        }
    }

    pub(crate) fn write(&mut self, offset: u64, from: &[u8]) {
        self.version += 1;
        for (page, inside, part) in pieces(offset, from.len()) {
            let page = self.pages[page].get_or_insert_with(|| Box::new([0; PAGE]));
            page[inside].copy_from_slice(&from[part]);
        }
    }

    pub(crate) fn zero(&mut self, offsets: Range<u64>) {
        self.version += 1;
        for (page, inside, _) in pieces(offsets.start, (offsets.end - offsets.start) as usize) {
            match &mut self.pages[page] {
                page if inside.len() == PAGE => *page = None,
                Some(page) => page[inside].fill(0),
                None => {}
            }
        }
    }
}
