//! Held packets and actions, waiting for their time.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tavor_ib::{Duration, Instant};

use crate::fabric::network::{InFlight, QUEUE_LIMIT};
use crate::fabric::{Endpoint, Fabric, NodeId};

/// How long a reordered packet waits for another to pass it.
const OVERTAKING_WAIT: Duration = Duration::from_millis(1);

pub(in crate::fabric) enum Event {
    Release(InFlight),
    Action(Box<dyn FnOnce(&mut Fabric) + Send>),
}

/// A time, and a serial number that keeps events of one time in order.
type Key = (Instant, u64);

#[derive(Default)]
pub(in crate::fabric) struct Timeline {
    events: BTreeMap<Key, Event>,
    serial: u64,
    /// The nodes whose hosts have lost power, and have yet to notice.
    pub(super) restarted: BTreeSet<NodeId>,
    /// The packet that waits to be overtaken on its way to each port.
    yielding: FxHashMap<Endpoint, Key>,
}

impl Timeline {
    pub(in crate::fabric) fn add(&mut self, time: Instant, event: Event) -> Key {
        self.serial += 1;
        self.events.insert((time, self.serial), event);
        (time, self.serial)
    }

    /// Keeps a packet until `time`, or loses it if too many are kept already.
    pub(in crate::fabric) fn hold(&mut self, time: Instant, flight: InFlight) -> Option<Key> {
        (self.events.len() < QUEUE_LIMIT).then(|| self.add(time, Event::Release(flight)))
    }

    pub(in crate::fabric) fn hold_until_overtaken(&mut self, now: Instant, flight: InFlight) {
        let to = flight.to();
        if let Some(key) = self.hold(now + OVERTAKING_WAIT, flight) {
            self.yielding.insert(to, key);
        }
    }

    /// The packet that one on its way to `to` overtakes.
    pub(in crate::fabric) fn overtaken(&mut self, to: Endpoint) -> Option<InFlight> {
        match self.events.remove(&self.yielding.remove(&to)?)? {
            Event::Release(flight) => Some(flight),
            Event::Action(_) => None,
        }
    }

    #[inline]
    pub(in crate::fabric) fn first_time(&self) -> Option<Instant> {
        self.events.first_key_value().map(|(&(time, _), _)| time)
    }

    pub(in crate::fabric) fn take_due(
        &mut self,
        now: Instant,
    ) -> impl Iterator<Item = Event> + use<> {
        let later = self.events.split_off(&(now, u64::MAX));
        std::mem::replace(&mut self.events, later).into_values()
    }
}
