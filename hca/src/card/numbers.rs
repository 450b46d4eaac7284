//! Who owns each queue number, and which memory its queue lives in.

use zerocopy::FromZeros;

use super::Card;
use super::blocks::Kind;
use crate::error::{Error, Resource, ensure};
use crate::platform::Platform;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Qp,
    Cq,
    Srq,
}

/// A queue's number, as a group gives it.
#[derive(Clone, Copy)]
pub(super) struct Name {
    pub(super) owner: u16,
    pub(super) class: Class,
    pub(super) number: u32,
}

impl Class {
    #[inline(always)]
    pub(super) fn name(self, owner: u16, number: u32) -> Name {
        let class = self;
        Name {
            owner,
            class,
            number,
        }
    }
}

/// The record of one queue number. One that no group has is all zeros.
#[derive(Clone, Copy, FromZeros)]
pub(super) struct Queue {
    /// One more than the group that may use the number.
    holder: u16,
    /// Its whole number, or 0 while there is no queue.
    pub(super) number: u32,
    /// The key of its memory.
    pub(super) memory: u32,
    /// The queue pairs that use it, or the multicast groups that it is in.
    pub(super) users: u32,
    /// A completion queue's answer to its last resize.
    pub(super) producer: u32,
    /// The rest is a queue pair's: its two completion queues and its shared receive queue.
    pub(super) uses: [u32; 3],
    /// Its [`ServiceCode`](crate::hw::control::ServiceCode).
    pub(super) service: u8,
    /// Whether it has left the reset state.
    pub(super) started: bool,
}

impl<P: Platform> Card<P> {
    fn table(&mut self, class: Class) -> (&mut [Queue], u32) {
        (
            &mut self.queues[class as usize],
            self.plan.first[class as usize],
        )
    }

    /// Gives `owner` a run of numbers, and says where it starts.
    pub(super) fn claim_numbers(
        &mut self,
        owner: u16,
        class: Class,
        count: u16,
    ) -> Result<u32, Error> {
        let (table, first) = self.table(class);
        let (mut end, mut free) = (0, 0);
        while free < count {
            let resource = match class {
                Class::Qp => Resource::Qps,
                Class::Cq => Resource::Cqs,
                Class::Srq => Resource::Srqs,
            };
            let queue = table.get(end).ok_or(Error::Exhausted(resource))?;
            free = if queue.holder == 0 { free + 1 } else { 0 };
            end += 1;
        }
        let start = end - usize::from(count);
        for queue in table.get_mut(start..end).unwrap_or_default() {
            queue.holder = owner + 1;
        }
        Ok(first + start as u32)
    }

    pub(super) fn release_numbers(&mut self, owner: u16) {
        for table in &mut self.queues {
            for queue in table.iter_mut() {
                if queue.holder == owner + 1 {
                    queue.zero();
                }
            }
        }
    }

    pub(super) fn has_queues(&self, owner: u16) -> bool {
        let is_owners = |queue: &Queue| queue.holder == owner + 1 && queue.number != 0;
        self.queues.iter().any(|table| table.iter().any(is_owners))
    }

    /// The record for a number, if that is its owner's and has a queue of just that number if one
    /// `exists`, or else none. Only a queue pair's number has a tag above its place.
    #[inline(never)]
    fn record(&mut self, name: &Name, exists: bool) -> Option<&mut Queue> {
        let (table, first) = self.table(name.class);
        let place = match name.class {
            Class::Qp => name.number & 0xff00_ffff,
            Class::Cq | Class::Srq => name.number,
        };
        let number = if exists { name.number } else { 0 };
        let queue = table.get_mut(place.wrapping_sub(first) as usize);
        queue.filter(|queue| queue.holder == name.owner + 1 && queue.number == number)
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, name: &Name, exists: bool) -> Result<&mut Queue, Error> {
        self.record(name, exists).ok_or(Error::InvalidHandle)
    }

    #[inline(always)]
    pub(super) fn live(&mut self, name: &Name) -> Result<&mut Queue, Error> {
        self.queue(name, true)
    }

    /// Checks that `key` names memory of a queue's owner that could hold `bytes` of it.
    pub(super) fn check_memory(&self, name: &Name, key: u32, bytes: usize) -> Result<(), Error> {
        let (_, block) = self.find(name.owner, key).ok_or(Error::InvalidHandle)?;
        let kind = match name.class {
            Class::Cq => Kind::Completions,
            Class::Qp | Class::Srq => Kind::Requests,
        };
        ensure(block.kind == kind && block.key == key, Error::InvalidHandle)?;
        ensure(!block.has_housed, Error::InUse)?;
        ensure(bytes <= block.bytes, Error::InvalidArgument)
    }

    /// Moves a queue that `exists`, or a new one, into the memory `key`. With 0, ends it.
    pub(super) fn house(&mut self, name: &Name, exists: bool, key: u32) -> Result<(), Error> {
        let queue = self.queue(name, exists)?;
        let former = core::mem::replace(&mut queue.memory, key);
        queue.number = if key == 0 { 0 } else { name.number };
        self.set_users(name.owner, former, 0);
        self.set_users(name.owner, key, 1);
        Ok(())
    }

    fn set_users(&mut self, owner: u16, key: u32, users: u32) {
        if let Some((index, _)) = self.find(owner, key)
            && let Some(block) = self.blocks.get_mut(index)
        {
            (block.users, block.has_housed) = (users, true);
        }
    }
}
