//! The privileged side of completion and shared receive queues.

use tavor_ib::CqNumber;
use zerocopy::IntoBytes;

use super::numbers::{Class, Name};
use super::{Card, Command, MANAGEMENT};
use crate::boundary::{CqRequest, SrqRequest, Verb};
use crate::error::{Error, ensure};
use crate::hw::control::{
    CqContext, CqFlags, EqChoice, Opcode, QueueShape, ResizeCq, SrqContext, Status, op,
};
use crate::hw::queue::Cqe;
use crate::platform::Platform;

impl<P: Platform> Card<P> {
    /// Destroys a completion queue or shared receive queue that nothing uses.
    fn retire(&mut self, name: &Name) -> Result<(), Error> {
        ensure(self.live(name)?.users == 0, Error::InUse)?;
        let opcode = if name.class == Class::Cq {
            Opcode::HW2SW_CQ
        } else {
            Opcode::HW2SW_SRQ
        };
        self.firmware.retract(Command::new(opcode, name.number))?;
        self.house(name, true, 0)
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
        let name = &Class::Cq.name(owner, number);
        if verb == Verb::DestroyCq {
            return self.retire(name);
        }
        let exists = verb == Verb::ResizeCq;
        let queue = self.queue(name, exists)?;
        if exists && queue.memory == memory {
            // A group that does not know whether a resize was made asks again.
            request.producer = queue.producer;
            return Ok(());
        }
        let fits = log_size < 32 && (1 << log_size) - 1 <= self.plan.card.limits.cq_depth;
        ensure(fits, Error::TooManyEntries)?;
        self.check_memory(name, memory, Cqe::SIZE << log_size)?;
        let shape = QueueShape::new().with_log_entries(log_size as u8);
        if exists {
            request.producer = self.resize(number, shape, memory)?;
            self.live(name)?.producer = request.producer;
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
        self.house(name, exists, memory)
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
            Ok(()) if legacy => Ok(self.firmware.result(0) & 0xff_ffff),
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
        let name = &Class::Srq.name(owner, request.number);
        if verb == Verb::DestroySrq {
            return self.retire(name);
        }
        self.queue(name, false)?;
        self.check_memory(name, request.memory, 0)?;
        let mut context = SrqContext::default();
        context.wqes.set_units(request.wqe_units as u8);
        context.owner.set_pd(self.brand(owner).domain());
        context.wqe_key = request.memory.into();
        context.uar = self.page(owner).into();
        let command = Command::new(Opcode::SW2HW_SRQ, name.number);
        self.firmware.give(command, context.as_bytes())?;
        self.house(name, false, request.memory)
    }

    /// Sets or reads the limit of a shared receive queue.
    pub(super) fn limit_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut SrqRequest,
    ) -> Result<(), Error> {
        self.live(&Class::Srq.name(owner, request.number))?;
        if verb == Verb::ArmSrq {
            let command = Command::new(Opcode::ARM_SRQ, request.number);
            return self.firmware.run_with(command, request.limit.into());
        }
        let command = Command::new(Opcode::QUERY_SRQ, request.number);
        let mut context = SrqContext::default();
        self.firmware.ask(command, context.as_mut_bytes())?;
        request.limit = context.limit.get().into();
        Ok(())
    }
}
