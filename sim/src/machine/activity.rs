//! Whether a card has touched its machine, in a form that lets many be looked at together.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Some bits of a word that machines of one fabric share. Change them only with that fabric locked,
/// which is what orders each load with its store.
#[derive(Clone, Debug)]
pub(crate) struct Activity {
    word: Arc<AtomicU32>,
    pub bits: u32,
}

impl Default for Activity {
    /// The first bit of a new word.
    fn default() -> Self {
        Self {
            word: Arc::default(),
            bits: 1,
        }
    }
}

impl Activity {
    /// The bit after this one, or one of a new word.
    pub(crate) fn successor(&self) -> Self {
        match self.bits << 1 {
            0 => Self::default(),
            bits => Self {
                word: self.word.clone(),
                bits,
            },
        }
    }

    /// Adds the bits of `other` if they are of the same word, and says whether they were.
    pub(crate) fn join(&mut self, other: &Self) -> bool {
        let same = Arc::ptr_eq(&self.word, &other.word);
        self.bits |= if same { other.bits } else { 0 };
        same
    }

    #[inline]
    pub(super) fn raise(&self) {
        self.word
            .store(self.word.load(Relaxed) | self.bits, Relaxed);
    }

    /// Lowers its bits, and returns those that were raised.
    #[inline]
    pub(crate) fn take(&self) -> u32 {
        let word = self.word.load(Relaxed);
        self.word.store(word & !self.bits, Relaxed);
        word & self.bits
    }

    /// Stops looking at `bits`.
    pub(crate) fn leave(&mut self, bits: u32) {
        self.bits &= !bits;
    }
}
