//! Judging a subnet by its devices' own state, never by what the manager believes.

use std::collections::{BTreeMap, BTreeSet};

use tavor_ib::{Duration, Lid, PortNumber, PortState};
use tavor_sim::agent::Port;
use tavor_sim::fabric::{Endpoint, Fabric, NodeId};
use tavor_sim::switch::Switch;

const OWN_PORT: PortNumber = PortNumber(0);

/// Runs until nothing at all is scheduled.
pub(crate) fn settle(fabric: &mut Fabric) {
    let limit = fabric.now() + Duration::from_secs(120);
    while fabric.next_deadline().is_some() {
        assert!(fabric.now() < limit, "the fabric never falls idle");
        fabric.advance(limit);
    }
}

fn is_switch(fabric: &Fabric, node: NodeId) -> bool {
    fabric.node::<Switch>(node).is_some()
}

fn port(fabric: &Fabric, end: Endpoint) -> &Port {
    fabric.agent(end.node).unwrap().port(end.port).unwrap()
}

fn links(fabric: &Fabric, node: NodeId) -> impl Iterator<Item = (Endpoint, Endpoint)> {
    let ends = (1..=fabric.ports(node).unwrap()).map(move |port| node.port(PortNumber(port)));
    ends.filter(|&end| fabric.is_up(end))
        .map(|end| (end, fabric.peer(end).unwrap()))
}

/// The switches that `from` can reach, with how many links away each is.
fn distances(fabric: &Fabric, from: NodeId) -> BTreeMap<NodeId, usize> {
    let (mut found, mut ring) = (BTreeMap::from([(from, 0)]), vec![from]);
    for distance in 1.. {
        let peers = ring
            .iter()
            .flat_map(|&node| links(fabric, node))
            .map(|(_, far)| far.node);
        let new: BTreeSet<_> = peers
            .filter(|&node| is_switch(fabric, node) && !found.contains_key(&node))
            .collect();
        if new.is_empty() {
            break;
        }
        found.extend(new.iter().map(|&node| (node, distance)));
        ring = Vec::from_iter(new);
    }
    found
}

/// Checks that all that the manager can reach is Active, has a LID of its own, knows the manager's,
/// and is routed to from every switch by a shortest path. Returns the ports by LID.
pub(crate) fn assert_up(fabric: &Fabric) -> BTreeMap<Lid, Endpoint> {
    let home = fabric
        .nodes()
        .find(|&node| is_switch(fabric, node))
        .unwrap();
    let manager_lid = port(fabric, home.port(OWN_PORT)).lid();
    let mut owners = BTreeMap::new();
    for &switch in distances(fabric, home).keys() {
        let mut ends = vec![switch.port(OWN_PORT)];
        for (near, far) in links(fabric, switch) {
            for end in [near, far] {
                assert_eq!(port(fabric, end).state(), PortState::Active, "{end:?}");
            }
            ends.extend(Some(far).filter(|far| !is_switch(fabric, far.node)));
        }
        let sources = distances(fabric, switch);
        for end in ends {
            let info = port(fabric, end).info();
            let lid = info.lid.get();
            assert!(
                lid.is_unicast() && info.manager_lid.get() == manager_lid,
                "{end:?}: {info:?}"
            );
            assert_eq!(owners.insert(lid, end), None, "LID {lid} is given twice");
            for (&source, &distance) in &sources {
                let out = fabric.node::<Switch>(source).unwrap().route_to(lid);
                let out = source
                    .port(out.unwrap_or_else(|| panic!("{source} has no route to LID {lid}")));
                let next = fabric
                    .peer(out)
                    .filter(|_| fabric.is_up(out))
                    .unwrap_or(out);
                match distance {
                    0 => assert_eq!(next, end),
                    _ => assert_eq!(
                        sources.get(&next.node),
                        Some(&(distance - 1)),
                        "LID {lid} at {source}"
                    ),
                }
            }
        }
    }
    owners
}
