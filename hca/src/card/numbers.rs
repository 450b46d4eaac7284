//! Who owns each queue number, and which memory its queue lives in.

use super::Card;
use super::blocks::Kind;
use crate::boundary::Purpose;
use crate::error::{Error, Resource, ensure};
use crate::hw::control::ServiceCode;
use crate::platform::Platform;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Qp,
    Cq,
    Srq,
}

/// The record of one queue number.
#[derive(Clone, Copy)]
pub(super) struct Queue {
    /// The group that may use the number.
    owner: Option<u16>,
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
    pub(super) service: ServiceCode,
    /// Whether it has left the reset state.
    pub(super) started: bool,
}

impl Queue {
    pub(super) const VACANT: Self = Self {
        owner: None,
        number: 0,
        memory: 0,
        users: 0,
        producer: 0,
        uses: [0; 3],
        service: ServiceCode(0),
        started: false,
    };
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
        let (mut start, count) = (0, usize::from(count));
        loop {
            let resource = [Resource::Qps, Resource::Cqs, Resource::Srqs][class as usize];
            let run = table
                .get_mut(start..start + count)
                .ok_or(Error::Exhausted(resource))?;
            match run.iter().rposition(|queue| queue.owner.is_some()) {
                Some(taken) => start += taken + 1,
                None => {
                    run.iter_mut().for_each(|queue| queue.owner = Some(owner));
                    return Ok(first + start as u32);
                }
            }
        }
    }

    pub(super) fn release_numbers(&mut self, owner: u16) {
        for table in &mut self.queues {
            for queue in table.iter_mut() {
                if queue.owner == Some(owner) {
                    *queue = Queue::VACANT;
                }
            }
        }
    }

    pub(super) fn has_queues(&self, owner: u16) -> bool {
        let is_owners = |queue: &Queue| queue.owner == Some(owner) && queue.number != 0;
        self.queues.iter().any(|table| table.iter().any(is_owners))
    }

    /// The record for `number`, if that is `owner`'s. Only a queue pair's has a tag above its place.
    fn record(&mut self, owner: u16, class: Class, number: u32) -> Option<&mut Queue> {
        let (table, first) = self.table(class);
        let place = if class == Class::Qp {
            number & 0xff00_ffff
        } else {
            number
        };
        let queue = table.get_mut(place.wrapping_sub(first) as usize);
        queue.filter(|queue| queue.owner == Some(owner))
    }

    /// The same, if it has a queue of just that number.
    #[inline(always)]
    pub(super) fn live(
        &mut self,
        owner: u16,
        class: Class,
        number: u32,
    ) -> Result<&mut Queue, Error> {
        let queue = self.record(owner, class, number);
        queue
            .filter(|queue| queue.number == number)
            .ok_or(Error::InvalidHandle)
    }

    /// The same, if it has no queue.
    #[inline(always)]
    pub(super) fn vacant(
        &mut self,
        owner: u16,
        class: Class,
        number: u32,
    ) -> Result<&mut Queue, Error> {
        let queue = self.record(owner, class, number);
        queue
            .filter(|queue| queue.number == 0)
            .ok_or(Error::InvalidHandle)
    }

    /// Checks that `number` is `owner`'s, and that it has a queue just if one `exists`.
    #[inline(always)]
    pub(super) fn check_number(
        &mut self,
        owner: u16,
        class: Class,
        number: u32,
        exists: bool,
    ) -> Result<(), Error> {
        let queue = self.record(owner, class, number);
        ensure(
            queue.is_some_and(|queue| (queue.number != 0) == exists),
            Error::InvalidHandle,
        )
    }

    /// Checks that `key` names memory of `owner`'s that could hold a new queue of `bytes`.
    pub(super) fn check_memory(
        &self,
        owner: u16,
        key: u32,
        purpose: Purpose,
        bytes: usize,
    ) -> Result<(), Error> {
        let (_, block) = self.find(owner, key).ok_or(Error::InvalidHandle)?;
        ensure(
            matches!(block.kind, Kind::Allocated(it) if it == purpose) && block.key == key,
            Error::InvalidHandle,
        )?;
        ensure(block.users == 0, Error::InUse)?;
        ensure(bytes <= block.bytes, Error::InvalidArgument)
    }

    /// Moves a queue into the memory `key`, or with 0 out of any.
    pub(super) fn house(
        &mut self,
        owner: u16,
        class: Class,
        number: u32,
        key: u32,
    ) -> Result<(), Error> {
        let queue = self
            .record(owner, class, number)
            .ok_or(Error::InvalidHandle)?;
        let former = core::mem::replace(&mut queue.memory, key);
        queue.number = if key == 0 { 0 } else { number };
        self.set_users(owner, former, 0);
        self.set_users(owner, key, 1);
        Ok(())
    }

    fn set_users(&mut self, owner: u16, key: u32, users: u32) {
        if let Some((index, _)) = self.find(owner, key)
            && let Some(block) = self.blocks.get_mut(index)
        {
            block.users = users;
        }
    }
}
