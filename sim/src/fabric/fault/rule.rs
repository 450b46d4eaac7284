//! What to do to which packets.

use std::fmt;

use tavor_ib::Duration;

use crate::fabric::{Endpoint, NodeId, Packet, Sighting};

type Predicate = Box<dyn FnMut(&Sighting<'_>) -> bool + Send>;

pub(in crate::fabric) enum Effect {
    Drop,
    Duplicate,
    Reorder,
    Delay(Duration),
    Corrupt,
    Rewrite(Box<dyn FnMut(&mut Packet) + Send>),
}

/// Names a fault that was given to [`Fabric::inject`](crate::fabric::Fabric::inject).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FaultId(pub(super) usize);

/// A rule that harms packets. It hits every packet, management ones too, unless it is narrowed.
///
/// It meets each packet once, as the packet leaves its sender, so a rate is end to end however long
/// the route is. A packet suffers only the first fault that hits it.
///
/// ```
/// use tavor_ib::Duration;
/// use tavor_ib::packet::Operation;
/// use tavor_sim::fabric::Fault;
///
/// let second_ack = Fault::drop().when(|p| p.operation() == Some(Operation::Acknowledge)).nth(2);
/// let jitter = Fault::delay(Duration::from_millis(1)).rate(0.05);
/// ```
#[must_use = "a fault does nothing until it is given to a fabric or a plan"]
pub struct Fault {
    effect: Effect,
    link: Option<Endpoint>,
    predicates: Vec<Predicate>,
    rate: f64,
    skip: u64,
    limit: u64,
    pub(super) hits: u64,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        let predicates = Vec::new();
        Self {
            effect,
            link: None,
            predicates,
            rate: 1.0,
            skip: 0,
            limit: u64::MAX,
            hits: 0,
        }
    }

    /// The packet vanishes.
    pub fn drop() -> Self {
        Self::new(Effect::Drop)
    }

    /// The packet arrives twice in a row.
    pub fn duplicate() -> Self {
        Self::new(Effect::Duplicate)
    }

    /// The next packet on the link overtakes this one, if it comes within a millisecond.
    pub fn reorder() -> Self {
        Self::new(Effect::Reorder)
    }

    /// The packet arrives `span` late, and others pass it meanwhile.
    pub fn delay(span: Duration) -> Self {
        Self::new(Effect::Delay(span))
    }

    /// A bit flips on the wire. The next port finds a bad CRC, and counts a receive error.
    pub fn corrupt() -> Self {
        Self::new(Effect::Corrupt)
    }

    /// `change` edits the packet and no CRC shows it, as if a faulty peer had sent it so.
    pub fn rewrite(change: impl FnMut(&mut Packet) + Send + 'static) -> Self {
        Self::new(Effect::Rewrite(Box::new(change)))
    }

    /// Only packets for which `predicate` holds, as well as any given before.
    pub fn when(mut self, predicate: impl FnMut(&Sighting<'_>) -> bool + Send + 'static) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Only packets that leave `node`.
    pub fn sent_by(self, node: NodeId) -> Self {
        self.when(move |packet| packet.from.node == node)
    }

    /// Only packets that cross the cable at `end`, in either direction and anywhere on their route.
    pub fn on_link(mut self, end: Endpoint) -> Self {
        self.link = Some(end);
        self
    }

    /// Only this share of the packets that match, picked by the fabric's seed.
    ///
    /// # Panics
    /// If `rate` is not between 0 and 1.
    pub fn rate(mut self, rate: f64) -> Self {
        assert!(
            (0.0..=1.0).contains(&rate),
            "a rate is between 0 and 1, and {rate} is not"
        );
        self.rate = rate;
        self
    }

    /// Spares the first `count` packets that match.
    pub fn after(mut self, count: u64) -> Self {
        self.skip = count;
        self
    }

    /// Stops after hitting `count` packets.
    pub fn times(mut self, count: u64) -> Self {
        self.limit = count;
        self
    }

    /// Only the `n`th packet that matches, counting from 1.
    ///
    /// # Panics
    /// If `n` is 0.
    pub fn nth(self, n: u64) -> Self {
        self.after(n.checked_sub(1).expect("packets count from 1"))
            .times(1)
    }

    pub(super) fn end(&mut self) {
        self.limit = 0;
    }

    /// What this does, if anything, to a packet which is on its first link if `leaving`.
    pub(in crate::fabric) fn strike(
        &mut self,
        packet: &Sighting<'_>,
        leaving: bool,
        random: &mut fastrand::Rng,
    ) -> Option<&mut Effect> {
        let here = self
            .link
            .map_or(leaving, |end| end == packet.from || end == packet.to);
        if !here
            || self.hits >= self.limit
            || !self.predicates.iter_mut().all(|holds| holds(packet))
        {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        let hit = random.f64() < self.rate;
        self.hits += u64::from(hit);
        hit.then_some(&mut self.effect)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fault = f.debug_struct("Fault");
        fault
            .field("link", &self.link)
            .field("rate", &self.rate)
            .field("hits", &self.hits);
        fault.finish_non_exhaustive()
    }
}
