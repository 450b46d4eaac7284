//! When routes are worked out, and what waits until they have been written.

use std::collections::BTreeSet;
use std::mem::take;

use tavor_ib::{Duration, Instant, Lid};

use super::Manager;
use super::routing::{Tree, Trunks};
use super::subnet::{At, SwitchId};
use crate::agent::Datagram;

/// Changes come in bursts, so routing waits for a pause this long...
const PAUSE: Duration = Duration::from_millis(1);
/// ...but no longer than this.
const LONGEST_BURST: Duration = Duration::from_millis(50);
/// A switch that does not answer holds up hosts elsewhere for no longer than this.
const LONGEST_HOLD: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// A link between switches has changed, so every route is in doubt.
    everything: bool,
    /// Switches whose own LIDs, or whose adapters', need routes.
    destinations: BTreeSet<SwitchId>,
    groups: BTreeSet<Lid>,
    /// There has been a change since the clock was last read.
    stirred: bool,
    /// When the burst of changes began, and when it is to be routed.
    burst: Option<(Instant, Instant)>,
    /// The tree that every group's is cut from.
    tree: Tree,
    /// Ports that must not come up, and answers to joins that must not go out, before the switches
    /// are ready: the first packet that either draws would be lost.
    waiting: Vec<At>,
    held: Vec<Datagram>,
    release_by: Option<Instant>,
}

impl Plan {
    pub(super) fn reroute_all(&mut self) {
        (self.everything, self.stirred) = (true, true);
    }

    pub(super) fn reroute_group(&mut self, group: Lid) {
        self.groups.insert(group);
    }

    pub(super) fn hold(&mut self, answer: Datagram) {
        self.held.push(answer);
    }

    pub(super) fn due(&self) -> Option<Instant> {
        Instant::earliest(self.burst.map(|(_, due)| due), self.release_by)
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.stirred && self.due().is_none() && self.groups.is_empty()
    }
}

impl Manager {
    /// Has the LID of the end port `at` routed, before the port is configured further.
    pub(super) fn route_to(&mut self, at: At) {
        if let Some(end) = self.subnet.end_mut(at) {
            end.routed = false;
            self.plan.destinations.insert(at.switch);
            self.plan.waiting.push(at);
            self.plan.stirred = true;
        }
    }

    /// Does whatever is due, and returns whether that may have left something to send.
    pub(super) fn advance_plan(&mut self, now: Instant) -> bool {
        let plan = &mut self.plan;
        if take(&mut plan.stirred) {
            let began = plan.burst.map_or(now, |(began, _)| began);
            plan.burst = Some((began, (now + PAUSE).min(began + LONGEST_BURST)));
        }
        if plan.burst.take_if(|&mut (_, due)| due <= now).is_some() {
            self.route_unicast();
            return true;
        }
        if !plan.everything && !plan.groups.is_empty() {
            for group in take(&mut plan.groups) {
                let members = self.admin.groups.members(group);
                self.plan
                    .tree
                    .route_group(&mut self.subnet, &mut self.exchanges, group, members);
            }
            return true;
        }
        self.release(now)
    }

    fn route_unicast(&mut self) {
        let everything = take(&mut self.plan.everything);
        if everything {
            // A shorter route may bring ports within a directed route's reach.
            self.find_paths();
            self.subnet
                .ports()
                .for_each(|(at, _)| self.exchanges.wake(at));
            self.plan.destinations.extend(self.subnet.switch_ids());
            self.plan.groups.extend(self.admin.groups.lids());
        }
        let trunks = Trunks::active(&self.subnet);
        if everything {
            self.plan.tree = trunks.tree(At::HOME.switch);
        }
        for destination in take(&mut self.plan.destinations) {
            trunks.route_to(destination, &mut self.subnet, &self.lids);
        }
        self.subnet
            .switch_ids()
            .for_each(|id| self.exchanges.wake(id.port(0)));
    }

    fn release(&mut self, now: Instant) -> bool {
        let plan = &mut self.plan;
        if plan.waiting.is_empty() && plan.held.is_empty() {
            return false;
        }
        let overdue = *plan.release_by.get_or_insert(now + LONGEST_HOLD) <= now;
        if !overdue && (plan.burst.is_some() || !self.exchanges.switches_are_idle()) {
            return false;
        }
        plan.release_by = None;
        self.outbox.extend(plan.held.drain(..));
        for at in plan.waiting.drain(..) {
            if let Some(end) = self.subnet.end_mut(at) {
                end.routed = true;
                self.exchanges.wake(at);
            }
        }
        true
    }
}
