//! An allocator of pages from one static region.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::{BusAddress, PAGE_SIZE};
use crate::bitmap::Bitmap;
use crate::records::Carver;

/// Lends whole pages of a region that is contiguous on the bus.
///
/// The region's first page holds the pool's own records (one page for each 128 MiB).
#[derive(Debug)]
pub struct DmaPool {
    start: NonNull<u8>,
    bus: BusAddress,
    pages: usize,
    free: usize,
    map: Bitmap,
}

impl DmaPool {
    /// A pool over the whole pages of `region`, whose first byte the card finds at `bus`.
    ///
    /// # Safety
    ///
    /// The card can read and write all of the region, in order from `bus`, and the two addresses
    /// have the same offset within a page.
    pub unsafe fn new(region: &'static mut [MaybeUninit<u8>], bus: BusAddress) -> Self {
        let skip = (region.as_ptr().addr().wrapping_neg() % PAGE_SIZE).min(region.len());
        let pages = (region.len() - skip) / PAGE_SIZE;
        // SAFETY: no more is skipped than there is.
        let start = unsafe { NonNull::from(region).cast::<u8>().add(skip) };
        let own = Bitmap::bytes(pages).div_ceil(PAGE_SIZE);
        // SAFETY: the map is far smaller than the pages that it describes, and marks its own used.
        let mut map = Bitmap::new(&mut unsafe { Carver::new(start) }, pages);
        map.allocate(own);
        Self {
            start,
            bus: BusAddress(bus.0.wrapping_add(skip as u64)),
            pages,
            free: pages - own,
            map,
        }
    }

    /// The bytes that are not lent.
    pub fn available(&self) -> usize {
        self.free * PAGE_SIZE
    }

    /// As [`Platform::allocate`](super::Platform::allocate), for any usage.
    pub fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        let pages = Self::pages(layout);
        (layout.align() <= PAGE_SIZE).then_some(())?;
        let first = self.map.allocate(pages)?;
        self.free -= pages;
        // SAFETY: the map has only the region's pages.
        Some(unsafe { self.start.add(first * PAGE_SIZE) })
    }

    /// As [`Platform::free`](super::Platform::free).
    ///
    /// # Safety
    ///
    /// `memory` came from this pool with this `layout`, and nothing will touch it again.
    pub unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout) {
        self.map
            .free(self.offset(memory) / PAGE_SIZE, Self::pages(layout));
        self.free += Self::pages(layout);
    }

    /// Where the card finds a byte of the region.
    pub fn bus_address(&self, byte: NonNull<u8>) -> Option<BusAddress> {
        let offset = self.offset(byte);
        (offset / PAGE_SIZE < self.pages)
            .then(|| BusAddress(self.bus.0.wrapping_add(offset as u64)))
    }

    fn offset(&self, byte: NonNull<u8>) -> usize {
        byte.addr().get().wrapping_sub(self.start.addr().get())
    }

    fn pages(layout: Layout) -> usize {
        layout.size().div_ceil(PAGE_SIZE).max(1)
    }
}

// SAFETY: it owns its region.
unsafe impl Send for DmaPool {}
