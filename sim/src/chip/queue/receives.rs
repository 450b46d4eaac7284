//! The receives that a queue pair or a shared receive queue holds.

use std::collections::VecDeque;

use tavor_hca::hw::queue::{Link, WqeAddress, WqeSize};

use super::{Posted, WqeSource};
use crate::chip::Rule;
use crate::chip::engine::Engine;

pub(crate) struct Receives {
    pub source: WqeSource,
    pub posted: VecDeque<Posted>,
}

impl Receives {
    pub(crate) fn new(source: WqeSource) -> Self {
        Self {
            source,
            posted: VecDeque::new(),
        }
    }

    /// Follows the `count` WQEs of one doorbell. In a `shared` queue they all have the first's
    /// size. `None` means that the queue cannot go on.
    #[inline]
    pub(crate) fn post(
        &mut self,
        engine: &mut Engine,
        (mut address, mut size): (WqeAddress, WqeSize),
        count: u32,
        shared: bool,
    ) -> Option<()> {
        let object = self.source.object;
        for left in (0..count).rev() {
            if self
                .posted
                .front()
                .is_some_and(|oldest| oldest.address == address)
            {
                engine.log.violate(object, Rule::WqeReposted(address.get()));
            }
            let (posted, link) = self.source.record(engine, address, size);
            if engine.allowance.push(&mut self.posted, posted).is_none() {
                engine.log.violate(object, Rule::TooManyWqes);
                return None;
            }
            let link = link?;
            // The other links are proved by following them.
            let leads_in = left > 0 || self.source.holds(engine, link.address);
            if link.opcode & Link::RECEIVE == 0 || !leads_in {
                engine
                    .log
                    .violate(object, Rule::BadReceiveLink(address.get()));
            }
            address = link.address;
            if !shared {
                size = link.size;
            }
        }
        Some(())
    }
}
