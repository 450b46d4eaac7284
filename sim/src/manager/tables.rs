//! A switch's forwarding table as it should be, and which blocks of it are yet to be written.

use std::collections::{BTreeMap, BTreeSet};

/// Blocks by their attribute modifier. One that was never edited is left as the switch has it.
#[derive(Debug)]
pub(super) struct Blocks<A> {
    blank: A,
    wanted: BTreeMap<u32, A>,
    unwritten: BTreeSet<u32>,
}

impl<A: Copy + PartialEq> Blocks<A> {
    pub(super) fn new(blank: A) -> Self {
        Self {
            blank,
            wanted: BTreeMap::new(),
            unwritten: BTreeSet::new(),
        }
    }

    /// Changes a block, and returns whether that calls for a write.
    pub(super) fn edit(&mut self, modifier: u32, change: impl FnOnce(&mut A)) -> bool {
        let before = self.wanted.get(&modifier).copied();
        let mut block = before.unwrap_or(self.blank);
        change(&mut block);
        let differs = before != Some(block);
        if differs {
            self.wanted.insert(modifier, block);
            self.unwritten.insert(modifier);
        }
        differs
    }

    pub(super) fn next_unwritten(&self) -> Option<(u32, &A)> {
        let modifier = *self.unwritten.first()?;
        Some((modifier, self.wanted.get(&modifier)?))
    }

    /// Notes that the switch has been sent `block`, which may be out of date by now.
    pub(super) fn written(&mut self, modifier: u32, block: &A) {
        if self.wanted.get(&modifier) == Some(block) {
            self.unwritten.remove(&modifier);
        }
    }

    /// Notes that the switch may hold `block`.
    pub(super) fn seen(&mut self, modifier: u32, block: &A) {
        if self
            .wanted
            .get(&modifier)
            .is_some_and(|wanted| wanted != block)
        {
            self.unwritten.insert(modifier);
        }
    }

    /// Notes that the switch has lost its table.
    pub(super) fn lost(&mut self) {
        self.unwritten = self.wanted.keys().copied().collect();
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &A)> {
        self.wanted
            .iter()
            .map(|(&modifier, block)| (modifier, block))
    }
}
