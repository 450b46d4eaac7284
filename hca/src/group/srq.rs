//! Shared receive queues.

use tavor_ib::SrqNumber;
use tavor_ib::verbs::{SrqConfig, Tag};

use super::chain::HEADER;
use super::payload::SEGMENT;
use super::ring::{Ring, Shape};
use super::table::{Handle, Record};
use super::{Group, receive};
use crate::Buffer;
use crate::boundary::{Memory, Privileged, Purpose, SrqRequest, Verb};
use crate::error::{Error, Resource, ensure};
use crate::hw::queue::WqeSize;
use crate::platform::{Mapping, whole_pages};
use crate::records::Carver;

/// A shared receive queue of one [`Group`]. Any other refuses it, as does that one once it is
/// destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Srq(pub(super) Handle);

impl Srq {
    /// The bytes that such a queue takes from the platform.
    pub fn memory(config: &SrqConfig) -> usize {
        let shape = shape(config);
        whole_pages(shape.end() as usize) + whole_pages(shape.record_bytes())
    }
}

/// It has one WQE more than it holds, to end the free list.
fn shape(config: &SrqConfig) -> Shape {
    let scatter = config.scatter.max(1);
    let bytes = HEADER + SEGMENT * usize::from(scatter);
    Shape::new(config.receives.saturating_add(1), bytes, scatter, 0)
}

pub(super) struct SrqRecord {
    stamp: u32,
    pub(super) ring: Ring,
    memory: Memory,
}

impl Record for SrqRecord {
    const VACANT: Self = Self {
        stamp: 0,
        ring: Ring::VACANT,
        memory: Memory::VACANT,
    };
    const RESOURCE: Resource = Resource::Srqs;

    #[inline(always)]
    fn stamp(&self) -> u32 {
        self.stamp
    }
}

impl<M: Mapping> Group<M> {
    /// Makes a shared receive queue (`ibv_create_srq`). A request has at most 31 buffers.
    pub fn create_srq(
        &mut self,
        privileged: &mut dyn Privileged,
        config: &SrqConfig,
    ) -> Result<Srq, Error> {
        let (caller, card, shape) = (&mut self.caller(privileged), &self.card, shape(config));
        ensure(card.limits.srq_depth != 0, Error::Unsupported)?;
        ensure(config.receives != 0, Error::InvalidArgument)?;
        ensure(config.receives <= card.limits.srq_depth, Error::TooLarge)?;
        ensure(shape.stride() <= card.wqe_bytes.into(), Error::TooLarge)?;
        let (record, handle, number) = self.srqs.vacancy()?;
        let SrqRecord { ring, memory, .. } = record;
        ring.shape = shape;
        let (bytes, records) = (ring.shape.end() as usize, ring.shape.record_bytes());
        caller.allocate(memory, Purpose::Requests, bytes, records)?;
        // SAFETY: the memory was allocated for this ring, and is released only after it.
        unsafe { ring.furnish(true, memory.shared, &mut Carver::new(memory.records)) };
        receive::prepare(ring, false, self.page.bus());
        let mut request = SrqRequest {
            number,
            memory: memory.key.0,
            wqe_units: (shape.stride() / WqeSize::UNIT) as u32,
            limit: 0,
        };
        caller
            .call(Verb::CreateSrq, &mut request)
            // SAFETY: only a vacant record refers to the memory.
            .inspect_err(|_| unsafe { caller.discard(memory) })?;
        record.stamp = handle.stamp.get();
        Ok(Srq(handle))
    }

    /// The number by which events name a shared receive queue.
    pub fn srq_number(&mut self, srq: Srq) -> Result<SrqNumber, Error> {
        self.srqs.number(srq.0).map(SrqNumber::new)
    }

    /// Asks for one event when fewer than `limit` requests remain, or with 0 for none
    /// (`ibv_modify_srq`).
    pub fn arm_srq(
        &mut self,
        privileged: &mut dyn Privileged,
        srq: Srq,
        limit: u32,
    ) -> Result<(), Error> {
        ensure(
            limit < self.srqs.get(srq.0)?.ring.shape.depth,
            Error::TooLarge,
        )?;
        self.call_srq(privileged, Verb::ArmSrq, srq, limit)
            .map(drop)
    }

    /// The limit in force, which is 0 once its event has been raised (`ibv_query_srq`).
    pub fn query_srq(&mut self, privileged: &mut dyn Privileged, srq: Srq) -> Result<u32, Error> {
        self.call_srq(privileged, Verb::QuerySrq, srq, 0)
    }

    /// Destroys a shared receive queue that no queue pair uses, passing `reclaim` its buffers
    /// (`ibv_destroy_srq`).
    pub fn destroy_srq(
        &mut self,
        privileged: &mut dyn Privileged,
        srq: Srq,
        mut reclaim: impl FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        self.end_srq(privileged, srq, &mut reclaim)
    }

    fn end_srq(
        &mut self,
        privileged: &mut dyn Privileged,
        srq: Srq,
        reclaim: &mut dyn FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        let caller = &mut self.caller(privileged);
        let mut request = SrqRequest {
            number: self.srqs.first.wrapping_add(srq.0.index),
            ..SrqRequest::default()
        };
        let record = self.srqs.get(srq.0)?;
        caller.call(Verb::DestroySrq, &mut request)?;
        record.stamp = 0;
        record.ring.clear(self.page.bus(), reclaim);
        // SAFETY: only a vacant record refers to the memory.
        unsafe { caller.discard(&mut record.memory) };
        Ok(())
    }

    fn call_srq(
        &mut self,
        privileged: &mut dyn Privileged,
        verb: Verb,
        srq: Srq,
        limit: u32,
    ) -> Result<u32, Error> {
        let mut request = SrqRequest {
            number: self.srqs.number(srq.0)?,
            limit,
            ..SrqRequest::default()
        };
        self.caller(privileged).call(verb, &mut request)?;
        Ok(request.limit)
    }
}
