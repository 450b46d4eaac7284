//! From bus addresses to memory, as an IOMMU would translate them.

use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use tavor_hca::platform::{BusAddress, PAGE_SIZE};

const LEAF_PAGES: usize = 1024;
/// The 3.25 GiB from here up stop short of the card's BARs.
const LOW: (u64, usize) = (0x1000_0000, 832);
const HIGH: (u64, usize) = (0x12_0000_0000, 4096);

type Leaf = Box<[AtomicPtr<u8>; LEAF_PAGES]>;

/// A page's number within the window that the table translates.
#[derive(Clone, Copy, Debug)]
pub(super) struct BusPage(pub usize);

/// The pages that the card can reach. It takes no lock, since every packet looks here.
pub(super) struct PageTable {
    base: u64,
    leaves: Box<[OnceLock<Leaf>]>,
}

impl PageTable {
    pub(super) fn new(above_4_gib: bool) -> Self {
        let (base, leaves) = if above_4_gib { HIGH } else { LOW };
        Self {
            base,
            leaves: (0..leaves).map(|_| OnceLock::new()).collect(),
        }
    }

    pub(super) fn pages(&self) -> usize {
        self.leaves.len() * LEAF_PAGES
    }

    pub(super) fn address(&self, page: BusPage) -> BusAddress {
        BusAddress(self.base + page.0 as u64 * PAGE_SIZE as u64)
    }

    /// Makes `page` lead to `memory`, or nowhere.
    pub(super) fn set(&self, page: BusPage, memory: Option<NonNull<u8>>) {
        let leaf = self.leaves[page.0 / LEAF_PAGES]
            .get_or_init(|| Box::new([const { AtomicPtr::new(ptr::null_mut()) }; LEAF_PAGES]));
        leaf[page.0 % LEAF_PAGES].store(memory.map_or(ptr::null_mut(), NonNull::as_ptr), Release);
    }

    /// The first of `length` bytes at `address`, if they are all mapped. They are then of one
    /// allocation and lie together in memory, since an unmapped page follows each run on the bus.
    #[inline(always)]
    pub(super) fn span(&self, address: u64, length: usize) -> Option<*mut u8> {
        let (first, mut found) = self.translate(address)?;
        while found < length {
            let (next, more) = self.translate(address + found as u64)?;
            (next.addr().get() == first.addr().get() + found).then_some(())?;
            found += more;
        }
        Some(first.as_ptr())
    }

    /// The byte at `address`, and how many bytes there are from it to the end of its page.
    #[inline(always)]
    fn translate(&self, address: u64) -> Option<(NonNull<u8>, usize)> {
        let page = usize::try_from(address.wrapping_sub(self.base) / PAGE_SIZE as u64).ok()?;
        let leaf = self.leaves.get(page / LEAF_PAGES)?.get()?;
        let memory = NonNull::new(leaf[page % LEAF_PAGES].load(Acquire))?;
        let offset = address as usize % PAGE_SIZE;
        // SAFETY: an entry leads to a whole page.
        Some((unsafe { memory.add(offset) }, PAGE_SIZE - offset))
    }
}
