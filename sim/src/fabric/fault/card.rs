//! Faults of cards and of their hosts.

use tavor_hca::hw::control::{Catastrophe, EqNumber};
use tavor_ib::CqNumber;

use crate::chip::{Chip, CommandFault};
use crate::fabric::{Fabric, FabricError, NodeId};

/// A way for a card to misbehave.
///
/// ```
/// use tavor_hca::hw::control::{Opcode, Status};
/// use tavor_ib::Duration;
/// use tavor_sim::chip::CommandFault;
/// use tavor_sim::fabric::{CardFault, FaultPlan, NodeId};
///
/// fn bad_day(card: NodeId) -> FaultPlan {
///     let refusal = CommandFault::fail(Status::INTERNAL_ERROR).on(Opcode::INIT2RTR);
///     FaultPlan::new()
///         .card(Duration::ZERO, card, CardFault::Command(refusal))
///         .card(Duration::from_secs(2), card, CardFault::Removal)
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CardFault {
    /// Commands fail, are slow, or stall.
    Command(CommandFault),
    /// Command faults that have yet to strike are cancelled.
    CommandsRecover,
    /// The completion queue of this number overruns, if there is one.
    CqOverrun(CqNumber),
    /// The event queue of this number reports that it overflowed.
    EqOverflow(EqNumber),
    /// This many interrupts are lost. Their events are still written.
    LostInterrupts(u64),
    /// The card reports a catastrophic error, and does nothing more until it is reset.
    Catastrophe(Catastrophe),
    /// The card is pulled out, for good: reads give all ones, and its links go down.
    Removal,
}

impl Fabric {
    /// Makes the card `node` misbehave now.
    pub fn disturb(&mut self, node: NodeId, fault: CardFault) -> Result<(), FabricError> {
        self.with_card(node, |chip| match fault {
            CardFault::Command(fault) => chip.inject(fault),
            CardFault::CommandsRecover => _ = chip.clear_faults(),
            CardFault::CqOverrun(cq) => _ = chip.overrun_cq(cq),
            CardFault::EqOverflow(eq) => chip.overflow_eq(eq),
            CardFault::LostInterrupts(count) => chip.lose_interrupts(count),
            CardFault::Catastrophe(cause) => chip.fail(cause),
            CardFault::Removal => chip.remove(),
        })
    }

    /// Cuts the power to the host of the card `node`, and restores it. Peers see nothing but links
    /// going down. A [`Restartable`](crate::host::Restartable) host then boots again; any other
    /// finds its card gone.
    pub fn restart_host(&mut self, node: NodeId) -> Result<(), FabricError> {
        self.with_card(node, |chip| {
            chip.reset();
            // The line dropping is what wakes a host that sleeps.
            if let Some(mut bus) = chip.detach() {
                bus.set_line(false);
                chip.attach(bus);
            }
        })?;
        self.timeline.restarted.insert(node);
        Ok(())
    }

    /// Whether the host of `node` has been restarted since the last call.
    pub(crate) fn take_restart(&mut self, node: NodeId) -> bool {
        self.timeline.restarted.remove(&node)
    }

    pub(super) fn with_card(
        &mut self,
        node: NodeId,
        action: impl FnOnce(&mut Chip),
    ) -> Result<(), FabricError> {
        let done = self.with_node(node, |chip, _| action(chip));
        done.ok_or_else(|| match self.name(node) {
            Some(name) => FabricError::NoCard(name.into()),
            None => FabricError::NoNode(node),
        })
    }
}
