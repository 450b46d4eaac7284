//! Routes: shortest paths for unicast, and one spanning tree, pruned for each group.
//!
//! Simulated links have no flow control, so routes cannot deadlock and need no further rule.

use std::collections::BTreeMap;

use tavor_ib::mad::admin::JoinState;
use tavor_ib::mad::subnet::{LinearForwardingTable, MulticastForwardingTable};
use tavor_ib::{Guid, Lid, PortNumber, PortState};

use super::exchange::Exchanges;
use super::lids::Lids;
use super::subnet::{At, Peer, Subnet, SwitchId};

/// The links between switches: by the slot of each, its ports and their far ends.
pub(super) struct Trunks(Vec<Vec<(PortNumber, At)>>);

impl Trunks {
    /// Those that carry SMPs.
    pub(super) fn known(subnet: &Subnet) -> Self {
        Self::matching(subnet, |_| true)
    }

    /// Those that carry data.
    pub(super) fn active(subnet: &Subnet) -> Self {
        Self::matching(subnet, |at| {
            subnet
                .port(at)
                .is_some_and(|port| port.state() == PortState::Active)
        })
    }

    fn matching(subnet: &Subnet, usable: impl Fn(At) -> bool) -> Self {
        let mut trunks = vec![Vec::new(); subnet.switches.capacity()];
        for (at, port) in subnet.ports() {
            if let Peer::Switch(far) = port.peer
                && usable(at)
                && usable(far)
            {
                trunks[at.switch.0].push((at.port, far));
            }
        }
        Self(trunks)
    }

    /// Searches breadth first from `root`.
    pub(super) fn tree(&self, root: SwitchId) -> Tree {
        let mut tree = Tree {
            depths: vec![None; self.0.len()],
            branches: Vec::new(),
        };
        let mut next = tree
            .depths
            .get_mut(root.0)
            .map(|depth| (root, *depth.insert(0)));
        let mut visited = 0;
        while let Some((switch, depth)) = next {
            for &(port, far) in &self.0[switch.0] {
                if tree.depths[far.switch.0].is_none() {
                    tree.depths[far.switch.0] = Some(depth + 1);
                    tree.branches.push(Branch {
                        parent: At { switch, port },
                        child: far,
                        depth: depth + 1,
                    });
                }
            }
            next = tree
                .branches
                .get(visited)
                .map(|branch| (branch.child.switch, branch.depth));
            visited += 1;
        }
        tree
    }

    /// Routes the LIDs of `destination` and its adapters through every switch, spreading them over
    /// the ports that are equally near.
    pub(super) fn route_to(&self, destination: SwitchId, subnet: &mut Subnet, lids: &Lids) {
        let local = lids_at(destination, subnet, lids);
        let mut set_route = |switch: SwitchId, lid: Lid, port: PortNumber| {
            let (block, entry) = split(lid.0, LinearForwardingTable::BLOCK);
            let table = &mut subnet.switches[switch.0].unicast;
            table.edit(block.into(), |block| block.ports[entry] = port.0);
        };
        local
            .iter()
            .for_each(|&(lid, port)| set_route(destination, lid, port));

        let tree = self.tree(destination);
        let mut nearer = Vec::new();
        for (switch, branch) in tree.branches() {
            let trunks = self.0[switch.0].iter();
            nearer.clear();
            nearer
                .extend(trunks.filter(|(_, far)| tree.depth(far.switch) == Some(branch.depth - 1)));
            for &(lid, _) in &local {
                let (port, _) = nearer[usize::from(lid.0) % nearer.len()];
                set_route(switch, lid, port);
            }
        }
    }
}

/// The LIDs whose routes end at a switch, with the port of each.
fn lids_at(id: SwitchId, subnet: &Subnet, lids: &Lids) -> Vec<(Lid, PortNumber)> {
    let Some(switch) = subnet.switch(id) else {
        return Vec::new();
    };
    let lid_at = |at: At, peer: &Peer| match peer {
        Peer::Unknown if !at.is_switch() => {
            let absent = lids.last_seen(switch.end.guid(), at.port);
            lids.of(absent.filter(|&guid| subnet.locate(guid).is_none())?)
        }
        _ => subnet.end(at).map(|end| end.lid),
    };
    let ports = subnet.ports_of(id);
    ports
        .filter_map(|(at, port)| Some((lid_at(at, &port.peer)?, at.port)))
        .collect()
}

/// The block that entry `index` of a table is in, and its place there.
fn split(index: u16, block: usize) -> (u16, usize) {
    (index / block as u16, usize::from(index) % block)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Branch {
    pub(super) parent: At,
    child: At,
    depth: u16,
}

/// A spanning tree of shortest paths from one switch.
#[derive(Debug, Default)]
pub(super) struct Tree {
    /// By slot.
    depths: Vec<Option<u16>>,
    /// Parents come before their children.
    branches: Vec<Branch>,
}

impl Tree {
    pub(super) fn depth(&self, id: SwitchId) -> Option<u16> {
        *self.depths.get(id.0)?
    }

    /// Each switch but the root, with the link that leads to it.
    pub(super) fn branches(&self) -> impl Iterator<Item = (SwitchId, &Branch)> {
        self.branches
            .iter()
            .map(|branch| (branch.child.switch, branch))
    }

    /// Routes `group` over the branches that lie between its members, and wakes the switches whose
    /// tables that changes.
    pub(super) fn route_group(
        &self,
        subnet: &mut Subnet,
        exchanges: &mut Exchanges,
        group: Lid,
        members: Option<&BTreeMap<Guid, JoinState>>,
    ) {
        const RUN: usize = MulticastForwardingTable::RUN;
        let mut masks = vec![[0u16; 256 / RUN]; subnet.switches.capacity()];
        let mut include = |at: At| {
            let (position, bit) = split(at.port.0.into(), RUN);
            masks[at.switch.0][usize::from(position)] |= 1 << bit;
        };

        let mut below = vec![0usize; subnet.switches.capacity()];
        let mut total = 0;
        for (&guid, state) in members.into_iter().flatten() {
            let Some(at) = subnet.locate(guid) else {
                continue;
            };
            below[at.switch.0] += 1;
            total += 1;
            if state.intersects(JoinState::FULL | JoinState::NON_MEMBER) {
                include(at);
            }
        }
        for branch in self.branches.iter().rev() {
            let count = below[branch.child.switch.0];
            below[branch.parent.switch.0] += count;
            if (1..total).contains(&count) {
                include(branch.parent);
                include(branch.child);
            }
        }

        let (block, entry) = split(
            group.0 - Lid::FIRST_MULTICAST.0,
            MulticastForwardingTable::BLOCK,
        );
        for (slot, switch) in &mut subnet.switches {
            for (position, &mask) in (0..).zip(&masks[slot][..switch.ports.len().div_ceil(RUN)]) {
                let modifier = MulticastForwardingTable::modifier(block, position);
                if switch
                    .multicast
                    .edit(modifier, |block| block.masks[entry].set(mask))
                {
                    exchanges.wake(SwitchId(slot).port(0));
                }
            }
        }
    }
}
