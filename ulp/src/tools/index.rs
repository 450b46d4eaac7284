//! Hash indexes threaded through a table's slots.

use core::hash::{Hash, Hasher};

use super::table::{At, Cells};
use super::{Key, Table};

pub(super) const INDEXES: usize = 3;

/// One of a [`Table`]'s three ways to find a value by something other than its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// The first.
    First,
    /// The second.
    Second,
    /// The third.
    Third,
}

/// Each slot is both a bucket and, when indexed, a member of some bucket's chain.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    head: Option<At>,
    bucket: Option<At>,
    next: Option<At>,
}

impl Chain {
    pub(super) const NONE: Self = Self {
        head: None,
        bucket: None,
        next: None,
    };
}

impl<T> Table<'_, T> {
    /// Files a value under `name`, in place of any name that it had in that index.
    pub fn index(&mut self, index: Index, key: Key, name: &impl Hash) {
        if self.get(key).is_some() {
            let bucket = self.bucket(name);
            refile(&mut self.slots, index, key.at, bucket);
        }
    }

    /// Takes a value out of an index.
    pub fn unindex(&mut self, index: Index, key: Key) {
        if self.get(key).is_some() {
            refile(&mut self.slots, index, key.at, None);
        }
    }

    pub(super) fn unindex_all(&mut self, key: Key) {
        for index in [Index::First, Index::Second, Index::Third] {
            refile(&mut self.slots, index, key.at, None);
        }
    }

    /// A value filed under `name` for which `is_it` holds. Others may be offered to `is_it` too,
    /// so it must compare the name.
    #[inline]
    pub fn find(
        &self,
        index: Index,
        name: &impl Hash,
        mut is_it: impl FnMut(&T) -> bool,
    ) -> Option<Key> {
        let chain = |at| self.slot(at)?.cell.chains.get(index as usize);
        let mut at = chain(self.bucket(name)?)?.head?;
        loop {
            let (key, value) = self.slot(at)?.occupant(at)?;
            if is_it(value) {
                return Some(key);
            }
            at = chain(at)?.next?;
        }
    }

    #[inline]
    fn bucket(&self, name: &impl Hash) -> Option<At> {
        let mut mixer = Mixer(0);
        name.hash(&mut mixer);
        let position = (mixer.finish() * self.capacity() as u64) >> 32;
        At::new((position as u16).wrapping_add(1))
    }
}

fn refile(cells: &mut dyn Cells, index: Index, at: At, bucket: Option<At>) -> Option<()> {
    fn chain(cells: &mut dyn Cells, index: Index, at: At) -> Option<&mut Chain> {
        cells.cell(at)?.chains.get_mut(index as usize)
    }
    let own = chain(cells, index, at)?;
    let after = own.next.take();
    if let Some(old) = core::mem::replace(&mut own.bucket, bucket) {
        let mut link = &mut chain(cells, index, old)?.head;
        while *link != Some(at) {
            let before = (*link)?;
            link = &mut chain(cells, index, before)?.next;
        }
        *link = after;
    }
    let next = chain(cells, index, bucket?)?.head.replace(at);
    chain(cells, index, at)?.next = next;
    Some(())
}

/// Fibonacci hashing, a word at a time. Its top bits are the good ones.
struct Mixer(u32);

impl Hasher for Mixer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().map(|&word| u32::from_ne_bytes(word));
        for word in words.chain(rest.iter().map(|&byte| byte.into())) {
            self.0 = (self.0.rotate_left(13) ^ word).wrapping_mul(0x9e37_79b9);
        }
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.into()
    }
}
