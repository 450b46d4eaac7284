//! An allocator of runs of numbers.

use crate::records::{Carver, Records};

/// Hands out runs from `0..length`, each search starting where the last ended. So a freed number
/// rests for as long as it can, and filling an empty map takes linear time.
#[derive(Debug)]
pub(crate) struct Bitmap {
    words: Records<u32>,
    length: usize,
    cursor: usize,
}

#[inline(never)]
const fn words(length: usize) -> usize {
    length.div_ceil(32)
}

impl Bitmap {
    pub(crate) const fn bytes(length: usize) -> usize {
        Records::<u32>::bytes(words(length))
    }

    #[inline(always)]
    pub(crate) fn new(carver: &mut Carver, length: usize) -> Self {
        Self {
            words: carver.zeroed(words(length)),
            length,
            cursor: 0,
        }
    }

    pub(crate) fn length(&self) -> usize {
        self.length
    }

    /// Takes `count` numbers in a row, at least one, and gives the first.
    pub(crate) fn allocate(&mut self, count: usize) -> Option<usize> {
        let first = self.find(count)?;
        self.mark(first, count, true);
        self.cursor = first + count;
        Some(first)
    }

    pub(crate) fn free(&mut self, first: usize, count: usize) {
        self.mark(first, count, false);
    }

    fn find(&self, count: usize) -> Option<usize> {
        let (mut first, mut at, mut wrapped) = (self.cursor, self.cursor, false);
        while at - first < count {
            if at >= self.length {
                (!wrapped).then_some(())?;
                (first, at, wrapped) = (0, 0, true);
                continue;
            }
            match (*self.words.get(at / 32)? >> (at % 32)).trailing_ones() as usize {
                0 => at += 1,
                used => (first, at) = (at + used, at + used),
            }
        }
        Some(first)
    }

    fn mark(&mut self, first: usize, count: usize, used: bool) {
        for at in first..first.wrapping_add(count) {
            if let Some(word) = self.words.get_mut(at / 32) {
                *word = *word & !(1 << (at % 32)) | u32::from(used) << (at % 32);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use core::ptr::NonNull;

    use super::*;

    #[test]
    fn runs_never_overlap_and_a_gap_that_fits_is_found() {
        #[repr(align(64))]
        struct Memory([u8; 64]);
        let mut memory = Memory([0xff; 64]);
        // SAFETY: the memory is aligned, and 70 bits fit in it.
        let mut carver = unsafe { Carver::new(NonNull::from(&mut memory.0).cast()) };
        let mut map = Bitmap::new(&mut carver, 70);

        assert_eq!(
            [30, 35, 6, 5].map(|n| map.allocate(n)),
            [Some(0), Some(30), None, Some(65)]
        );
        map.free(30, 35);
        assert_eq!(
            [36, 34, 2, 1, 1].map(|n| map.allocate(n)),
            [None, Some(30), None, Some(64), None]
        );
    }
}
