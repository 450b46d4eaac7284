//! The hosts, and which of them have reason to be polled.

use std::ops::Range;

use tavor_ib::Instant;

use crate::fabric::FabricGuard;
use crate::host::Program;
use crate::machine::{Activity, Machine};

pub(super) struct Entry {
    pub program: Box<dyn Program>,
    pub machine: Machine,
    /// When to poll it next.
    due: Option<Instant>,
    /// Its block, and its bit of that block's activity.
    block: usize,
    bit: u32,
}

/// Neighbouring hosts whose activity is one word. A step passes over them together if all are idle.
struct Block {
    hosts: Range<usize>,
    activity: Activity,
    /// No later than any of theirs.
    due: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Roster {
    pub hosts: Vec<Option<Entry>>,
    blocks: Vec<Block>,
}

impl Roster {
    /// Returns the host's place in `hosts`.
    pub(super) fn add(&mut self, program: Box<dyn Program>) -> usize {
        let (index, machine) = (self.hosts.len(), program.machine().clone());
        let activity = machine.activity();
        match self
            .blocks
            .last_mut()
            .and_then(|it| it.activity.join(activity).then_some(it))
        {
            Some(block) => block.hosts.end += 1,
            None => self.blocks.push(Block {
                hosts: index..index + 1,
                activity: activity.clone(),
                due: None,
            }),
        }
        self.hosts.push(Some(Entry {
            program,
            due: None,
            block: self.blocks.len() - 1,
            bit: activity.bits,
            machine,
        }));
        self.wake(index);
        index
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Entry> {
        let entry = self.hosts.get_mut(index)?.take()?;
        // Its machine may come back, in another block or another testbed.
        self.blocks[entry.block].activity.leave(entry.bit);
        Some(entry)
    }

    /// Makes a host due, and returns it.
    #[inline]
    pub(super) fn wake(&mut self, index: usize) -> Option<&mut Entry> {
        let entry = self.hosts.get_mut(index)?.as_mut()?;
        [entry.due, self.blocks[entry.block].due] = [Some(Instant::ZERO); 2];
        Some(entry)
    }

    /// Makes due each host whose card has acted, and says whether any has. The fabric must be
    /// locked, or a card on another thread could be halfway through a write.
    #[inline]
    pub(super) fn notice_activity(&mut self, _locked: &FabricGuard<'_>) -> bool {
        let mut any = false;
        for block in &mut self.blocks {
            let active @ 1.. = block.activity.take() else {
                continue;
            };
            let hosts = self.hosts[block.hosts.clone()].iter_mut().flatten();
            for entry in hosts.filter(|entry| entry.bit & active != 0) {
                entry.due = Some(Instant::ZERO);
            }
            (block.due, any) = (Some(Instant::ZERO), true);
        }
        any
    }

    /// Polls the hosts that are due, and says when one next will be.
    #[inline]
    pub(super) fn poll_due(&mut self, now: Instant) -> Option<Instant> {
        let mut next = None;
        for block in &mut self.blocks {
            if block.due.take_if(|due| *due <= now).is_some() {
                for entry in self.hosts[block.hosts.clone()].iter_mut().flatten() {
                    if entry.due.is_some_and(|due| due <= now) {
                        entry.program.poll(now);
                        entry.due = entry.program.poll_at(now);
                    }
                    block.due = Instant::earliest(block.due, entry.due);
                }
            }
            next = Instant::earliest(next, block.due);
        }
        next
    }
}
