//! Who owns each queue number, and the privileged side of completion and shared receive queues.

use tavor_ib::CqNumber;
use zerocopy::IntoBytes;

use super::blocks::Kind;
use super::{Card, Command, MANAGEMENT};
use crate::boundary::{CqRequest, Purpose, SrqRequest, Verb};
use crate::error::{Error, Resource, ensure};
use crate::hw::control::{
    CqContext, CqFlags, EqChoice, Opcode, QueueShape, ResizeCq, ServiceCode, SrqContext, Status, op,
};
use crate::hw::queue::Cqe;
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
    fn check_number(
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

    /// Destroys a completion queue or shared receive queue that nothing uses.
    fn retire(&mut self, owner: u16, class: Class, number: u32) -> Result<(), Error> {
        ensure(self.live(owner, class, number)?.users == 0, Error::InUse)?;
        let opcode = if class == Class::Cq {
            Opcode::HW2SW_CQ
        } else {
            Opcode::HW2SW_SRQ
        };
        self.firmware.retract(Command::new(opcode, number))?;
        self.house(owner, class, number, 0)
    }

    pub(super) fn cq_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut CqRequest,
    ) -> Result<(), Error> {
        let CqRequest {
            number,
            memory,
            log_size,
            ..
        } = *request;
        if verb == Verb::DestroyCq {
            return self.retire(owner, Class::Cq, number);
        }
        let exists = verb == Verb::ResizeCq;
        self.check_number(owner, Class::Cq, number, exists)?;
        let fits = log_size < 32 && (1 << log_size) - 1 <= self.plan.card.limits.cq_depth;
        ensure(fits, Error::TooManyEntries)?;
        self.check_memory(owner, memory, Purpose::Completions, Cqe::SIZE << log_size)?;
        let shape = QueueShape::new().with_log_entries(log_size as u8);
        if exists {
            request.producer = self.resize(number, shape, memory)?;
        } else {
            let control = EqChoice::new().with_eq(self.plan.control_eq());
            let completion = EqChoice::new().with_eq(self.plan.completion_eq());
            let mut context = CqContext::default();
            context.flags = CqFlags::new().with_translate(true);
            context.shape = shape.with_uar(self.page(owner));
            context.error_eq = control;
            context.completion_eq = if owner == MANAGEMENT {
                control
            } else {
                completion
            };
            context.pd = self.domain(owner);
            context.key = memory.into();
            context.number = CqNumber::new(number).into();
            self.firmware
                .give(Command::new(Opcode::SW2HW_CQ, number), context.as_bytes())?;
        }
        self.house(owner, Class::Cq, number, memory)
    }

    /// Switches a completion queue to another ring, and says where the card resumes in it.
    fn resize(&mut self, number: u32, shape: QueueShape, memory: u32) -> Result<u32, Error> {
        let legacy = self.plan.info.firmware[0] < 3;
        let form = if legacy {
            op::RESIZE_LEGACY
        } else {
            op::RESIZE_IN_PLACE
        };
        let mut mailbox = ResizeCq::default();
        mailbox.shape = shape;
        mailbox.key = memory.into();
        match self.firmware.give(
            Command::new(Opcode::RESIZE_CQ, number).op(form),
            mailbox.as_bytes(),
        ) {
            Ok(()) if legacy => Ok(self.firmware.result()[0] & 0xff_ffff),
            Ok(()) => Ok(CqRequest::CARRIES_ON),
            Err(Error::Command {
                status: Status::CQ_TOO_FULL,
                ..
            }) => Err(Error::TooManyEntries),
            Err(error) => Err(error),
        }
    }

    pub(super) fn srq_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut SrqRequest,
    ) -> Result<(), Error> {
        let number = request.number;
        self.check_number(owner, Class::Srq, number, verb != Verb::CreateSrq)?;
        match verb {
            Verb::CreateSrq => {
                self.check_memory(owner, request.memory, Purpose::Requests, 0)?;
                let mut context = SrqContext::default();
                context.wqes.set_units(request.wqe_units as u8);
                context.owner.set_pd(self.brand(owner).domain());
                context.wqe_key = request.memory.into();
                context.uar = self.page(owner).into();
                self.firmware
                    .give(Command::new(Opcode::SW2HW_SRQ, number), context.as_bytes())?;
                self.house(owner, Class::Srq, number, request.memory)
            }
            Verb::ArmSrq => self
                .firmware
                .run_with(Command::new(Opcode::ARM_SRQ, number), request.limit.into()),
            Verb::QuerySrq => {
                let mut context = SrqContext::default();
                self.firmware.ask(
                    Command::new(Opcode::QUERY_SRQ, number),
                    context.as_mut_bytes(),
                )?;
                request.limit = context.limit.get().into();
                Ok(())
            }
            _ => self.retire(owner, Class::Srq, number),
        }
    }
}
