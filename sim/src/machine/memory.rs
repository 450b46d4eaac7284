//! The memory that a machine has handed out.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

use tavor_hca::platform::{BusAddress, PAGE_SIZE, Usage};

use super::Quirks;
use super::page_table::{BusPage, PageTable};

/// How many freed ranges of one size stay unmapped, so that late DMA to them is caught.
const QUARANTINE: usize = 16;
const CACHE_LINE: usize = 32;
const JUNK: u8 = 0x5a;

/// Which way a sync carries bytes.
#[derive(Clone, Copy)]
pub(super) enum Toward {
    Card,
    Cpu,
}

#[derive(Default)]
pub(super) struct Memory {
    /// By the address of their first byte.
    live: BTreeMap<usize, Allocation>,
    /// No bus page from here up has been used.
    untouched: usize,
    /// The starts of freed bus ranges by their length, oldest first.
    freed: BTreeMap<usize, VecDeque<BusPage>>,
}

struct Allocation {
    layout: Layout,
    usage: Usage,
    cpu: Block,
    /// The card's own copy, where caches are not coherent.
    card: Option<Block>,
    range: Option<BusRange>,
}

/// The bus pages of an allocation, followed by one that leads nowhere.
#[derive(Clone, Copy)]
struct BusRange {
    first: BusPage,
    pages: usize,
    scattered: bool,
}

impl BusRange {
    fn page(self, index: usize) -> BusPage {
        let offset = if self.scattered {
            2 * (self.pages - 1 - index)
        } else {
            index
        };
        BusPage(self.first.0 + offset)
    }

    fn span(pages: usize, scattered: bool) -> usize {
        if scattered { 2 * pages } else { pages + 1 }
    }
}

impl Memory {
    pub(super) fn count(&self) -> usize {
        self.live.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.live
            .values()
            .map(|allocation| allocation.layout.size())
            .sum()
    }

    pub(super) fn allocate(
        &mut self,
        layout: Layout,
        usage: Usage,
        table: &PageTable,
        quirks: Quirks,
    ) -> Option<NonNull<u8>> {
        let for_card = usage != Usage::Records;
        let whole_pages = (layout.size() | layout.align()).is_multiple_of(PAGE_SIZE);
        assert!(
            layout.size() > 0 && (whole_pages || !for_card),
            "{usage:?} asked for {layout:?}"
        );

        let cpu = Block::new(layout, quirks.dirty_memory)?;
        let mut allocation = Allocation {
            layout,
            usage,
            cpu,
            card: None,
            range: None,
        };
        if for_card {
            if quirks.incoherent_caches {
                allocation.card = Some(Block::new(layout, true)?);
            }
            let (pages, scattered) = (layout.size() / PAGE_SIZE, quirks.scattered_pages);
            let first = self.take_range(BusRange::span(pages, scattered), table)?;
            let range = BusRange {
                first,
                pages,
                scattered,
            };
            let seen = allocation.card.as_ref().unwrap_or(&allocation.cpu);
            for index in 0..pages {
                table.set(range.page(index), Some(seen.at(index * PAGE_SIZE)));
            }
            allocation.range = Some(range);
        }
        let start = allocation.cpu.at(0);
        self.live.insert(start.addr().get(), allocation);
        Some(start)
    }

    /// Call with the fabric locked, so that no DMA is under way.
    pub(super) fn free(
        &mut self,
        start: NonNull<u8>,
        layout: Layout,
        usage: Usage,
        table: &PageTable,
    ) {
        let allocation = self
            .live
            .remove(&start.addr().get())
            .expect("freed memory was allocated");
        assert_eq!(
            (layout, usage),
            (allocation.layout, allocation.usage),
            "freed as it was not allocated"
        );
        if let Some(range) = allocation.range {
            (0..range.pages).for_each(|index| table.set(range.page(index), None));
            let span = BusRange::span(range.pages, range.scattered);
            self.freed.entry(span).or_default().push_back(range.first);
        }
    }

    pub(super) fn bus_address(&self, page: NonNull<u8>, table: &PageTable) -> Option<BusAddress> {
        let (allocation, offset) = self.find(page)?;
        let range = allocation
            .range
            .filter(|_| offset.is_multiple_of(PAGE_SIZE))?;
        Some(table.address(range.page(offset / PAGE_SIZE)))
    }

    /// Copies every cache line that the bytes touch. Call with the fabric locked.
    pub(super) fn sync(&self, start: NonNull<u8>, length: usize, toward: Toward) {
        let found = self.find(start);
        let Some((
            Allocation {
                cpu,
                card: Some(card),
                layout,
                ..
            },
            offset,
        )) = found
        else {
            panic!("synced memory that the card cannot reach");
        };
        assert!(
            length <= layout.size() - offset,
            "synced past the end of an allocation"
        );
        let first = offset / CACHE_LINE * CACHE_LINE;
        let length = (offset + length).next_multiple_of(CACHE_LINE) - first;
        let (from, to) = match toward {
            Toward::Card => (cpu, card),
            Toward::Cpu => (card, cpu),
        };
        // SAFETY: the blocks are distinct and of whole pages, so both hold these lines.
        unsafe { from.at(first).copy_to_nonoverlapping(to.at(first), length) };
    }

    fn find(&self, byte: NonNull<u8>) -> Option<(&Allocation, usize)> {
        let (start, allocation) = self.live.range(..=byte.addr().get()).next_back()?;
        let offset = byte.addr().get() - start;
        (offset < allocation.layout.size()).then_some((allocation, offset))
    }

    fn take_range(&mut self, span: usize, table: &PageTable) -> Option<BusPage> {
        let freed = self.freed.entry(span).or_default();
        if freed.len() > QUARANTINE || span > table.pages() - self.untouched {
            return freed.pop_front();
        }
        self.untouched += span;
        Some(BusPage(self.untouched - span))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // Buffers may outlive their machine, so what was never freed must stay valid.
        let live = std::mem::take(&mut self.live);
        live.into_values().for_each(std::mem::forget);
    }
}

/// Initialised heap memory that is reached only through pointers.
struct Block {
    base: NonNull<u8>,
    padded: Layout,
    skip: usize,
}

// SAFETY: a block is plain bytes that it alone owns.
unsafe impl Send for Block {}

impl Block {
    fn new(layout: Layout, junk: bool) -> Option<Self> {
        // Aligning by hand keeps to `calloc`, which leaves unused pages untouched.
        let padded = Layout::array::<u8>(layout.size().checked_add(layout.align())?).ok()?;
        // SAFETY: the size is not zero, since an alignment never is.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(padded) })?;
        if junk {
            // SAFETY: that many bytes were just allocated.
            unsafe { base.write_bytes(JUNK, padded.size()) };
        }
        Some(Self {
            base,
            padded,
            skip: base.align_offset(layout.align()),
        })
    }

    fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.padded.size() - self.skip);
        // SAFETY: that is within the allocation.
        unsafe { self.base.add(self.skip + offset) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.padded) };
    }
}
