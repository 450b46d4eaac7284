//! The stock parts, put together.

use core::alloc::Layout;
use core::ptr::NonNull;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};

use super::{Bar, BusAddress, DmaPool, Platform, Usage, Volatile};
use crate::pci::Function;

/// A [`Platform`] for a machine whose caches are coherent with its bus.
#[derive(Debug)]
pub struct Stock<C, D> {
    config: C,
    address: PciAddress,
    bars: [Option<NonNull<[u8]>>; 3],
    pool: DmaPool,
    delay: D,
}

impl<C: ConfigRegionAccess, D: DelayNs> Stock<C, D> {
    /// Drives `card`, whose BARs `map` makes visible to the CPU, given each one's bus address and
    /// size. It may decline [`Bar::Ddr`], which only remapping needs.
    ///
    /// # Safety
    ///
    /// Nothing else drives the card. `map` maps the whole range for good, uncached and not
    /// write-combining.
    pub unsafe fn new(
        config: C,
        card: &Function,
        mut map: impl FnMut(Bar, BusAddress, usize) -> Option<NonNull<u8>>,
        pool: DmaPool,
        delay: D,
    ) -> Self {
        let mut find = |bar| {
            // SAFETY: the caller says that nothing is using the card.
            let (start, size) = unsafe { card.measure(&config, bar) }?;
            let size = usize::try_from(size).ok()?;
            Some(NonNull::slice_from_raw_parts(map(bar, start, size)?, size))
        };
        let mut bars = [None; 3];
        for &bar in &Bar::ALL {
            bars[bar as usize / 2] = find(bar);
        }
        Self {
            config,
            address: card.address,
            bars,
            pool,
            delay,
        }
    }

    /// The pool, to see how much is left.
    pub fn pool(&self) -> &DmaPool {
        &self.pool
    }
}

impl<C, D: DelayNs> DelayNs for Stock<C, D> {
    fn delay_ns(&mut self, nanoseconds: u32) {
        self.delay.delay_ns(nanoseconds);
    }
}

// SAFETY: the makers of this and of its pool vouch for the card and the memory, which is static.
unsafe impl<C: ConfigRegionAccess, D: DelayNs> Platform for Stock<C, D> {
    type Mapping = Volatile;

    fn address(&self) -> PciAddress {
        self.address
    }

    fn config(&self) -> impl ConfigRegionAccess {
        &self.config
    }

    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<Volatile> {
        let whole = (*self.bars.get(bar as usize / 2)?)?;
        let fits = offset.checked_add(length)? <= whole.len() && offset.is_multiple_of(4);
        // SAFETY: the range is within a BAR that was mapped for good.
        fits.then(|| unsafe { Volatile::new(whole.cast().add(offset)) })
    }

    fn allocate(&mut self, layout: Layout, _: Usage) -> Option<NonNull<u8>> {
        self.pool.allocate(layout)
    }

    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, _: Usage) {
        // SAFETY: passed on to the caller.
        unsafe { self.pool.free(memory, layout) };
    }

    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress> {
        self.pool.bus_address(page)
    }
}

// SAFETY: the BARs are the same from every core.
unsafe impl<C: Send, D: Send> Send for Stock<C, D> {}
