//! Reading choices from an input. Any bytes make sense, and zeros follow the last.

/// What divides an input into records. Unlike a length, it survives insertions and deletions.
const SEPARATOR: &[u8; 4] = b"\n##\n";

pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Up to `length` bytes.
    pub(super) fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length.min(self.0.len()));
        self.0 = rest;
        taken
    }

    pub(super) fn array<const N: usize>(&mut self) -> [u8; N] {
        let (taken, mut array) = (self.take(N), [0; N]);
        array[..taken.len()].copy_from_slice(taken);
        array
    }

    pub(super) fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub(super) fn flag(&mut self) -> bool {
        self.byte() & 1 != 0
    }

    /// A number below `limit`, and below 256.
    pub(super) fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub(super) fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(N)]
    }
}

/// The records of an input, of which there is at least one.
pub(super) fn records(input: &[u8]) -> impl Iterator<Item = Input<'_>> {
    let mut left = Some(input);
    std::iter::from_fn(move || {
        let bytes = left?;
        let end = bytes.array_windows().position(|it| it == SEPARATOR);
        left = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(Input(&bytes[..end.unwrap_or(bytes.len())]))
    })
}

/// The input that has these records.
pub(super) fn join(records: &[Vec<u8>]) -> Vec<u8> {
    records.join(&SEPARATOR[..])
}

/// Inputs of random bytes, for targets in which every byte is a choice.
pub(super) fn noise(count: u64, length: usize) -> impl Iterator<Item = Vec<u8>> {
    (0..count).map(move |seed| crate::frames::pattern(length, seed))
}

pub(super) fn bit(byte: u8, index: u8) -> bool {
    byte >> index & 1 != 0
}
