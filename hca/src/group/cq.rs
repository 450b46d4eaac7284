//! Completion queues: making them, counting what they hold and asking for notice.

use tavor_ib::verbs::Notify;
use tavor_ib::{CqNumber, Qpn};

use super::poll::ring_of;
use super::ring::Ring;
use super::table::{Handle, Record};
use super::{CardLimits, DoorbellPage, Group};
use crate::Wake;
use crate::boundary::{Caller, CqRequest, Memory, Privileged, Purpose, Verb};
use crate::entries::Entries;
use crate::error::{Error, Resource, ensure};
use crate::hw::queue::{CqCommand, Cqe, CqeOutcome, Doorbell, Side};
use crate::platform::{Mapping, whole_pages};

/// A completion queue of one [`Group`]. Any other refuses it, as does that one once it is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Cq(pub(super) Handle);

impl Cq {
    /// The bytes that a queue for `entries` completions takes from the platform.
    pub fn memory(entries: u32) -> usize {
        whole_pages(ring_size(entries) as usize * Cqe::SIZE)
    }
}

/// The smallest power of two above `entries`, since the card leaves one entry empty. No card takes
/// nearly as many as the most that this counts.
fn ring_size(entries: u32) -> u32 {
    2 << (entries.min(1 << 24) | 1).ilog2()
}

/// The memory of a completion queue.
pub(super) struct Storage {
    pub(super) entries: Entries,
    pub(super) memory: Memory,
    /// How many entries are kept back so that the card can be told of consumption late.
    pub(super) spare: u32,
}

impl Storage {
    const VACANT: Self = Self {
        entries: Entries::VACANT,
        memory: Memory::VACANT,
        spare: 0,
    };

    /// Makes this, which is vacant, an empty ring for at least `entries`.
    pub(super) fn allocate(
        &mut self,
        caller: &mut Caller<'_>,
        entries: u32,
        card: &CardLimits,
        bus: &impl Mapping,
    ) -> Result<(), Error> {
        ensure(entries != 0, Error::InvalidArgument)?;
        ensure(entries <= card.limits.cq_depth, Error::TooManyEntries)?;
        let (size, bytes) = (ring_size(entries), Cq::memory(entries));
        caller.allocate(&mut self.memory, Purpose::Completions, bytes, 0)?;
        // SAFETY: the memory was allocated for this ring, and is released only after it.
        self.entries = unsafe { Entries::new(self.memory.shared, size, bus) };
        self.spare = (size - 1 - entries).min(255);
        Ok(())
    }

    /// The private buffer of a verb on the queue `number`, with this as its ring.
    #[inline(never)]
    pub(super) fn request(&self, number: CqNumber) -> CqRequest {
        CqRequest {
            number: number.get(),
            memory: self.memory.key.0,
            log_size: self.entries.size().trailing_zeros(),
            producer: 0,
        }
    }
}

// With the ring first, it and the record have one address.
#[repr(C)]
pub(super) struct CqRecord {
    pub(super) now: Storage,
    stamp: u32,
    pub(super) number: CqNumber,
    /// How many consumed entries the card may not know of: the spare ones, except during a resize.
    pub(super) allowance: u32,
    /// What it will move to during a resize, and otherwise vacant.
    pub(super) next: Storage,
}

impl Record for CqRecord {
    const VACANT: Self = Self {
        now: Storage::VACANT,
        stamp: 0,
        number: CqNumber::new(0),
        allowance: 0,
        next: Storage::VACANT,
    };
    const RESOURCE: Resource = Resource::Cqs;

    #[inline(always)]
    fn stamp(&self) -> u32 {
        self.stamp
    }
}

impl CqRecord {
    fn capacity(&self) -> u32 {
        self.now.entries.size() - 1 - self.now.spare
    }

    #[inline]
    pub(super) fn report_if_due(&mut self, page: &DoorbellPage<impl Mapping>) {
        if self.now.entries.unreported > self.allowance {
            self.advance(page);
        }
    }

    /// Tells the card of everything that has been consumed.
    pub(super) fn report(&mut self, page: &DoorbellPage<impl Mapping>) {
        if self.now.entries.unreported != 0 {
            self.advance(page);
        }
    }

    #[inline]
    fn advance(&mut self, page: &DoorbellPage<impl Mapping>) {
        let command = CqCommand::Advance(core::mem::take(&mut self.now.entries.unreported));
        page.ring(Doorbell::Cq(self.number, command));
    }

    /// The card measures from the consumer index, so that must be right first.
    #[inline]
    fn arm(&mut self, page: &DoorbellPage<impl Mapping>, command: CqCommand) {
        self.report(page);
        page.ring(Doorbell::Cq(self.number, command));
    }

    /// Drops the front entry, which names no request.
    #[cold]
    pub(super) fn discard(&mut self, page: &DoorbellPage<impl Mapping>) -> Error {
        self.now.entries.pop(page.bus());
        self.report(page);
        Error::BadCompletion
    }

    /// Removes the entries of a queue pair that the card has stopped, keeping the others in order.
    /// The requests that they took from its `shared` queue are left there to be drained.
    pub(super) fn purge(&mut self, qpn: Qpn, mut shared: Option<&mut Ring>, bus: &impl Mapping) {
        let (entries, mut dropped) = (&mut self.now.entries, 0);
        // The card may be adding entries, so the survivors slide towards them.
        for ahead in (0..entries.waiting(bus)).rev() {
            let words = entries.at(ahead).words();
            let cqe = Cqe::from_words(words);
            if cqe.qpn == qpn {
                dropped += 1;
                if let Some(ring) = &mut shared
                    && cqe.side == Side::Receive
                {
                    ring.abandon(cqe.wqe, bus);
                }
            } else if dropped != 0 {
                entries.at(ahead + dropped).replace(&words, bus);
            }
        }
        for _ in 0..dropped {
            entries.pop(bus);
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
        let caller = &mut self.caller(privileged);
        let (record, handle, number) = self.cqs.vacancy()?;
        let ring = &mut record.now;
        record.number = CqNumber::new(number);
        ring.allocate(caller, entries, &self.card, self.page.bus())?;
        caller
            .call(Verb::CreateCq, &mut ring.request(record.number))
            // SAFETY: only a vacant record refers to the memory.
            .inspect_err(|_| unsafe { caller.discard(&mut ring.memory) })?;
        (record.stamp, record.allowance) = (handle.stamp.get(), ring.spare);
        Ok(Cq(handle))
    }

    /// Destroys a completion queue that no queue pair uses (`ibv_destroy_cq`).
    pub fn destroy_cq(&mut self, privileged: &mut dyn Privileged, cq: Cq) -> Result<(), Error> {
        let caller = &mut self.caller(privileged);
        let record = self.cqs.get(cq.0)?;
        caller.call(Verb::DestroyCq, &mut record.now.request(record.number))?;
        record.stamp = 0;
        // SAFETY: only a vacant record refers to either.
        unsafe {
            caller.discard(&mut record.next.memory);
            caller.discard(&mut record.now.memory);
        }
        Ok(())
    }

    /// The number by which events name a completion queue.
    pub fn cq_number(&mut self, cq: Cq) -> Result<CqNumber, Error> {
        Ok(self.cqs.get(cq.0)?.number)
    }

    /// What an interrupt handler reports when this queue has been armed and has a completion.
    pub fn wake(&mut self, cq: Cq) -> Result<Wake, Error> {
        let index = self.cq_number(cq)?.get() - self.card_first_cq;
        Ok(Wake(index as u16))
    }

    /// How many completions a queue is sure to hold.
    pub fn capacity(&mut self, cq: Cq) -> Result<u32, Error> {
        Ok(self.cqs.get(cq.0)?.capacity())
    }

    #[inline(always)]
    pub(crate) fn is_empty(&mut self, cq: Cq) -> bool {
        let record = self.cqs.find(cq.0);
        record.is_some_and(|it| it.now.entries.oldest(self.page.bus()).is_none())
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
        let record = self.cqs.get(cq.0)?;
        record.arm(&self.page, command);
        Ok(record.now.entries.oldest(self.page.bus()).is_some())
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
        let record = self.cqs.get(cq.0)?;
        record.arm(&self.page, CqCommand::ArmAfter(wanted));
        Ok(())
    }

    fn check_count(&mut self, cq: Cq, count: u32) -> Result<(), Error> {
        ensure(count <= self.capacity(cq)?, Error::TooManyEntries)?;
        ensure(count != 0, Error::InvalidArgument)
    }

    /// Counts completions until there are `enough`, and the entries that they take.
    fn tally(&mut self, cq: Cq, enough: u32) -> Result<(u32, u32), Error> {
        let entries = &self.cqs.get(cq.0)?.now.entries;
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
