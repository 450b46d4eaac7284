//! The privileged side of queue pairs.

use tavor_ib::{CqNumber, Mtu, Qpn, SrqNumber};
use zerocopy::IntoBytes;

use super::numbers::{Class, Name, Queue};
use super::{Card, Command, MANAGEMENT};
use crate::boundary::{ContextRequest, QpRequest, Verb};
use crate::error::{Error, ensure};
use crate::hw::control::{Opcode, QpSrq, READ_BUFFER_BYTES, ServiceCode, modifier, op};
use crate::platform::Platform;

impl<P: Platform> Card<P> {
    pub(super) fn qp_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut QpRequest,
    ) -> Result<(), Error> {
        let number = request.number;
        let name = &Class::Qp.name(owner, number);
        if verb == Verb::CreateQp {
            return self.create_qp(name, request);
        }
        let queue = *self.live(name)?;
        let held = verb == Verb::DestroyQp && queue.users != 0 && self.firmware.halted.is_none();
        ensure(!held, Error::InUse)?;
        if queue.started {
            // Only the error state makes the card give back what it took from a shared queue.
            if queue.uses[2] != 0 {
                self.firmware
                    .retract(Command::new(Opcode::TO_ERROR, number))?;
            }
            let reset =
                Command::new(Opcode::TO_RESET, number).op(op::FROM_ANY_STATE | op::NO_OUTPUT);
            self.firmware.retract(reset)?;
            self.live(name)?.started = false;
        }
        request.halted = self.firmware.halted.is_some().into();
        if verb == Verb::DestroyQp {
            self.count_uses(owner, &queue.uses, -1)?;
            self.house(name, true, 0)?;
        }
        Ok(())
    }

    fn create_qp(&mut self, name: &Name, request: &QpRequest) -> Result<(), Error> {
        let (owner, service) = (name.owner, ServiceCode(request.service as u8));
        let known = matches!(service, ServiceCode::RC | ServiceCode::UC | ServiceCode::UD);
        ensure(known || owner == MANAGEMENT, Error::InvalidArgument)?;
        self.queue(name, false)?;
        self.check_memory(name, request.memory, 0)?;
        let uses = [request.send_cq, request.receive_cq, request.srq];
        self.count_uses(owner, &uses, 0)?;
        self.count_uses(owner, &uses, 1)?;
        let queue = self.queue(name, false)?;
        (queue.uses, queue.service, queue.users) = (uses, service.0, 0);
        self.house(name, false, request.memory)
    }

    /// Adds `change` to the users of what a queue pair uses. With 0 this only checks them.
    fn count_uses(&mut self, owner: u16, uses: &[u32; 3], change: i32) -> Result<(), Error> {
        for (index, &number) in uses.iter().enumerate() {
            let class = if index < 2 { Class::Cq } else { Class::Srq };
            if class == Class::Cq || number != 0 {
                let users = &mut self.live(&class.name(owner, number))?.users;
                *users = users.wrapping_add_signed(change);
            }
        }
        Ok(())
    }

    pub(super) fn context_verb(
        &mut self,
        owner: u16,
        verb: Verb,
        request: &mut ContextRequest,
    ) -> Result<(), Error> {
        let number = request.number;
        let name = &Class::Qp.name(owner, number);
        let queue = *self.live(name)?;
        if verb == Verb::QueryQp {
            let command = Command::new(Opcode::QUERY_QP, number);
            return self.firmware.ask(command, request.mailbox.as_mut_bytes());
        }
        match Opcode(request.opcode as u16) {
            opcode @ Opcode::TO_ERROR => self.firmware.run(Command::new(opcode, number))?,
            opcode @ Opcode::RTS2SQD => self
                .firmware
                .run(Command::new(opcode, number | modifier::DRAINED_EVENT))?,
            opcode @ (Opcode::RST2INIT
            | Opcode::INIT2INIT
            | Opcode::INIT2RTR
            | Opcode::RTR2RTS
            | Opcode::RTS2RTS
            | Opcode::SQERR2RTS
            | Opcode::SQD2SQD
            | Opcode::SQD2RTS) => {
                self.complete_context(owner, &queue, request)?;
                self.firmware
                    .give(Command::new(opcode, number), request.mailbox.as_bytes())?
            }
            _ => return Err(Error::InvalidArgument),
        };
        self.live(name)?.started = true;
        Ok(())
    }

    /// Fills in what a group may not choose, whatever it wrote there.
    fn complete_context(
        &self,
        owner: u16,
        queue: &Queue,
        request: &mut ContextRequest,
    ) -> Result<(), Error> {
        let context = &mut request.mailbox.context;
        let reads = self.plan.card.limits.responder_resources;
        ensure(1 << context.responder.log_reads() <= reads, Error::TooLarge)?;
        let [send_cq, receive_cq, srq] = queue.uses;
        let place = (queue.number & 0xffff) - self.plan.first[Class::Qp as usize];
        let read_buffers = place * u32::from(reads) * READ_BUFFER_BYTES as u32;
        let service = ServiceCode(queue.service);
        context.flags = context.flags.with_service(service).with_wqe_events(false);
        if matches!(service, ServiceCode::UD | ServiceCode::MLX) {
            context.sizes = context
                .sizes
                .with_mtu(Mtu::Bytes2048.code())
                .with_log_message_bytes(11);
        }
        context.uar = self.page(owner).into();
        context.qpn = Qpn::new(queue.number).into();
        context.pd = self.domain(owner);
        context.wqe_base = 0.into();
        context.wqe_key = queue.memory.into();
        context.send_cq = CqNumber::new(send_cq).into();
        context.receive_cq = CqNumber::new(receive_cq).into();
        context.read_buffers =
            (self.plan.address(self.plan.read_buffers + read_buffers) as u32).into();
        context.responder = context
            .responder
            .with_signal_all(true)
            .with_no_credits(srq != 0);
        context.srq = QpSrq::new()
            .with_enabled(srq != 0)
            .with_number(SrqNumber::new(srq));
        Ok(())
    }
}
