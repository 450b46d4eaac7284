//! Completion queues: making them, counting what they hold and asking for notice.

use tavor_ib::verbs::{Notify, Tag};
use tavor_ib::{CqNumber, Qpn};

use super::poll::ring_of;
use super::ring::Ring;
use super::table::{Handle, Record};
use super::{Charter, DoorbellPage, Group};
use crate::boundary::{CqRequest, Memory, Privileged, Purpose, Verb};
use crate::entries::Entries;
use crate::error::{Error, Resource, ensure};
use crate::hw::queue::{CqCommand, Cqe, CqeOutcome, Doorbell, Side};
use crate::platform::{Mapping, whole_pages};
use crate::{Buffer, Wake};

/// A completion queue of one [`Group`]. Any other refuses it, as does that one once it is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cq(pub(super) Handle);

impl Cq {
    /// The bytes that a queue for `entries` completions takes from the platform.
    pub fn memory(entries: u32) -> usize {
        whole_pages((ring_size(entries) as usize).saturating_mul(Cqe::SIZE))
    }
}

/// The smallest power of two above `entries`, since the card leaves one entry empty.
fn ring_size(entries: u32) -> u32 {
    (entries.min(1 << 30) + 1).next_power_of_two()
}

/// The memory of a completion queue.
pub(super) struct Storage {
    pub(super) entries: Entries,
    pub(super) memory: Memory,
    /// How many entries are kept back so that the card can be told of consumption late.
    pub(super) spare: u32,
}

impl Storage {
    /// Allocates an empty ring for at least `entries`, and words the request to use it.
    pub(super) fn prepare(
        privileged: &mut dyn Privileged,
        charter: &Charter,
        bus: &impl Mapping,
        number: u32,
        entries: u32,
    ) -> Result<(Self, CqRequest), Error> {
        ensure(entries != 0, Error::InvalidArgument)?;
        ensure(
            entries <= charter.card.limits.cq_depth,
            Error::TooManyEntries,
        )?;
        let size = ring_size(entries);
        let memory =
            privileged.allocate(charter.id, Purpose::Completions, Cq::memory(entries), 0)?;
        let storage = Self {
            // SAFETY: the memory was allocated for this ring, and is released only after it.
            entries: unsafe { Entries::new(memory.shared, size, bus) },
            memory,
            spare: (size - 1 - entries).min(255),
        };
        let request = CqRequest {
            number,
            memory: memory.key.0,
            log_size: size.trailing_zeros(),
            producer: 0,
        };
        Ok((storage, request))
    }
}

pub(super) struct CqRecord {
    stamp: u32,
    number: CqNumber,
    pub(super) entries: Entries,
    /// How many consumed entries the card may not know of: `spare`, except during a resize.
    pub(super) allowance: u32,
    pub(super) spare: u32,
    pub(super) memory: Memory,
    /// What it will move to, during a resize.
    pub(super) next: Option<Storage>,
}

impl Record for CqRecord {
    const VACANT: Self = Self {
        stamp: 0,
        number: CqNumber::new(0),
        entries: Entries::VACANT,
        allowance: 0,
        spare: 0,
        memory: Memory::VACANT,
        next: None,
    };
    const RESOURCE: Resource = Resource::Cqs;

    #[inline(always)]
    fn stamp(&self) -> u32 {
        self.stamp
    }
}

impl CqRecord {
    /// Moves to `storage`, all of whose consumption the card knows.
    pub(super) fn adopt(&mut self, storage: Storage) {
        self.allowance = storage.spare;
        (self.entries, self.memory, self.spare) = (storage.entries, storage.memory, storage.spare);
    }

    fn capacity(&self) -> u32 {
        self.entries.size() - 1 - self.spare
    }

    #[inline]
    pub(super) fn report_if_due(&mut self, page: &DoorbellPage<impl Mapping>) {
        if self.entries.unreported > self.allowance {
            self.advance(page);
        }
    }

    /// Tells the card of everything that has been consumed.
    pub(super) fn report(&mut self, page: &DoorbellPage<impl Mapping>) {
        if self.entries.unreported != 0 {
            self.advance(page);
        }
    }

    #[inline]
    fn advance(&mut self, page: &DoorbellPage<impl Mapping>) {
        let command = CqCommand::Advance(core::mem::take(&mut self.entries.unreported));
        page.ring(Doorbell::Cq(self.number, command));
    }

    /// Drops the front entry, which names no request.
    #[cold]
    pub(super) fn discard(&mut self, page: &DoorbellPage<impl Mapping>) -> Error {
        self.entries.pop(page.bus());
        self.report(page);
        Error::BadCompletion
    }

    /// Removes the entries of a queue pair that the card has stopped, keeping the others in order.
    /// Those that took a request from its `shared` queue give its buffers to `reclaim`.
    pub(super) fn purge(
        &mut self,
        qpn: Qpn,
        mut shared: Option<&mut Ring>,
        bus: &impl Mapping,
        reclaim: &mut dyn FnMut(Buffer, Tag),
    ) {
        let mut dropped = 0;
        // The card may be adding entries, so the survivors slide towards them.
        for ahead in (0..self.entries.waiting(bus)).rev() {
            let words = self.entries.at(ahead).words();
            let cqe = Cqe::from_words(words);
            if cqe.qpn == qpn {
                dropped += 1;
                if let Some(ring) = shared.as_deref_mut().filter(|_| cqe.side == Side::Receive)
                    && let Some(slot) = ring.posted(cqe.wqe)
                {
                    ring.reclaim(slot, bus, reclaim);
                    ring.finish(slot, bus);
                }
            } else if dropped != 0 {
                self.entries.at(ahead + dropped).replace(words, bus);
            }
        }
        for _ in 0..dropped {
            self.entries.pop(bus);
        }
    }
}

impl<M: Mapping> Group<M> {
    /// Makes a completion queue that holds at least `entries` (`ibv_create_cq`).
    ///
    /// Its ring is the next power of two above that. Up to 255 of the surplus entries let polling
    /// skip doorbells, so a power of two polls faster than one less.
    pub fn create_cq(
        &mut self,
        privileged: &mut dyn Privileged,
        entries: u32,
    ) -> Result<Cq, Error> {
        let id = self.id();
        let (record, handle, number) = self.cqs.vacancy()?;
        let (storage, mut request) =
            Storage::prepare(privileged, &self.charter, self.page.bus(), number, entries)?;
        if let Err(error) = id.call(privileged, Verb::CreateCq, &mut request) {
            // SAFETY: only `storage` refers to the memory.
            unsafe { id.discard(privileged, storage.memory) };
            return Err(error);
        }
        record.stamp = handle.stamp.get();
        record.number = CqNumber::new(number);
        record.adopt(storage);
        Ok(Cq(handle))
    }

    /// Destroys a completion queue that no queue pair uses (`ibv_destroy_cq`).
    pub fn destroy_cq(&mut self, privileged: &mut dyn Privileged, cq: Cq) -> Result<(), Error> {
        let id = self.id();
        let record = self.cqs.get(cq.0)?;
        let mut request = CqRequest {
            number: record.number.get(),
            ..CqRequest::default()
        };
        id.call(privileged, Verb::DestroyCq, &mut request)?;
        let CqRecord { memory, next, .. } = core::mem::replace(record, CqRecord::VACANT);
        for memory in next.map(|next| next.memory).into_iter().chain([memory]) {
            // SAFETY: the record that referred to it is gone.
            unsafe { id.discard(privileged, memory) };
        }
        Ok(())
    }

    /// The number by which events name a completion queue.
    pub fn cq_number(&mut self, cq: Cq) -> Result<CqNumber, Error> {
        Ok(self.cqs.get(cq.0)?.number)
    }

    /// What an interrupt handler reports when this queue has been armed and has a completion.
    pub fn wake(&mut self, cq: Cq) -> Result<Wake, Error> {
        let index = self.cq_number(cq)?.get() - self.charter.card_first_cq;
        Ok(Wake(index as u16))
    }

    /// How many completions a queue is sure to hold.
    pub fn capacity(&mut self, cq: Cq) -> Result<u32, Error> {
        Ok(self.cqs.get(cq.0)?.capacity())
    }

    /// How many completions wait, without taking any (WinOF's `count_cqe`).
    pub fn count(&mut self, cq: Cq) -> Result<u32, Error> {
        Ok(self.tally(cq, u32::MAX)?.0)
    }

    /// Whether `count` completions wait, from 1 to the capacity (WinOF's `ib_peek_cq`).
    pub fn peek(&mut self, cq: Cq, count: u32) -> Result<bool, Error> {
        self.check_count(cq, count)?;
        Ok(self.tally(cq, count)?.0 >= count)
    }

    /// Asks for one interrupt when such a completion waits (`ibv_req_notify_cq`).
    ///
    /// Returns whether any waits already, in which case poll instead of sleeping. Arm again after
    /// every [`Wake`]: arming between an interrupt and its handler may do nothing.
    pub fn arm(&mut self, cq: Cq, on: Notify) -> Result<bool, Error> {
        let command = match on {
            Notify::Next => CqCommand::Arm(None),
            Notify::Solicited => CqCommand::ArmSolicited(None),
        };
        self.ring_arm(cq, command)?;
        let entries = &self.cqs.get(cq.0)?.entries;
        Ok(entries.oldest(self.page.bus()).is_some())
    }

    /// Asks for one interrupt when `count` completions wait, those there now included (WinOF's
    /// `ib_rearm_n_cq`). The count is from 1 to the capacity, and at most 32,767.
    ///
    /// The card counts a later run of flushed requests as one.
    pub fn arm_after(&mut self, cq: Cq, count: u32) -> Result<(), Error> {
        self.check_count(cq, count)?;
        ensure(count <= 0x7fff, Error::TooManyEntries)?;
        let (completions, entries) = self.tally(cq, count)?;
        let wanted = match completions >= count {
            true => 1,
            false => count - (completions - entries),
        };
        self.ring_arm(cq, CqCommand::ArmAfter(wanted))
    }

    fn check_count(&mut self, cq: Cq, count: u32) -> Result<(), Error> {
        ensure(count <= self.capacity(cq)?, Error::TooManyEntries)?;
        ensure(count != 0, Error::InvalidArgument)
    }

    /// The card measures from the consumer index, so that must be right first.
    fn ring_arm(&mut self, cq: Cq, command: CqCommand) -> Result<(), Error> {
        let record = self.cqs.get(cq.0)?;
        record.report(&self.page);
        self.page.ring(Doorbell::Cq(record.number, command));
        Ok(())
    }

    /// Counts completions until there are `enough`, and the entries that they take.
    fn tally(&mut self, cq: Cq, enough: u32) -> Result<(u32, u32), Error> {
        let entries = &self.cqs.get(cq.0)?.entries;
        let (mut completions, mut ahead) = (0u32, 0);
        while completions < enough
            && ahead < entries.size()
            && entries.at(ahead).filled(self.page.bus()).is_some()
        {
            let entry = entries.at(ahead);
            ahead += 1;
            completions = completions.saturating_add(1);
            let cqe = Cqe::from_words(entry.words());
            if let CqeOutcome::Failure(mut failure) = cqe.outcome
                && let Some(ring) = ring_of(&cqe, &mut self.qps, &mut self.srqs)
            {
                let run = core::iter::successors(ring.posted(cqe.wqe), |&slot| {
                    ring.flushed_after(slot, &mut failure.doorbells)
                });
                let hidden = run.take(ring.shape.depth as usize).skip(1).count();
                completions = completions.saturating_add(hidden as u32);
            }
        }
        Ok((completions, ahead))
    }
}
