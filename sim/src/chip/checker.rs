//! The chip's contract with its driver, and the record of what broke it.

use tavor_hca::hw::control::pci::Bar;
use tavor_hca::hw::control::{EqNumber, Opcode, Status, UarPage};
use tavor_ib::{CqNumber, Qpn, SrqNumber};

const KEPT: usize = 1000;

/// A broken rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{object}: {rule}")]
pub struct Violation {
    /// What it was broken on.
    pub object: Object,
    /// The rule.
    pub rule: Rule,
}

/// A part of the chip that a driver can misuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Object {
    /// An offset in a BAR.
    #[error("offset {1:#x} of the {0:?} BAR")]
    Register(Bar, u64),
    /// A command, with its modifier.
    #[error("command {0} on {1:#x}")]
    Command(Opcode, u32),
    /// A queue pair.
    #[error("QP {0}")]
    Qp(Qpn),
    /// A shared receive queue.
    #[error("SRQ {0}")]
    Srq(SrqNumber),
    /// A completion queue.
    #[error("CQ {0}")]
    Cq(CqNumber),
    /// An event queue.
    #[error("EQ {}", .0.0)]
    Eq(EqNumber),
    /// An entry of the multicast table.
    #[error("multicast entry {0}")]
    Multicast(u32),
}

/// What a driver did that it must not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rule {
    /// An access that no register takes.
    #[error("no register takes an access of this size there")]
    NoSuchRegister,
    /// A BAR was accessed with memory decoding off.
    #[error("accessed while memory decoding is off in the PCI command register")]
    DecodingOff,
    /// A direct write to DDR hit what only commands may change.
    #[error("a direct write hit a context table or the firmware's own area")]
    PrivateDdr,
    /// The command register was written while it was busy.
    #[error("the command register was written while its go bit was set")]
    CommandBusy,
    /// The firmware refused a command that no correct driver issues.
    #[error("refused with {0}")]
    Refused(Status),
    /// A command asked for an event that nothing would deliver.
    #[error("it is to be reported by event, but no EQ takes command events")]
    NoCommandQueue,
    /// DMA was needed with bus mastering off.
    #[error("DMA is needed while bus mastering is off in the PCI command register")]
    MasteringOff,
    /// DMA went to this bus address, where the host has no memory for the card.
    #[error("DMA at {0:#x}, where the host has no memory for the card")]
    StrayDma(u64),
    /// The key of a queue's own memory does not cover it.
    #[error("its key does not cover its entry at {0:#x}")]
    QueueUnreachable(u64),
    /// Something used an object that is not the card's.
    #[error("it is used, but does not exist")]
    NoSuchObject,
    /// A doorbell was rung on a page that the context does not name.
    #[error("rung on page {}, but it belongs to page {}", rung.0, owner.0)]
    WrongPage {
        /// The page that was written.
        rung: UarPage,
        /// The page in the context.
        owner: UarPage,
    },
    /// A send was posted before the queue pair was ready to send.
    #[error("a send was posted before it was ready to send")]
    SendTooEarly,
    /// A receive was posted to a queue pair that has a shared receive queue.
    #[error("a receive was posted to it, but it has a shared receive queue")]
    ReceiveBesideSrq,
    /// A queue was given more WQEs than it can hold, or a chain has no end.
    #[error("more WQEs were posted than the chip can hold, or a chain has no end")]
    TooManyWqes,
    /// A link or doorbell gave no size for the WQE at this address.
    #[error("the link to the WQE at {0:#x} has no size")]
    BrokenChain(u32),
    /// The send WQE at this address was rung without being linked from the one before.
    #[error("the WQE at {0:#x} was rung, but the link before it does not repeat the doorbell")]
    Unlinked(u32),
    /// The receive WQE at this address has no usable link.
    #[error("the receive WQE at {0:#x} does not link to a place in its queue")]
    BadReceiveLink(u32),
    /// The WQE at this address changed while the card owned it.
    #[error("the WQE at {0:#x} changed while the card owned it")]
    WqeChanged(u32),
    /// The WQE at this address was posted while the card still owned it.
    #[error("the WQE at {0:#x} was posted again before it completed")]
    WqeReposted(u32),
    /// The consumer index was moved past the producer index.
    #[error("the consumer index was moved past the producer index")]
    ConsumerAhead,
    /// This entry was released, or the queue made, without its owner byte being given to the card.
    #[error("entry {0} is free, but its owner byte was not given to the card")]
    EntryNotReturned(u32),
    /// An event queue filled up.
    #[error("it is full, so events are lost")]
    EventsLost,
    /// A multicast chain loops or leaves the table.
    #[error("its chain loops or leaves the table")]
    BrokenGroupChain,
}

/// Takes the lines of a trace.
pub type Tracer = Box<dyn FnMut(&str) + Send>;

/// Violations and the trace.
#[derive(Default)]
pub(super) struct Log {
    pub violations: Vec<Violation>,
    pub tracer: Option<Tracer>,
}

impl Log {
    #[cold]
    pub(super) fn violate(&mut self, object: Object, rule: Rule) {
        let violation = Violation { object, rule };
        self.trace(|| format!("violation: {violation}"));
        if self.violations.len() < KEPT && self.violations.last() != Some(&violation) {
            self.violations.push(violation);
        }
    }

    #[inline(always)]
    pub(super) fn trace(&mut self, line: impl FnOnce() -> String) {
        if let Some(tracer) = &mut self.tracer {
            tracer(&line());
        }
    }
}
