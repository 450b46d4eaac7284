//! A group's records of one kind of queue, and the handles that name them.

use core::fmt;
use core::num::NonZeroU32;
use core::ptr::NonNull;

use crate::error::{Error, Resource};
use crate::records::{Carver, Records};

/// A record's place, and the stamp that it was given when its object was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) struct Handle {
    pub(super) index: u32,
    pub(super) stamp: NonZeroU32,
}

impl Handle {
    /// It names no record.
    pub(super) const VACANT: Self = Self {
        index: u32::MAX,
        stamp: NonZeroU32::MAX,
    };
}

pub(super) trait Record {
    const VACANT: Self;
    const RESOURCE: Resource;

    /// The stamp of its handle, or 0 while it is vacant.
    fn stamp(&self) -> u32;
}

pub(super) struct Table<T> {
    pub(super) records: Records<T>,
    /// The card's number for the first record.
    pub(super) first: u32,
    /// The number that was last looked up, and its record. The number is wide so that, until there
    /// is one, it can be something that the card cannot write.
    pub(super) recent: (u64, NonNull<T>),
    cursor: usize,
    last_stamp: u32,
}

// SAFETY: `recent` points only into the records, which it owns.
unsafe impl<T: Send> Send for Table<T> {}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.records.fmt(f)
    }
}

impl<T: Record> Table<T> {
    pub(super) fn new(carver: &mut Carver, count: u16, first: u32, seed: u32) -> Self {
        Self {
            records: carver.take(count.into(), |_| T::VACANT),
            first,
            recent: (u64::MAX, NonNull::dangling()),
            cursor: 0,
            last_stamp: seed,
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, handle: Handle) -> Result<&mut T, Error> {
        self.find(handle).ok_or(Error::InvalidHandle)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    #[cfg_attr(not(target_pointer_width = "64"), inline(never))]
    pub(super) fn find(&mut self, handle: Handle) -> Option<&mut T> {
        match self.records.get_mut(handle.index as usize) {
            Some(record) if record.stamp() == handle.stamp.get() => Some(record),
            _ => {
                core::hint::cold_path();
                None
            }
        }
    }

    /// The card's number for a live object.
    #[inline(always)]
    pub(super) fn number(&mut self, handle: Handle) -> Result<u32, Error> {
        self.get(handle)?;
        Ok(self.first + handle.index)
    }

    /// Makes the next search for a vacancy start at `index`.
    pub(super) fn seek(&mut self, index: usize) {
        self.cursor = index;
    }

    /// A vacant record, its next handle and its number. They are taken in turn, so that a number
    /// rests for as long as it can.
    pub(super) fn vacancy(&mut self) -> Result<(&mut T, Handle, u32), Error> {
        let (mut index, count) = (usize::MAX, self.records.len());
        for _ in 0..count {
            let at = if self.cursor < count { self.cursor } else { 0 };
            self.cursor = at + 1;
            if self
                .records
                .get(at)
                .is_some_and(|record| record.stamp() == 0)
            {
                index = at;
                break;
            }
        }
        let record = self.records.get_mut(index);
        let record = record.ok_or(Error::Exhausted(T::RESOURCE))?;
        let stamp = NonZeroU32::new(self.last_stamp.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
        self.last_stamp = stamp.get();
        let index = index as u32;
        Ok((record, Handle { index, stamp }, self.first + index))
    }
}
