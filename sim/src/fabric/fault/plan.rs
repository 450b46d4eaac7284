//! Giving faults and timed actions to a fabric.

use std::fmt;
use std::ops::Range;

use tavor_ib::{Duration, Instant};

use super::{CardFault, Event, Fault, FaultId};
use crate::fabric::{Endpoint, Fabric, FabricError, NodeId};
use crate::manager::Manager;

/// Faults and timed actions to apply together. Times count from [`Fabric::apply`].
///
/// ```
/// use tavor_ib::Duration;
/// use tavor_sim::fabric::{Fabric, Fault, FaultPlan};
///
/// let plan = FaultPlan::new()
///     .with(Fault::drop().rate(0.02))
///     .with(Fault::reorder().rate(0.01))
///     .at(Duration::from_secs(5), Fabric::clear_faults);
/// Fabric::new(7).apply(plan).unwrap();
/// ```
#[derive(Default)]
#[must_use = "a plan does nothing until it is applied"]
pub struct FaultPlan {
    faults: Vec<Fault>,
    outages: Vec<(Endpoint, Range<Duration>)>,
    actions: Vec<(Duration, Event)>,
    /// The nodes that must be cards.
    cards: Vec<NodeId>,
    needs_manager: bool,
}

impl FaultPlan {
    /// A plan in which nothing goes wrong.
    pub fn new() -> Self {
        Self::default()
    }

    /// Harms packets from the start.
    pub fn with(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Cuts the cable at `end` for the span `during`.
    pub fn outage(mut self, end: Endpoint, during: Range<Duration>) -> Self {
        self.outages.push((end, during));
        self
    }

    /// Silences the built-in subnet manager for the span `during`. It comes back knowing nothing
    /// but the LIDs that it gave out.
    pub fn manager_outage(mut self, during: Range<Duration>) -> Self {
        self.needs_manager = true;
        let command = |order: fn(&mut Manager)| {
            move |fabric: &mut Fabric| fabric.manager_mut().into_iter().for_each(order)
        };
        self.at(during.start, command(Manager::stop))
            .at(during.end.max(during.start), command(Manager::start))
    }

    /// Restarts the built-in subnet manager at `time`, which is an outage of no length.
    pub fn restart_manager(self, time: Duration) -> Self {
        self.manager_outage(time..time)
    }

    /// Makes the card `node` misbehave at `time`, as [`Fabric::disturb`] does.
    pub fn card(mut self, time: Duration, node: NodeId, fault: CardFault) -> Self {
        self.cards.push(node);
        // A card that has been detached by then cannot misbehave.
        self.at(time, move |fabric| drop(fabric.disturb(node, fault)))
    }

    /// Restarts the host of the card `node` at `time`, as [`Fabric::restart_host`] does.
    pub fn restart_host(mut self, time: Duration, node: NodeId) -> Self {
        self.cards.push(node);
        self.at(time, move |fabric| drop(fabric.restart_host(node)))
    }

    /// Runs `action` at `time`, for anything else.
    pub fn at(mut self, time: Duration, action: impl FnOnce(&mut Fabric) + Send + 'static) -> Self {
        self.actions.push((time, Event::Action(Box::new(action))));
        self
    }
}

impl fmt::Debug for FaultPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plan = f.debug_struct("FaultPlan");
        plan.field("faults", &self.faults)
            .field("outages", &self.outages)
            .finish_non_exhaustive()
    }
}

impl Fabric {
    /// Sets a plan going, and returns the ids of its faults in order. A plan that names a cable,
    /// card or manager that the fabric lacks is refused whole.
    pub fn apply(&mut self, plan: FaultPlan) -> Result<Vec<FaultId>, FabricError> {
        for (end, _) in &plan.outages {
            self.cabled_peer(*end)?;
        }
        for &node in &plan.cards {
            self.with_card(node, |_| ())?;
        }
        if plan.needs_manager && self.manager().is_none() {
            return Err(FabricError::NoManager);
        }
        let start = self.now();
        for (end, during) in plan
            .outages
            .into_iter()
            .filter(|(_, during)| !during.is_empty())
        {
            // A cable that has been removed by then has nothing to cut or restore.
            self.at(start + during.start, move |fabric| drop(fabric.cut(end)));
            self.at(start + during.end, move |fabric| drop(fabric.restore(end)));
        }
        for (time, action) in plan.actions {
            self.timeline.add(start + time, action);
        }
        Ok(plan
            .faults
            .into_iter()
            .map(|fault| self.inject(fault))
            .collect())
    }

    /// Runs `action` in the first step at or after `time`.
    pub fn at(&mut self, time: Instant, action: impl FnOnce(&mut Self) + Send + 'static) {
        self.timeline.add(time, Event::Action(Box::new(action)));
    }

    /// Begins harming packets.
    pub fn inject(&mut self, fault: Fault) -> FaultId {
        let faults = &mut self.watch().faults;
        faults.push(fault);
        FaultId(faults.len() - 1)
    }

    /// How many packets a fault has hit. A test should check that its fault did.
    pub fn hits(&self, id: FaultId) -> u64 {
        self.watch
            .as_ref()
            .and_then(|watch| watch.faults.get(id.0))
            .map_or(0, |fault| fault.hits)
    }

    /// Ends one fault.
    pub fn withdraw(&mut self, id: FaultId) {
        if let Some(fault) = self.watch().faults.get_mut(id.0) {
            fault.end();
        }
    }

    /// Ends every fault on packets, and the loss. Held packets still arrive, timed actions still
    /// run, cut links stay cut, and cards keep their faults.
    pub fn clear_faults(&mut self) {
        let watch = self.watch();
        watch.loss = 0.0;
        watch.faults.iter_mut().for_each(Fault::end);
    }

    /// Loses this share of all packets, in place of the share set before.
    pub fn set_loss(&mut self, rate: f64) -> Result<(), FabricError> {
        if !(0.0..=1.0).contains(&rate) {
            return Err(FabricError::Loss(rate));
        }
        if rate != self.loss() {
            self.watch().loss = rate;
        }
        Ok(())
    }

    /// The share of packets that [`Fabric::set_loss`] loses.
    pub fn loss(&self) -> f64 {
        self.watch.as_ref().map_or(0.0, |watch| watch.loss)
    }

    /// How many packets it has lost.
    pub fn lost(&self) -> u64 {
        self.watch.as_ref().map_or(0, |watch| watch.lost)
    }
}
