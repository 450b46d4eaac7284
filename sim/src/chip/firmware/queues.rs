//! Commands on event, completion and shared receive queues.

use tavor_hca::hw::control::{
    CqContext, EqContext, EqNumber, Opcode, QueueShape, ResizeCq, SrqContext, SrqState, Status,
    modifier, op,
};
use tavor_hca::hw::queue::Cqe;
use tavor_ib::SrqNumber;

use super::{Command, Outcome, Refusal, require};
use crate::chip::Chip;
use crate::chip::queue::{Cq, Eq, Srq};
use crate::chip::table::Table;

const MAX_LOG_EQ_ENTRIES: u8 = 17;

fn require_free<T>(table: &Table<T>, number: u32) -> Result<(), Refusal> {
    require(!table.is_reserved(number), Status::BAD_RESOURCE)?;
    require(!table.is_taken(number), Status::BAD_RESOURCE_STATE)
}

fn require_ring(start: u64, shape: QueueShape, most: u8) -> Result<(), Refusal> {
    require(
        start.is_multiple_of(Cqe::SIZE as u64),
        Status::BAD_PARAMETER,
    )?;
    require(shape.log_entries() <= most, Status::OVER_LIMIT)
}

fn existing<'a, T>(table: &'a mut Table<T>, command: &Command) -> Result<&'a mut T, Status> {
    table
        .in_slot(command.number())
        .ok_or(Status::BAD_RESOURCE_STATE)
}

impl Chip {
    fn eq_number(&self, command: &Command) -> Result<EqNumber, Refusal> {
        let fits = command.number() >> self.engine.layout.eqs.log_entries() == 0;
        require(fits, Status::BAD_INDEX).and(Ok(EqNumber(command.number() as u8)))
    }

    pub(super) fn map_eq(&mut self, command: &Command) -> Outcome {
        let eq = self.eq_number(command)?;
        existing(&mut self.engine.events.queues, command)?;
        let mapping = command.modifier & modifier::UNMAP == 0;
        self.engine.events.map(command.input, mapping.then_some(eq));
        Ok(0)
    }

    pub(super) fn give_eq(&mut self, command: &Command) -> Outcome {
        let number = self.eq_number(command)?.0.into();
        require_free(&self.engine.events.queues, number)?;
        let context: EqContext = self.input(command)?;
        require_ring(context.start.get(), context.shape, MAX_LOG_EQ_ENTRIES)?;
        self.engine.events.queues.insert(number, Eq::new(context));
        Ok(0)
    }

    /// QUERY_EQ and HW2SW_EQ.
    pub(super) fn return_eq(&mut self, command: &Command) -> Outcome {
        let eq = self.eq_number(command)?;
        let mut context = existing(&mut self.engine.events.queues, command)?.context();
        if command.opcode == Opcode::HW2SW_EQ {
            self.engine.events.remove(eq);
            context.flags.set_device_owned(false);
        }
        self.reply(command, &context)
    }

    pub(super) fn give_cq(&mut self, command: &Command) -> Outcome {
        require_free(&self.engine.cqs, command.number())?;
        let context: CqContext = self.input(command)?;
        require_ring(
            context.start.get(),
            context.shape,
            self.config.limits.log_cq_entries,
        )?;
        self.engine.cqs.insert(command.number(), Cq::new(context));
        Ok(0)
    }

    /// QUERY_CQ and HW2SW_CQ.
    pub(super) fn return_cq(&mut self, command: &Command) -> Outcome {
        let context = existing(&mut self.engine.cqs, command)?.context();
        if command.opcode == Opcode::HW2SW_CQ {
            self.engine.cqs.remove(command.number());
        }
        self.reply(command, &context)
    }

    pub(super) fn resize_cq(&mut self, command: &Command) -> Outcome {
        require(command.op <= op::RESIZE_IN_PLACE, Status::BAD_OPCODE)?;
        let to: ResizeCq = self.input(command)?;
        require_ring(to.start.get(), to.shape, self.config.limits.log_cq_entries)?;
        let cq = existing(&mut self.engine.cqs, command)?;
        if cq.has_failed() {
            return Err(Refusal::Fair(Status::BAD_RESOURCE_STATE));
        }
        let in_place = command.op == op::RESIZE_IN_PLACE;
        let producer = cq
            .resize(&to, in_place)
            .ok_or(Refusal::Fair(Status::CQ_TOO_FULL))?;
        Ok(if in_place {
            0
        } else {
            u64::from(producer) << 32
        })
    }

    pub(super) fn give_srq(&mut self, command: &Command) -> Outcome {
        let number = command.number();
        require_free(&self.engine.srqs, number)?;
        let context: SrqContext = self.input(command)?;
        require(context.wqes.units() != 0, Status::BAD_PARAMETER)?;
        self.engine
            .srqs
            .insert(number, Srq::new(SrqNumber::new(number), context));
        Ok(0)
    }

    /// QUERY_SRQ and HW2SW_SRQ.
    pub(super) fn return_srq(&mut self, command: &Command) -> Outcome {
        let srq = existing(&mut self.engine.srqs, command)?;
        let mut context = srq.context();
        if command.opcode == Opcode::HW2SW_SRQ {
            self.engine.allowance.release(&mut srq.receives.posted);
            self.engine.srqs.remove(command.number());
            context.owner.set_state(SrqState::SOFTWARE);
        }
        self.reply(command, &context)
    }

    pub(super) fn arm_srq(&mut self, command: &Command) -> Outcome {
        let limit = command.input.try_into().or(Err(Status::BAD_PARAMETER))?;
        let srq = existing(&mut self.engine.srqs, command)?;
        if srq.has_failed() {
            return Err(Refusal::Fair(Status::BAD_RESOURCE_STATE));
        }
        srq.arm(limit);
        Ok(0)
    }
}
