//! Queue pairs: making, resetting and destroying them.

use tavor_ib::verbs::{QpCapacity, QpConfig, QpState, RemoteAccess, Service, Tag};
use tavor_ib::{Gid, QKey, Qpn};

use super::chain::{DATAGRAM, HEADER, REMOTE};
use super::payload::SEGMENT;
use super::ring::{Ring, Shape};
use super::srq::SrqRecord;
use super::table::{Handle, Record, Table};
use super::{Cq, Group, Srq, receive};
use crate::Buffer;
use crate::boundary::{Memory, MulticastRequest, Privileged, Purpose, QpRequest, Verb};
use crate::error::{Error, Resource, ensure};
use crate::hw::control::ServiceCode;
use crate::hw::queue::{AddressVectorEntry, DatagramSegment, InlineHeader, Side};
use crate::platform::{Mapping, whole_pages};
use crate::records::Carver;

/// A queue pair of one [`Group`]. Any other refuses it, as does that one once it is destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Qp(pub(super) Handle);

impl Qp {
    /// The bytes that a queue pair with its own receive queue takes from the platform.
    pub fn memory(service: Service, capacity: &QpCapacity) -> usize {
        let receive = receive_shape(capacity);
        let send = send_shape(service, capacity, &receive);
        let records = receive.record_bytes() + send.record_bytes();
        whole_pages(send.end() as usize) + whole_pages(records)
    }
}

fn receive_shape(capacity: &QpCapacity) -> Shape {
    let scatter = capacity.scatter.max(1);
    let bytes = HEADER + SEGMENT * usize::from(scatter);
    Shape::new(capacity.receives, bytes, scatter, 0)
}

/// The send queue, which lies after the `receive` queue.
fn send_shape(service: Service, capacity: &QpCapacity, receive: &Shape) -> Shape {
    let gather = capacity.gather.max(1);
    let length = capacity.inline;
    let payload = InlineHeader { length }
        .segment_bytes()
        .max(SEGMENT * usize::from(gather));
    // Each datagram's address vector is copied to the end of its WQE's place. So no table of them
    // can fill up, and none can change while a send names it.
    let bytes = match service {
        Service::Rc | Service::Uc => REMOTE + payload,
        Service::Ud => DATAGRAM + payload + size_of::<AddressVectorEntry>(),
    };
    let mut send = Shape::new(capacity.sends, bytes, gather, receive.end());
    send.inline = length;
    send
}

/// What a batch is for. Each has a gate: the record's stamp while that is allowed, or else 0. So
/// one comparison checks the handle, the service and the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Gate {
    Connected,
    Datagram,
    Receive,
}

// Small CPUs reach the first fields with shorter instructions.
#[repr(C)]
pub(super) struct QpRecord {
    gates: [u32; 3],
    stamp: u32,
    /// Where in a datagram's WQE its address vector goes.
    pub(super) vector_offset: u16,
    pub(super) service: Service,
    /// The state last asked for. The card may since have failed it.
    state: QpState,
    /// What the peer may do, and how many reads at once: the card needs to be told both together.
    pub(super) access: RemoteAccess,
    pub(super) responder_resources: u8,
    /// The top of the next number given to this record, so that late packets miss it.
    generation: u8,
    /// Its number; while vacant, something that no completion can hold.
    pub(super) number: u32,
    /// The same, while it is live.
    pub(super) qpn: Qpn,
    srq: Option<Srq>,
    pub(super) send: Ring,
    pub(super) receive: Ring,
    cqs: [Handle; 2],
    memory: Memory,
}

impl Record for QpRecord {
    const VACANT: Self = Self {
        gates: [0; 3],
        number: u32::MAX,
        qpn: Qpn::MULTICAST,
        send: Ring::VACANT,
        receive: Ring::VACANT,
        vector_offset: 0,
        service: Service::Rc,
        state: QpState::Reset,
        access: RemoteAccess::NONE,
        responder_resources: 0,
        generation: 0,
        stamp: 0,
        cqs: [Handle::VACANT; 2],
        srq: None,
        memory: Memory::VACANT,
    };
    const RESOURCE: Resource = Resource::Qps;

    #[inline(always)]
    fn stamp(&self) -> u32 {
        self.stamp
    }
}

impl QpRecord {
    pub(super) fn state(&self) -> QpState {
        self.state
    }

    #[inline(never)]
    pub(super) fn set_state(&mut self, state: QpState) {
        self.state = state;
        let receives = state != QpState::Reset;
        let sends = receives && !matches!(state, QpState::Init | QpState::ReadyToReceive);
        let open = |gate, ready| {
            if ready && self.suits(gate) {
                self.stamp
            } else {
                0
            }
        };
        self.gates = [
            open(Gate::Connected, sends),
            open(Gate::Datagram, sends),
            open(Gate::Receive, receives),
        ];
    }

    #[inline(always)]
    fn suits(&self, gate: Gate) -> bool {
        match gate {
            Gate::Connected => self.service != Service::Ud,
            Gate::Datagram => self.service == Service::Ud,
            Gate::Receive => self.srq.is_none(),
        }
    }

    /// The queue that one side of it takes requests from.
    pub(super) fn ring<'a>(
        &'a mut self,
        side: Side,
        srqs: &'a mut Table<SrqRecord>,
    ) -> Option<&'a mut Ring> {
        match (side, self.srq) {
            (Side::Send, _) => Some(&mut self.send),
            (Side::Receive, None) => Some(&mut self.receive),
            (Side::Receive, Some(srq)) => Some(&mut srqs.find(srq.0)?.ring),
        }
    }
}

impl Table<QpRecord> {
    /// The record of `qp`, if it may take such a batch.
    #[inline]
    pub(super) fn enter(&mut self, qp: Qp, gate: Gate) -> Result<&mut QpRecord, Error> {
        let stamp = qp.0.stamp.get();
        let record = self.records.get_mut(qp.0.index as usize);
        let record = record.ok_or(Error::InvalidHandle)?;
        if record.gates[gate as usize] == stamp {
            return Ok(record);
        }
        ensure(record.stamp == stamp, Error::InvalidHandle)?;
        ensure(record.suits(gate), Error::InvalidArgument)?;
        core::hint::cold_path();
        Err(Error::InvalidState)
    }

    /// The live record that the card calls `number`. Completions tend to come in runs for one
    /// queue pair, so the last answer is kept.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    pub(super) fn numbered(&mut self, number: u32) -> Option<&mut QpRecord> {
        let word = u64::from(number.to_be());
        if self.recent.0 != word {
            // No record's place is all ones, so nothing matches a vacant record's number.
            let index = (number & 0xffff).wrapping_sub(self.first);
            let place = self.records.place(index as usize)?;
            // SAFETY: it is a record of this table, which is borrowed.
            (unsafe { place.as_ref() }.number == number).then_some(())?;
            self.recent = (word, place);
        }
        // SAFETY: the same.
        Some(unsafe { self.recent.1.as_mut() })
    }
}

impl<M: Mapping> Group<M> {
    /// Makes a queue pair in the reset state, and gives its number on the wire (`ibv_create_qp`).
    pub fn create_qp(
        &mut self,
        privileged: &mut dyn Privileged,
        config: &QpConfig<Cq, Srq>,
    ) -> Result<(Qp, Qpn), Error> {
        let code = match config.service {
            Service::Rc => ServiceCode::RC,
            Service::Uc => ServiceCode::UC,
            Service::Ud => ServiceCode::UD,
        };
        self.create_as(privileged, config, code)
    }

    /// Makes QP0 or QP1 of a port, which is the group's record `index`.
    pub(crate) fn create_special_qp(
        &mut self,
        privileged: &mut dyn Privileged,
        index: usize,
        config: &QpConfig<Cq, Srq>,
    ) -> Result<(Qp, Qpn), Error> {
        self.qps.seek(index);
        self.create_as(privileged, config, ServiceCode::MLX)
    }

    fn create_as(
        &mut self,
        privileged: &mut dyn Privileged,
        config: &QpConfig<Cq, Srq>,
        code: ServiceCode,
    ) -> Result<(Qp, Qpn), Error> {
        let caller = &mut self.caller(privileged);
        let (limits, mut capacity) = (&self.card.limits, config.capacity);
        if config.srq.is_some() {
            (capacity.receives, capacity.scatter) = (0, 1);
        }
        let fits = capacity.sends.max(capacity.receives) <= limits.queue_depth
            && capacity.gather.max(capacity.scatter) <= limits.gather
            && capacity.inline <= limits.inline;
        ensure(fits, Error::TooLarge)?;
        let mut request = QpRequest {
            service: code.0.into(),
            send_cq: self.cqs.number(config.send_cq.0)?,
            receive_cq: self.cqs.number(config.receive_cq.0)?,
            srq: config.srq.map_or(Ok(0), |srq| self.srqs.number(srq.0))?,
            ..QpRequest::default()
        };
        let (record, handle, place) = self.qps.vacancy()?;
        (record.service, record.srq) = (config.service, config.srq);
        record.cqs = [config.send_cq.0, config.receive_cq.0];
        let (receive, send, memory) = (&mut record.receive, &mut record.send, &mut record.memory);
        receive.shape = receive_shape(&capacity);
        send.shape = send_shape(config.service, &capacity, &receive.shape);
        let bytes = send.shape.end().max(1) as usize;
        let records = receive.shape.record_bytes() + send.shape.record_bytes();
        caller.allocate(memory, Purpose::Requests, bytes, records)?;
        request.memory = memory.key.0;
        request.number = u32::from(record.generation) << 16 | place;
        caller
            .call(Verb::CreateQp, &mut request)
            // SAFETY: only a vacant record refers to the memory.
            .inspect_err(|_| unsafe { caller.discard(memory) })?;
        // SAFETY: the memory was allocated for these rings, and is released only after them.
        unsafe {
            let mut carver = Carver::new(memory.records);
            receive.furnish(false, memory.shared, &mut carver);
            send.furnish(false, memory.shared, &mut carver);
        }
        (record.number, record.qpn) = (request.number, Qpn::new(request.number));
        record.stamp = handle.stamp.get();
        record.vector_offset = (send.shape.stride() - size_of::<AddressVectorEntry>()) as u16;
        receive::prepare(receive, true, self.page.bus());
        for slot in send.slots().take_while(|_| code == ServiceCode::UD) {
            let vector = slot.address().get() + u32::from(record.vector_offset);
            let segment = DatagramSegment::new(memory.key, vector.into(), Qpn::new(0), QKey(0));
            // SAFETY: a datagram queue pair's WQEs have room for the segment.
            unsafe { slot.wqe.put(HEADER, segment) };
        }
        Ok((Qp(handle), record.qpn))
    }

    /// Returns a queue pair to the reset state. Its unpolled completions vanish, and `reclaim`
    /// gets each buffer that it held or had taken from a shared receive queue.
    pub fn reset_qp(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        mut reclaim: impl FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        self.stop(privileged, Verb::ResetQp, qp, &mut reclaim)
    }

    /// Resets and destroys a queue pair that is in no multicast group (`ibv_destroy_qp`).
    pub fn destroy_qp(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        mut reclaim: impl FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        self.stop(privileged, Verb::DestroyQp, qp, &mut reclaim)
    }

    fn stop(
        &mut self,
        privileged: &mut dyn Privileged,
        verb: Verb,
        qp: Qp,
        reclaim: &mut dyn FnMut(Buffer, Tag),
    ) -> Result<(), Error> {
        let (caller, bus) = (&mut self.caller(privileged), self.page.bus());
        let record = self.qps.get(qp.0)?;
        for &cq in &record.cqs {
            self.cqs.get(cq)?.settle(caller, bus)?;
        }
        let mut request = QpRequest {
            number: record.number,
            ..QpRequest::default()
        };
        caller.call(verb, &mut request)?;
        let srq = record.srq.and_then(|srq| self.srqs.find(srq.0));
        let mut shared = srq.map(|srq| &mut srq.ring);
        let others = shared.as_ref().and_then(|ring| ring.next_to_drain());
        for &cq in &record.cqs {
            let cq = self.cqs.get(cq)?;
            cq.purge(record.qpn, shared.as_deref_mut(), bus);
            if request.halted == 0 {
                cq.report(&self.page);
            }
        }
        record.set_state(QpState::Reset);
        (record.access, record.responder_resources) = (RemoteAccess::NONE, 0);
        // `reclaim` may unwind, so it runs only now that the completion queues are in order.
        while let Some(ring) = &mut shared
            && ring.next_to_drain() != others
        {
            if let Some((buffer, tag)) = ring.drain(bus) {
                reclaim(buffer, tag);
            }
        }
        record.send.clear(bus, reclaim);
        record.receive.clear(bus, reclaim);
        if verb == Verb::DestroyQp {
            (record.stamp, record.number) = (0, QpRecord::VACANT.number);
            record.generation = record.generation.wrapping_add(1);
            // SAFETY: only a vacant record refers to the memory.
            unsafe { caller.discard(&mut record.memory) };
            self.qps.recent.0 = u64::MAX;
        }
        Ok(())
    }

    /// Lets a datagram queue pair receive a multicast group's packets (`ibv_attach_mcast`).
    /// Attaching twice is the same as once.
    pub fn attach_multicast(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        group: Gid,
    ) -> Result<(), Error> {
        self.multicast(privileged, Verb::AttachMulticast, qp, &group)
    }

    /// Undoes [`Group::attach_multicast`] (`ibv_detach_mcast`).
    pub fn detach_multicast(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        group: Gid,
    ) -> Result<(), Error> {
        self.multicast(privileged, Verb::DetachMulticast, qp, &group)
    }

    fn multicast(
        &mut self,
        privileged: &mut dyn Privileged,
        verb: Verb,
        qp: Qp,
        &group: &Gid,
    ) -> Result<(), Error> {
        let number = self.qps.get(qp.0)?.number;
        let mut request = MulticastRequest { number, group };
        self.caller(privileged).call(verb, &mut request)
    }
}
