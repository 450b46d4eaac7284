//! The two traits that an embedder implements.

use core::alloc::Layout;
use core::ptr::NonNull;

use embedded_hal::delay::DelayNs;
use pci_types::{ConfigRegionAccess, PciAddress};

use super::Bar;
use super::barrier::{Order, barrier};

/// The unit in which memory is described to the card, whatever the CPU's own page size.
pub const PAGE_SIZE: usize = 4096;

/// `bytes`, rounded up to whole pages.
pub(crate) const fn whole_pages(bytes: usize) -> usize {
    bytes.saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1)
}

/// Where the card finds a byte of memory. It is never a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BusAddress(pub u64);

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Usage {
    /// The driver's own records. The card never needs to reach them.
    Records,
    /// Work queues, mailboxes and buffers, which pass between CPU and card in runs of 64 bytes.
    /// Where caches are not coherent and their lines are longer, this must be uncached.
    Streaming,
    /// Completion and event queues, where CPU and card write neighbouring runs of 32 bytes. Where
    /// caches are not coherent and their lines are longer, this must be uncached.
    Interleaved,
}

/// One card, and the machine around it.
///
/// Delays may be as short as a microsecond. Nothing else in the driver tells the time.
///
/// # Safety
///
/// Every method must do as it says, and nothing else may drive the card while this value, or a
/// [`Mapping`] that it gave, is in use. Memory stays valid until it is passed to
/// [`free`](Self::free), even if the platform is dropped first.
pub unsafe trait Platform: DelayNs {
    /// A part of a BAR.
    type Mapping: Mapping;

    /// The card's place on the bus.
    fn address(&self) -> PciAddress;

    /// Configuration space, for the card and for the bridge above it. A function that is absent or
    /// out of reach reads as all ones.
    fn config(&self) -> impl ConfigRegionAccess;

    /// Maps `length` bytes that start `offset` into `bar`, uncached, unless the BAR is absent or
    /// too short. There is no unmapping: the same few ranges are asked for again and again.
    fn map(&mut self, bar: Bar, offset: usize, length: usize) -> Option<Self::Mapping>;

    /// Allocates memory with arbitrary contents. The size is never 0. Unless `usage` is
    /// [`Usage::Records`], size and alignment are multiples of [`PAGE_SIZE`] and the card can read
    /// and write every page; the pages need not be neighbours on the bus.
    fn allocate(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>>;

    /// As [`allocate`](Self::allocate), but the CPU reads zeros there. Replace this only where zeros
    /// come cheaper than by writing them, as they do with pages that are mapped on demand.
    fn allocate_zeroed(&mut self, layout: Layout, usage: Usage) -> Option<NonNull<u8>> {
        let memory = self.allocate(layout, usage)?;
        // SAFETY: the memory is new, and of this size.
        unsafe { memory.write_bytes(0, layout.size()) };
        Some(memory)
    }

    /// Takes memory back.
    ///
    /// # Safety
    ///
    /// `memory` was allocated with this `layout` and `usage`, and neither CPU nor card will touch
    /// it again.
    unsafe fn free(&mut self, memory: NonNull<u8>, layout: Layout, usage: Usage);

    /// Where the card finds the [`PAGE_SIZE`] bytes at `page`, unless it cannot reach them. Both
    /// addresses are multiples of that size.
    fn bus_address(&self, page: NonNull<u8>) -> Option<BusAddress>;
}

/// A small handle on part of a BAR, and on the caches between this CPU and the card.
///
/// It is all that a queue group or an interrupt handler holds of the platform, so they are [`Send`]
/// if it is. Values are bytes in bus order: nothing is swapped.
///
/// # Safety
///
/// Every method must do as it says. A register access takes effect after every earlier access to
/// memory, and a register load before every later one.
pub unsafe trait Mapping: Clone {
    /// Makes one 32-bit load.
    ///
    /// # Safety
    ///
    /// The bytes at `offset` are aligned and within the mapped range.
    unsafe fn read(&self, offset: usize) -> [u8; 4];

    /// Makes one 32-bit store.
    ///
    /// # Safety
    ///
    /// As for [`read`](Self::read), and the caller answers for what the card then does.
    unsafe fn write(&self, offset: usize, bytes: [u8; 4]);

    /// Rings a doorbell: with one 64-bit store, or else as here, with two 32-bit stores in order.
    /// No two owners share a doorbell page, so the pair needs no lock.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[inline]
    unsafe fn ring(&self, offset: usize, bytes: [u8; 8]) {
        let [a, b, c, d, e, f, g, h] = bytes;
        // SAFETY: both halves lie within the eight bytes that the caller vouches for.
        unsafe {
            self.write(offset, [a, b, c, d]);
            self.write(offset + 4, [e, f, g, h]);
        }
    }

    /// Writes what the CPU has cached of these bytes out to where the card reads. Called after the
    /// CPU has written them, and before the card may write them. Coherent machines do nothing.
    ///
    /// # Safety
    ///
    /// The bytes are within memory that the card can reach. `length` may be 0.
    #[inline]
    unsafe fn sync_for_card(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }

    /// Discards what the CPU has cached of these bytes. Called before the CPU reads what the card
    /// may have written. Coherent machines do nothing.
    ///
    /// # Safety
    ///
    /// As for [`sync_for_card`](Self::sync_for_card), and the CPU has written none of them since.
    #[inline]
    unsafe fn sync_for_cpu(&self, start: NonNull<u8>, length: usize) {
        let _ = (start, length);
    }

    /// Makes the card see earlier stores to memory before later ones.
    #[inline]
    fn store_barrier(&self) {
        barrier(Order::Stores);
    }

    /// Finishes earlier loads from memory before later loads and stores.
    #[inline]
    fn load_barrier(&self) {
        barrier(Order::Loads);
    }
}
