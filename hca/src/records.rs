//! Tables of the driver's own records, in memory from the platform.

use core::fmt;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use zerocopy::FromZeros;

/// The alignment of every table.
pub(crate) const ALIGN: usize = 64;

/// The bytes in a table of `count` records of `size`, or nearly all ones if that is too many.
#[inline(never)]
const fn table_bytes(count: usize, size: usize) -> usize {
    count.saturating_mul(size).saturating_add(ALIGN - 1) & !(ALIGN - 1)
}

/// Sole ownership of a table. Whoever allocated its memory frees that once this is gone.
pub(crate) struct Records<T>(NonNull<[T]>);

impl<T> Records<T> {
    pub(crate) const EMPTY: Self = Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));

    /// The bytes that [`Carver::take`] uses for `count` records.
    pub(crate) const fn bytes(count: usize) -> usize {
        const { assert!(align_of::<T>() <= ALIGN) };
        table_bytes(count, size_of::<T>())
    }

    /// A pointer to a record that stays good when the table is borrowed again.
    #[inline(always)]
    pub(crate) fn place(&self, index: usize) -> Option<NonNull<T>> {
        // SAFETY: the index is within the table.
        (index < self.0.len()).then(|| unsafe { self.0.cast().add(index) })
    }
}

impl<T> Deref for Records<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the carver initialised the table and gave it to this value alone.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Records<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> fmt::Debug for Records<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records", self.len())
    }
}

// SAFETY: it owns its records, like a box.
unsafe impl<T: Send> Send for Records<T> {}

/// One value that lives in such memory, so that moving its owner does not move it through the stack.
pub(crate) struct Kept<T>(NonNull<T>);

impl<T> Kept<T> {
    pub(crate) fn into_inner(self) -> T {
        // SAFETY: the value is initialised, and will not be dropped where it lay.
        unsafe { ManuallyDrop::new(self).0.read() }
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the carver initialised the value and gave it to this one alone.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Kept<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Kept<T> {
    fn drop(&mut self) {
        // SAFETY: the value is initialised, and this is its end.
        unsafe { self.0.drop_in_place() };
    }
}

impl<T: fmt::Debug> fmt::Debug for Kept<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

// SAFETY: it owns its value, like a box.
unsafe impl<T: Send> Send for Kept<T> {}

/// Cuts tables from the front of an allocation.
pub(crate) struct Carver(NonNull<u8>);

impl Carver {
    /// # Safety
    ///
    /// `memory` is aligned to [`ALIGN`], has room for every table that will be taken, and is used
    /// for nothing else while they are.
    pub(crate) unsafe fn new(memory: NonNull<u8>) -> Self {
        Self(memory)
    }

    /// Where the next table will start.
    pub(crate) fn next<T>(&self) -> NonNull<T> {
        self.0.cast()
    }

    #[inline(never)]
    fn cut(&mut self, count: usize, size: usize) -> NonNull<u8> {
        // SAFETY: the maker of this carver vouched for the room.
        let rest = unsafe { self.0.add(table_bytes(count, size)) };
        core::mem::replace(&mut self.0, rest)
    }

    /// Places `value`, which may cut tables of its own, in the room of a table of one.
    #[inline(always)]
    pub(crate) fn keep<T>(&mut self, value: impl FnOnce(&mut Self) -> T) -> Kept<T> {
        let place = self.cut(1, size_of::<T>()).cast();
        // SAFETY: the maker of this carver vouched for the room and the alignment.
        unsafe { place.write(value(self)) };
        Kept(place)
    }

    /// Places a copy of `value`, for which [`Self::keep`] would link in `memmove`.
    #[inline(always)]
    pub(crate) fn copy<T: Copy>(&mut self, value: &T) -> Kept<T> {
        let place = self.cut(1, size_of::<T>()).cast::<T>();
        // SAFETY: the maker of this carver vouched for the room, which nothing else uses.
        unsafe { place.copy_from_nonoverlapping(value.into(), 1) };
        Kept(place)
    }

    /// A table of records that are all zeros.
    #[inline(always)]
    pub(crate) fn zeroed<T: FromZeros>(&mut self, count: usize) -> Records<T> {
        let first = self.cut_zeroed(count, size_of::<T>()).cast();
        Records(NonNull::slice_from_raw_parts(first, count))
    }

    #[inline(never)]
    fn cut_zeroed(&mut self, count: usize, size: usize) -> NonNull<u8> {
        let first = self.cut(count, size);
        // SAFETY: the maker of this carver vouched for the room.
        unsafe { first.write_bytes(0, count * size) };
        first
    }

    pub(crate) fn take<T>(&mut self, count: usize, mut make: impl FnMut(usize) -> T) -> Records<T> {
        let first = self.cut(count, size_of::<T>()).cast::<T>();
        for index in 0..count {
            // SAFETY: the maker of this carver vouched for the room and the alignment.
            unsafe { first.add(index).write(make(index)) };
        }
        Records(NonNull::slice_from_raw_parts(first, count))
    }
}
