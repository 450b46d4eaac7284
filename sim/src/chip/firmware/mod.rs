//! The firmware: the command register, and what each command does.

mod memory;
mod multicast;
mod port;
mod qp;
mod query;
mod queues;
mod system;

use std::collections::VecDeque;
use std::ops::Range;

use tavor_hca::hw::control::{Eqe, EventType, Hcr, Opcode, Status};
use tavor_ib::Instant;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::faults::Effect;
use super::{Chip, Health, Object, Rule};

const LOG_OUTSTANDING: u8 = 6;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Disabled,
    /// After SYS_EN.
    Enabled,
    /// After INIT_HCA.
    Open,
}

#[derive(Default)]
pub(super) struct Firmware {
    pub hcr: Hcr,
    /// Offsets in DDR that the host must leave alone.
    private_ddr: Vec<Range<u64>>,
    /// The numbers of port 1's QP0 and QP1; port 2's follow them.
    pub special: [Option<u32>; 2],
    phase: Phase,
    queue: VecDeque<(Command, Option<Effect>)>,
    /// When the first of `queue` may run.
    due: Option<Instant>,
}

impl Firmware {
    #[inline]
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(super) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether the range of DDR touches what the host must leave alone.
    pub(super) fn is_private(&self, offset: u64, bytes: usize) -> bool {
        let mut areas = self.private_ddr.iter();
        areas.any(|area| area.start < offset + bytes as u64 && offset < area.end)
    }
}

#[derive(Clone, Copy)]
struct Command {
    opcode: Opcode,
    op: u8,
    input: u64,
    modifier: u32,
    output: u64,
    /// Present if it is to be reported by event.
    token: Option<u16>,
}

impl Command {
    fn object(&self) -> Object {
        Object::Command(self.opcode, self.modifier)
    }

    /// The 24-bit number of the object that it acts on.
    fn number(&self) -> u32 {
        self.modifier & 0xff_ffff
    }
}

/// Why a command was not carried out.
enum Refusal {
    /// The driver should have known better.
    Misuse(Status),
    /// A correct driver can meet this, or the violation is already recorded.
    Fair(Status),
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self::Misuse(status)
    }
}

const NO_MAILBOX: Refusal = Refusal::Fair(Status::BAD_PARAMETER);

/// A command's immediate result.
type Outcome = Result<u64, Refusal>;

fn require(condition: bool, otherwise: Status) -> Result<(), Refusal> {
    condition.ok_or(otherwise.into())
}

impl Chip {
    pub(super) fn write_hcr(&mut self, offset: usize, word: [u8; 4]) {
        let hcr = &mut self.firmware.hcr;
        if hcr.command.go() {
            // A card that has failed never clears the bit, and the driver may not know yet.
            if self.health == Health::Working {
                let running = Object::Command(hcr.command.opcode(), hcr.modifier.get());
                self.engine.log.violate(running, Rule::CommandBusy);
            }
            return;
        }
        hcr.as_mut_bytes()[offset..][..4].copy_from_slice(&word);
        if !hcr.command.go() {
            return;
        }
        let command = Command {
            opcode: hcr.command.opcode(),
            op: hcr.command.op(),
            input: hcr.input.get(),
            modifier: hcr.modifier.get(),
            output: hcr.output.get(),
            token: hcr.command.by_event().then_some(hcr.token.get()),
        };
        self.counts.commands += 1;
        let fault = self.fault_for(command.opcode);
        let firmware = &mut self.firmware;
        if firmware.queue.is_empty() {
            firmware.due = Some(Instant::ZERO);
        }
        firmware.queue.push_back((command, fault));
        if command.token.is_some() && firmware.queue.len() < 1 << LOG_OUTSTANDING {
            firmware.hcr.command.set_go(false);
        }
    }

    /// Runs the commands that are due, in order.
    pub(super) fn run_commands(&mut self, now: Instant) {
        while let Some(&(command, fault)) = self.firmware.queue.front() {
            let outcome = match fault {
                Some(Effect::Stall) => break,
                Some(Effect::Slow(delay)) => {
                    self.firmware.queue[0].1 = None;
                    self.firmware.due = Some(now + delay);
                    return;
                }
                Some(Effect::Fail(status)) => Err(Refusal::Fair(status)),
                None => self.execute(&command, now),
            };
            self.firmware.queue.pop_front();
            self.report(&command, outcome);
        }
        self.firmware.due = None;
    }

    fn report(&mut self, command: &Command, outcome: Outcome) {
        let (object, engine) = (command.object(), &mut self.engine);
        let (status, result) = match outcome {
            Ok(result) => (Status::OK, result),
            Err(Refusal::Fair(status)) => (status, 0),
            Err(Refusal::Misuse(status)) => {
                engine.log.violate(object, Rule::Refused(status));
                (status, 0)
            }
        };
        engine
            .log
            .trace(|| format!("{object}, op {}: {status}", command.op));

        let hcr = &mut self.firmware.hcr;
        let Some(token) = command.token else {
            hcr.output.set(result);
            hcr.command = hcr.command.with_status(status).with_go(false);
            return;
        };
        if hcr.command.by_event() {
            hcr.command.set_go(false);
        }
        if engine.events.route(EventType::COMMAND).is_none() {
            engine.log.violate(object, Rule::NoCommandQueue);
        }
        engine.raise(Eqe::Command {
            token,
            status,
            result,
        });
    }

    fn execute(&mut self, command: &Command, now: Instant) -> Outcome {
        use Phase::{Disabled, Enabled, Open};
        let opcode = command.opcode;
        require(opcode.name().is_some(), Status::BAD_OPCODE)?;
        let phases = match opcode {
            Opcode::NOP | Opcode::QUERY_FW | Opcode::SYS_DIS => Disabled..=Open,
            Opcode::SYS_EN => Disabled..=Disabled,
            Opcode::QUERY_DEV_LIM | Opcode::QUERY_DDR | Opcode::QUERY_ADAPTER => Enabled..=Open,
            Opcode::INIT_HCA | Opcode::MOD_STAT_CFG => Enabled..=Enabled,
            _ => Open..=Open,
        };
        require(
            phases.contains(&self.firmware.phase),
            Status::BAD_SYSTEM_STATE,
        )?;

        match opcode {
            Opcode::NOP | Opcode::SYNC_TPT => Ok(0),
            Opcode::SYS_EN => self.enable(command),
            Opcode::SYS_DIS => self.fall_back_to(Disabled),
            Opcode::MOD_STAT_CFG => self.configure(command),
            Opcode::INIT_HCA => self.open(command),
            Opcode::CLOSE_HCA => self.fall_back_to(Enabled),
            Opcode::QUERY_HCA => self.reply(command, &self.engine.layout.clone()),
            Opcode::QUERY_FW => self.reply(command, &self.firmware_info()),
            Opcode::QUERY_DDR => self.reply(command, &self.ddr_info()),
            Opcode::QUERY_ADAPTER => self.reply(command, &self.adapter_info()),
            Opcode::QUERY_DEV_LIM => self.reply(command, &self.device_limits()),
            Opcode::INIT_IB => self.open_port(command),
            Opcode::CLOSE_IB => self.close_port(command),
            Opcode::SET_IB => self.set_port(command),
            Opcode::MAD_IFC => self.process_mad(command, now),
            Opcode::SW2HW_MPT => self.give_mpt(command),
            Opcode::QUERY_MPT | Opcode::HW2SW_MPT => self.return_mpt(command),
            Opcode::READ_MTT => self.read_mtt(command),
            Opcode::WRITE_MTT => self.write_mtt(command),
            Opcode::MAP_EQ => self.map_eq(command),
            Opcode::SW2HW_EQ => self.give_eq(command),
            Opcode::QUERY_EQ | Opcode::HW2SW_EQ => self.return_eq(command),
            Opcode::SW2HW_CQ => self.give_cq(command),
            Opcode::QUERY_CQ | Opcode::HW2SW_CQ => self.return_cq(command),
            Opcode::RESIZE_CQ => self.resize_cq(command),
            Opcode::SW2HW_SRQ => self.give_srq(command),
            Opcode::QUERY_SRQ | Opcode::HW2SW_SRQ => self.return_srq(command),
            Opcode::ARM_SRQ => self.arm_srq(command),
            Opcode::MGID_HASH => self.hash_group(command),
            Opcode::READ_MGM => self.read_group(command),
            Opcode::WRITE_MGM => self.write_group(command),
            Opcode::CONF_SPECIAL_QP => self.name_special_qps(command),
            _ => self.qp_command(command),
        }
    }

    fn read_mailbox(&mut self, command: &Command, into: &mut [u8]) -> Result<(), Refusal> {
        let result = self.engine.memory.read_bus(command.input, into);
        self.engine
            .log
            .transfer(command.object(), result)
            .ok_or(NO_MAILBOX)
    }

    /// Reads the input mailbox.
    fn input<T: FromBytes + IntoBytes>(&mut self, command: &Command) -> Result<T, Refusal> {
        let mut value = T::new_zeroed();
        self.read_mailbox(command, value.as_mut_bytes())?;
        Ok(value)
    }

    /// Writes the output mailbox.
    fn reply<T: IntoBytes + Immutable + ?Sized>(
        &mut self,
        command: &Command,
        value: &T,
    ) -> Outcome {
        let result = self
            .engine
            .memory
            .write_bus(command.output, value.as_bytes());
        self.engine
            .log
            .transfer(command.object(), result)
            .ok_or(NO_MAILBOX)?;
        Ok(0)
    }
}
