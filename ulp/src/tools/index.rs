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
        self.file(index, key, hash(name));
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
        let mut key = self.first_filed(index, hash(name))?;
        while !is_it(key) {
            key = self.cells().follow(index, key.at, false)?;
        }
        Some(key)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn first_filed(&self, index: Index, hash: u32) -> Option<Key> {
        self.cells().follow(index, self.bucket(hash), true)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn file(&mut self, index: Index, key: Key, hash: u32) {
        let bucket = self.bucket(hash);
        self.cells_mut().refile(index, key, Some(bucket));
    }

    #[inline]
    fn bucket(&self, hash: u32) -> At {
        At::MIN.saturating_add(((u64::from(hash) * self.capacity() as u64) >> 32) as u16)
    }
}

#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn hash(name: &impl Hash) -> u32 {
    let mut mixer = Mixer(0);
    name.hash(&mut mixer);
    mixer.finish() as u32
}

impl dyn Cells + '_ {
    /// The first value in the bucket `at`, or else the value after the one at `at`.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn follow(&self, index: Index, at: At, is_bucket: bool) -> Option<Key> {
        let chain = self.cell(at)?.chains.get(index as usize)?;
        self.key(if is_bucket { chain.head } else { chain.next }?)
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
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    #[inline]
    fn write_u32(&mut self, word: u32) {
        self.0 = (self.0.rotate_left(13) ^ word).wrapping_mul(0x9e37_79b9);
    }

    #[inline]
    fn write_u64(&mut self, words: u64) {
        self.write_u32((words >> 32) as u32);
        self.write_u32(words as u32);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.into()
    }
}
