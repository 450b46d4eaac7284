//! Registers that are mapped into memory.

use core::ptr::NonNull;

use volatile::VolatilePtr;

use super::Mapping;
use super::barrier::{Order, barrier};

/// A [`Mapping`] through a pointer, for machines whose caches are coherent with the bus.
///
/// A CPU with 64-bit pointers rings a doorbell with one store, and any other with two.
#[derive(Clone, Copy, Debug)]
pub struct Volatile(NonNull<u8>);

impl Volatile {
    /// # Safety
    ///
    /// `start` is a multiple of 4, and of 8 for a doorbell page. The range that this is given out
    /// for is mapped there for good, uncached and not write-combining.
    pub const unsafe fn new(start: NonNull<u8>) -> Self {
        Self(start)
    }

    /// # Safety
    ///
    /// A `T` at `offset` is aligned and within the range.
    #[inline(always)]
    unsafe fn register<T>(&self, offset: usize) -> VolatilePtr<'_, T> {
        barrier(Order::Registers);
        // SAFETY: passed on to the caller.
        unsafe { VolatilePtr::new(self.0.add(offset).cast()) }
    }
}

// SAFETY: each access is one volatile access of its width, with the barriers that the trait asks for.
unsafe impl Mapping for Volatile {
    #[inline]
    unsafe fn read(&self, offset: usize) -> [u8; 4] {
        // SAFETY: passed on to the caller.
        let word: u32 = unsafe { self.register(offset) }.read();
        barrier(Order::Registers);
        word.to_ne_bytes()
    }

    #[inline]
    unsafe fn write(&self, offset: usize, bytes: [u8; 4]) {
        // SAFETY: passed on to the caller.
        unsafe { self.register(offset) }.write(u32::from_ne_bytes(bytes));
    }

    #[cfg(target_pointer_width = "64")]
    #[inline]
    unsafe fn ring(&self, offset: usize, bytes: [u8; 8]) {
        // SAFETY: passed on to the caller.
        unsafe { self.register(offset) }.write(u64::from_ne_bytes(bytes));
    }
}

// SAFETY: registers are the same from every core.
unsafe impl Send for Volatile {}
