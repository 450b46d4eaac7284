//! Commands on queue pairs: which transitions exist, and which fields each takes.

use tavor_hca::hw::control::{
    Opcode, QpContext, QpMailbox, QpOptions, QpPath, QpStateCode as State, ServiceCode, Status,
    modifier, op,
};
use tavor_ib::{Mtu, PortNumber, Qpn};

use super::port::require_port;
use super::query::MAX_MTU;
use super::{Command, Outcome, Refusal, require};
use crate::chip::Chip;
use crate::chip::transport::{Kind, Qp};

impl Chip {
    pub(super) fn name_special_qps(&mut self, command: &Command) -> Outcome {
        let base = command.number();
        require(base.is_multiple_of(2), Status::BAD_PARAMETER)?;
        require(
            base == 0 || !self.qps.is_reserved(base),
            Status::BAD_RESOURCE,
        )?;
        let special = self.firmware.special.get_mut(usize::from(command.op));
        *special.ok_or(Status::BAD_OPCODE)? = (base != 0).then_some(base);
        Ok(0)
    }

    /// The transitions and QUERY_QP. A queue pair in Reset is simply absent.
    pub(super) fn qp_command(&mut self, command: &Command) -> Outcome {
        let number = command.number();
        require(
            command.modifier & modifier::END_TO_END == 0,
            Status::BAD_PARAMETER,
        )?;
        require(!self.qps.is_reserved(number), Status::BAD_RESOURCE)?;
        let mut current = QpMailbox::default();
        if let Some(qp) = self.qps.in_slot(number) {
            current.context = qp.query();
        }
        let state = current.context.flags.state();

        let (from, to): (&[State], _) = match command.opcode {
            Opcode::QUERY_QP => return self.reply(command, &current),
            Opcode::TO_RESET => return self.reset_qp(command, &current),
            Opcode::TO_ERROR if state != State::RESET => (&[state], State::ERROR),
            Opcode::RST2INIT => (&[State::RESET], State::INIT),
            Opcode::INIT2INIT => (&[State::INIT], State::INIT),
            Opcode::INIT2RTR => (&[State::INIT], State::RTR),
            Opcode::RTR2RTS => (&[State::RTR], State::RTS),
            Opcode::RTS2RTS => (&[State::RTS], State::RTS),
            Opcode::SQERR2RTS => (&[State::SQE], State::RTS),
            Opcode::RTS2SQD => (&[State::RTS], State::DRAINING),
            Opcode::SQD2SQD => (&[State::SQD], State::SQD),
            Opcode::SQD2RTS => (&[State::SQD], State::RTS),
            _ => (&[], State::ERROR),
        };
        if !from.contains(&state) {
            // The chip enters these by itself, so software may not know.
            return Err(match state {
                State::ERROR | State::SQE | State::DRAINING => Refusal::Fair(Status::BAD_QP_STATE),
                _ => Status::BAD_QP_STATE.into(),
            });
        }

        let mut context = current.context;
        if !matches!(to, State::ERROR | State::DRAINING) {
            let given: QpMailbox = self.input(command)?;
            let options = take_mandatory(command.opcode, &mut context, &given)?;
            take_options(&mut context, &given.context, options)?;
        }
        if state == State::RESET {
            let kind = self.kind_of(number, &mut context)?;
            self.qps
                .insert(number, Qp::new(Qpn::new(number), kind, context));
        }
        let qp = self.qps.in_slot(number).ok_or(Status::INTERNAL_ERROR)?;
        let announce = command.modifier & modifier::DRAINED_EVENT != 0;
        qp.modify(&mut self.engine, context, to, announce);
        Ok(0)
    }

    fn reset_qp(&mut self, command: &Command, last: &QpMailbox) -> Outcome {
        let stopped = matches!(last.context.flags.state(), State::ERROR | State::RESET);
        require(
            stopped || command.op & op::FROM_ANY_STATE != 0,
            Status::BAD_QP_STATE,
        )?;
        if let Some(qp) = self.qps.remove(command.number()) {
            qp.destroy(&mut self.engine);
        }
        match command.op & op::NO_OUTPUT {
            0 => self.reply(command, last),
            _ => Ok(0),
        }
    }

    /// Checks what a new queue pair refers to. A special one's port follows from its number.
    fn kind_of(&mut self, number: u32, context: &mut QpContext) -> Result<Kind, Refusal> {
        let engine = &mut self.engine;
        let mut cqs = [context.send_cq, context.receive_cq].into_iter();
        let has_cqs = cqs.all(|cq| engine.cqs.get(cq.get().get()).is_some());
        let lacks_srq =
            context.srq.enabled() && engine.srqs.get(context.srq.number().get()).is_none();
        require(has_cqs && !lacks_srq, Status::BAD_RESOURCE)?;

        let special = self
            .firmware
            .special
            .iter()
            .position(|&base| base == Some(number & !1));
        if special.is_some() {
            context
                .primary
                .local
                .set_port(PortNumber(1 + number as u8 % 2));
        }
        require_port(context.primary.local.port())?;
        Ok(match (context.flags.service(), special) {
            (ServiceCode::RC, None) => Kind::Rc,
            (ServiceCode::UC, None) => Kind::Uc,
            (ServiceCode::UD, None) => Kind::Ud,
            (ServiceCode::MLX, Some(0)) => Kind::Subnet,
            (ServiceCode::MLX, Some(_)) => Kind::General,
            _ => return Err(Status::BAD_PARAMETER.into()),
        })
    }
}

/// Copies the fields that only this transition sets, and returns the options in force for it:
/// those given, and those that it always implies.
fn take_mandatory(
    opcode: Opcode,
    context: &mut QpContext,
    mailbox: &QpMailbox,
) -> Result<QpOptions, Refusal> {
    let (given, options) = (&mailbox.context, mailbox.options);
    Ok(match opcode {
        Opcode::RST2INIT => {
            (context.flags, context.uar, context.pd) = (given.flags, given.uar, given.pd);
            (context.wqe_base, context.wqe_key) = (given.wqe_base, given.wqe_key);
            (context.send_cq, context.receive_cq) = (given.send_cq, given.receive_cq);
            (context.requester, context.responder) = (given.requester, given.responder);
            (context.srq, context.qkey) = (given.srq, given.qkey);
            context.primary.local = given.primary.local;
            options
        }
        Opcode::INIT2RTR => {
            let mtu = Mtu::from_code(given.sizes.mtu());
            require(mtu.is_some_and(|mtu| mtu <= MAX_MTU), Status::BAD_PARAMETER)?;
            (context.sizes, context.remote_qpn) = (given.sizes, given.remote_qpn);
            (context.expected, context.read_buffers) = (given.expected, given.read_buffers);
            options.with_primary(true).with_responder_reads(true)
        }
        Opcode::RTR2RTS => {
            context.send_psn = given.send_psn;
            context.requester.set_write(given.requester.write());
            let options = options.with_ack_timeout(true).with_requester_reads(true);
            options.with_retries(true).with_rnr_retries(true)
        }
        _ => options,
    })
}

/// Copies a path's route, and leaves its port, partition, timeout and retries.
fn take_route(path: &mut QpPath, given: &QpPath) {
    path.link = given.link.with_rnr_retries(path.link.rnr_retries());
    path.limits = given.limits.with_ack_timeout(path.limits.ack_timeout());
    (path.class, path.gid) = (given.class, given.gid);
}

fn take_options(to: &mut QpContext, from: &QpContext, options: QpOptions) -> Result<(), Refusal> {
    if options.alternate() {
        require_port(from.alternate.local.port())?;
        take_route(&mut to.alternate, &from.alternate);
        (to.alternate.local, to.alternate.limits) = (from.alternate.local, from.alternate.limits);
    }
    if options.alternate_rnr_retries() {
        to.alternate
            .link
            .set_rnr_retries(from.alternate.link.rnr_retries());
    }
    if options.primary() {
        take_route(&mut to.primary, &from.primary);
    }
    if options.port() {
        to.primary
            .local
            .set_port(require_port(from.primary.local.port())?);
    }
    if options.pkey_index() {
        to.primary
            .local
            .set_pkey_index(from.primary.local.pkey_index());
    }
    if options.ack_timeout() {
        to.primary
            .limits
            .set_ack_timeout(from.primary.limits.ack_timeout());
    }
    if options.rnr_retries() {
        to.primary
            .link
            .set_rnr_retries(from.primary.link.rnr_retries());
    }
    if options.retries() {
        to.requester.set_retries(from.requester.retries());
    }
    if options.requester_reads() {
        to.requester.set_log_reads(from.requester.log_reads());
        to.requester.set_read(from.requester.read());
        to.requester.set_atomic(from.requester.atomic());
    }
    if options.responder_reads() {
        to.responder.set_log_reads(from.responder.log_reads());
    }
    if options.remote_read() {
        to.responder.set_read(from.responder.read());
    }
    if options.remote_write() {
        to.responder.set_write(from.responder.write());
    }
    if options.remote_atomic() {
        to.responder.set_atomic(from.responder.atomic());
    }
    if options.rnr_timer() {
        to.expected.set_rnr_timer(from.expected.rnr_timer());
    }
    if options.qkey() {
        to.qkey = from.qkey;
    }
    if options.migration() {
        to.flags.set_migration(from.flags.migration());
    }
    if options.schedule() {
        to.schedule = from.schedule;
    }
    Ok(())
}
