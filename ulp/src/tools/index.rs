//! Hash indexes threaded through a table's slots.

use core::hash::{Hash, Hasher};

use super::cells::{At, Cells};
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
    #[inline]
    pub fn index(&mut self, index: Index, key: Key, name: &impl Hash) {
        let bucket = bucket(name, self.capacity());
        self.cells_mut().refile(index, key, Some(bucket));
    }

    /// Takes a value out of an index.
    #[inline]
    pub fn unindex(&mut self, index: Index, key: Key) {
        self.cells_mut().refile(index, key, None);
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
        self.find_key(index, name, |key| self.get(key).is_some_and(&mut is_it))
    }

    /// As [`Table::find`], judging by the key.
    #[inline]
    pub(crate) fn find_key(
        &self,
        index: Index,
        name: &impl Hash,
        mut is_it: impl FnMut(Key) -> bool,
    ) -> Option<Key> {
        let bucket = bucket(name, self.capacity());
        self.cells().search(index, bucket, &mut is_it)
    }
}

#[inline]
fn bucket(name: &impl Hash, capacity: usize) -> At {
    let mut mixer = Mixer(0);
    name.hash(&mut mixer);
    At::MIN.saturating_add(((mixer.finish() * capacity as u64) >> 32) as u16)
}

impl dyn Cells + '_ {
    #[inline]
    fn search(&self, index: Index, bucket: At, is_it: &mut dyn FnMut(Key) -> bool) -> Option<Key> {
        let chain = |at| self.cell(at)?.chains.get(index as usize);
        let mut key = self.key(chain(bucket)?.head?)?;
        while !is_it(key) {
            key = self.key(chain(key.at)?.next?)?;
        }
        Some(key)
    }

    pub(super) fn unindex_all(&mut self, key: Key) {
        self.refile(Index::First, key, None);
        self.refile(Index::Second, key, None);
        self.refile(Index::Third, key, None);
    }

    fn refile(&mut self, index: Index, key: Key, bucket: Option<At>) -> Option<()> {
        self.named(key)?;
        let own = self.chain(index, key.at)?;
        let after = own.next.take();
        if let Some(old) = core::mem::replace(&mut own.bucket, bucket) {
            let mut link = &mut self.chain(index, old)?.head;
            while *link != Some(key.at) {
                let before = (*link)?;
                link = &mut self.chain(index, before)?.next;
            }
            *link = after;
        }
        let next = self.chain(index, bucket?)?.head.replace(key.at);
        self.chain(index, key.at)?.next = next;
        Some(())
    }

    fn chain(&mut self, index: Index, at: At) -> Option<&mut Chain> {
        self.cell_mut(at)?.chains.get_mut(index as usize)
    }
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
