//! Giving faults and timed actions to a fabric.

use std::fmt;
use std::ops::Range;

use tavor_ib::{Duration, Instant};

use super::{Event, Fault, FaultId};
use crate::fabric::{Endpoint, Fabric, FabricError};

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

    /// Runs `action` at `time`. It can inject a fault, restart the subnet manager, or reach a chip's
    /// own faults through [`Fabric::node_mut`].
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
    /// Sets a plan going, and returns the ids of its faults in order.
    pub fn apply(&mut self, plan: FaultPlan) -> Result<Vec<FaultId>, FabricError> {
        for (end, _) in &plan.outages {
            self.cabled_peer(*end)?;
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

    /// Ends every fault, and the loss. Held packets still arrive, timed actions still run, and cut
    /// links stay cut.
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
