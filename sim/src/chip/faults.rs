//! Ways to make the card misbehave.

use tavor_hca::hw::control::{Catastrophe, EqNumber, Eqe, EventType, Opcode, QueueStatus, Status};
use tavor_ib::{CqNumber, Duration};

use super::{Chip, Health};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Fail(Status),
    Slow(Duration),
    Stall,
}

/// Something that is to go wrong with a command: the next one, unless it is narrowed.
///
/// ```
/// use tavor_hca::hw::control::{Opcode, Status};
/// use tavor_sim::chip::CommandFault;
///
/// let third_region = CommandFault::fail(Status::INTERNAL_ERROR).on(Opcode::SW2HW_MPT).after(2);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a fault does nothing until it is given to `Chip::inject`"]
pub struct CommandFault {
    effect: Effect,
    opcode: Option<Opcode>,
    spared: u64,
    repeats: bool,
}

impl CommandFault {
    const fn new(effect: Effect) -> Self {
        Self {
            effect,
            opcode: None,
            spared: 0,
            repeats: false,
        }
    }

    /// The command does nothing, and ends with `status`.
    pub const fn fail(status: Status) -> Self {
        Self::new(Effect::Fail(status))
    }

    /// The command runs only after `delay`.
    pub const fn slow(delay: Duration) -> Self {
        Self::new(Effect::Slow(delay))
    }

    /// The command never runs, nor does any after it, until the card is reset.
    pub const fn stall() -> Self {
        Self::new(Effect::Stall)
    }

    /// Counts and strikes only commands with `opcode`.
    pub const fn on(mut self, opcode: Opcode) -> Self {
        self.opcode = Some(opcode);
        self
    }

    /// Spares that many commands first.
    pub const fn after(mut self, commands: u64) -> Self {
        self.spared = commands;
        self
    }

    /// Strikes every later command too.
    pub const fn always(mut self) -> Self {
        self.repeats = true;
        self
    }

    /// Counts a command, and says whether it is struck.
    fn strikes(&mut self, opcode: Opcode) -> bool {
        if self.opcode.is_some_and(|only| only != opcode) {
            return false;
        }
        let due = self.spared == 0;
        self.spared = self.spared.saturating_sub(1);
        due
    }
}

impl Chip {
    /// Plans a fault, which outlasts resets.
    pub fn inject(&mut self, fault: CommandFault) {
        self.command_faults.push(fault);
    }

    /// Cancels the command faults that are still planned, and returns how many there were.
    pub fn clear_faults(&mut self) -> usize {
        self.command_faults.drain(..).count()
    }

    /// Loses the next `count` interrupts; their events are still written. 0 cancels this.
    pub fn lose_interrupts(&mut self, count: u64) {
        self.engine.interrupts.to_lose = count;
    }

    /// A catastrophic error: the card reports it, and does nothing more until it is reset.
    pub fn fail(&mut self, cause: Catastrophe) {
        if self.health == Health::Working {
            self.engine.raise(Eqe::Other(EventType::DEVICE_FATAL));
            self.health = Health::Failed(u32::from(cause.0) << 24 | 1);
            self.close_links();
        }
    }

    /// Pulls the card out: reads give all ones, writes are lost, and the links go down.
    pub fn remove(&mut self) {
        self.health = Health::Removed;
        self.restart();
    }

    /// Makes a completion queue overrun now. Returns whether there is such a queue.
    pub fn overrun_cq(&mut self, cq: CqNumber) -> bool {
        self.engine.fail_cq(cq, QueueStatus::OVERRUN)
    }

    /// Makes an event queue report that it overflowed, if there is one of that number.
    pub fn overflow_eq(&mut self, eq: EqNumber) {
        if self.engine.events.queues.get(eq.0.into()).is_some() {
            self.engine
                .post_event(eq, Eqe::Other(EventType::EQ_OVERFLOW));
        }
    }

    /// What is planned for the command being issued.
    pub(super) fn fault_for(&mut self, opcode: Opcode) -> Option<Effect> {
        let mut effect = None;
        self.command_faults.retain_mut(|fault| {
            let struck = fault.strikes(opcode) && effect.is_none();
            if struck {
                effect = Some(fault.effect);
            }
            !struck || fault.repeats
        });
        effect
    }
}
