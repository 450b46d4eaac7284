//! The circular buffer under a completion or event queue.

use tavor_hca::hw::control::{Pd, QueueShape};
use tavor_hca::hw::queue::Cqe;

use crate::chip::checker::Log;
use crate::chip::memory::{Access, Denied, Memory, Right};
use crate::chip::{Object, Rule};

const ENTRY: u64 = Cqe::SIZE as u64;

/// Indices are modulo the size, so it holds one entry less than that.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ring {
    pub start: u64,
    pub log_entries: u8,
    /// `None` if `start` is a bus address.
    pub key: Option<u32>,
    pub pd: Pd,
    pub ignore_overrun: bool,
    pub consumer: u32,
    pub producer: u32,
}

impl Ring {
    /// A ring, as yet with no buffer, whose first entry goes at `index`.
    pub(crate) fn empty(shape: QueueShape, index: u32) -> Self {
        let mut ring = Self {
            log_entries: shape.log_entries(),
            ..Self::default()
        };
        (ring.consumer, ring.producer) = (ring.wrap(index), ring.wrap(index));
        ring
    }

    #[inline]
    pub(crate) fn wrap(&self, index: u32) -> u32 {
        index & ((1 << self.log_entries) - 1)
    }

    /// The entries that software has yet to release.
    #[inline]
    pub(crate) fn held(&self) -> u32 {
        self.wrap(self.producer.wrapping_sub(self.consumer))
    }

    /// How many more entries fit.
    #[inline]
    pub(crate) fn room(&self) -> u32 {
        match self.ignore_overrun {
            true => u32::MAX,
            false => self.wrap(u32::MAX) - self.held(),
        }
    }

    #[inline]
    pub(crate) fn advance(&mut self, log: &mut Log, object: Object, count: u32) {
        if count > self.held() && !self.ignore_overrun {
            log.violate(object, Rule::ConsumerAhead);
        }
        self.consumer = self.wrap(self.consumer.wrapping_add(count));
    }

    pub(crate) fn set_consumer(&mut self, log: &mut Log, object: Object, index: u32) {
        self.advance(log, object, self.wrap(index.wrapping_sub(self.consumer)));
    }

    /// Writes the next entry, and says whether it could.
    #[inline]
    pub(crate) fn push(
        &mut self,
        memory: &mut Memory,
        log: &mut Log,
        object: Object,
        entry: &[u8; Cqe::SIZE],
    ) -> bool {
        let address = self.start.wrapping_add(u64::from(self.producer) * ENTRY);
        let mut write = || -> Result<(), Denied> {
            let (pd, right) = (self.pd, Right::LocalWrite);
            let bus = match self.key {
                Some(key) => memory.locate(Access { key, pd, right }, address, Cqe::SIZE)?,
                None => address,
            };
            let mut owner = [0];
            memory.read_bus(bus.wrapping_add(Cqe::OWNER_OFFSET as u64), &mut owner)?;
            if owner[0] & Cqe::CARD_OWNED == 0 && !self.ignore_overrun {
                log.violate(object, Rule::EntryNotReturned(self.producer));
            }
            memory.write_bus(bus, entry)
        };
        if let Err(denied) = write() {
            log.queue_denied(object, address, denied);
            return false;
        }
        self.producer = self.wrap(self.producer + 1);
        true
    }
}
