//! From power-on to every port Active.

use std::collections::BTreeSet;

use tavor_ib::{Duration, PortNumber, PortState};
use tavor_sim::fabric::{Fabric, FabricError};
use tavor_sim::switch::Switch;
use tavor_sim::topology::Topology;
use tavor_tests::clusters::{self, fat_tree};

use crate::inspect::{assert_up, settle};
use crate::probe::Probe;

fn brought_up(topology: Topology) -> Fabric {
    let mut fabric = Fabric::builder().topology(topology).build().unwrap();
    settle(&mut fabric);
    fabric
}

/// Switches in a row, with an adapter on the last.
fn chain(switches: usize) -> Topology {
    let link = |n: usize| format!("Switch 2 \"n{n}\"\n[2] \"n{}\"[1]\n", n + 1);
    let text: String = (0..switches).map(link).collect();
    format!("{text}Hca 1 \"n{switches}\"").parse().unwrap()
}

#[test]
fn every_cluster_comes_up_whole_and_falls_idle() {
    for (name, topology) in clusters::all() {
        let is_switch = |device: usize| topology.devices()[device].is_switch();
        let switches = (0..topology.devices().len())
            .filter(|&device| is_switch(device))
            .count();
        let sockets = topology.cables().iter().flatten();
        let adapter_ports = sockets.filter(|socket| !is_switch(socket.device)).count();
        let fabric = brought_up(topology.clone());
        assert_eq!(assert_up(&fabric).len(), switches + adapter_ports, "{name}");
        assert!(fabric.manager().unwrap().is_settled());
    }
}

#[test]
fn loops_parallel_links_and_a_switch_cabled_to_itself_are_routed() {
    let topology = r#"
        Switch 8 "a"
        [1] "b"[1]
        [2] "b"[2]
        [3] "c"[1]
        [4] "a"[5]
        [6] "dual"[1]
        Switch 8 "b"
        [3] "c"[2]
        [7] "b"[8]
        Switch 254 "c"
        [254] "dual"[2]
        Hca 2 "dual"
    "#;
    assert_eq!(assert_up(&brought_up(topology.parse().unwrap())).len(), 5);
}

#[test]
fn routes_are_spread_over_every_uplink() {
    let fabric = brought_up(fat_tree(2, 2, 16));
    let leaf = fabric
        .node::<Switch>(fabric.find("leaf0").unwrap())
        .unwrap();
    let far_hosts: Vec<_> = (16..32)
        .map(|host| fabric.find(&format!("host{host}")).unwrap())
        .collect();
    let lids = assert_up(&fabric)
        .into_iter()
        .filter(|(_, end)| far_hosts.contains(&end.node));
    let used: BTreeSet<_> = lids.map(|(lid, _)| leaf.route_to(lid).unwrap().0).collect();
    assert_eq!(used, BTreeSet::from([17, 18, 19, 20]));
}

#[test]
fn the_subnet_comes_up_under_heavy_loss() {
    for seed in 0..20 {
        let builder = Fabric::builder().topology(fat_tree(2, 3, 4));
        let mut fabric = builder.loss(0.25).seed(seed).build().unwrap();
        settle(&mut fabric);
        assert_eq!(assert_up(&fabric).len(), 17, "seed {seed}");
    }
}

#[test]
fn packets_per_host_barely_grow_from_a_hundred_hosts_to_a_thousand() {
    let per_host = |leaves: usize| {
        let mut fabric = Fabric::builder()
            .topology(fat_tree(4, leaves, 25))
            .build()
            .unwrap();
        let packets = fabric.tap(|_| Some(()));
        settle(&mut fabric);
        assert_eq!(assert_up(&fabric).len(), 4 + leaves * 26);
        packets.try_iter().count() as f64 / (leaves * 25) as f64
    };
    let (small, large) = (per_host(4), per_host(40));
    assert!(
        large < 1.5 * small,
        "{small} packets for each host, then {large}"
    );
}

#[test]
fn a_silent_adapter_holds_nobody_up_and_is_found_when_it_speaks() {
    let mut fabric = Fabric::builder().places(2).build().unwrap();
    let [late, prompt] = ["host1", "host2"].map(|name| Probe::attach(&mut fabric, name));
    late.state(&mut fabric).mute = true;
    fabric.run_for(Duration::from_millis(5));
    assert_eq!(prompt.port(&fabric).state(), PortState::Active);

    let packets = fabric.tap(|_| Some(()));
    fabric.run_for(Duration::from_secs(100));
    assert!(packets.try_iter().count() < 200);
    assert_eq!(late.port(&fabric).state(), PortState::Init);

    late.state(&mut fabric).mute = false;
    fabric.run_for(Duration::from_secs(1));
    assert_eq!(assert_up(&fabric).len(), 3);
}

#[test]
fn directed_routes_reach_63_links_and_no_further() {
    assert_eq!(assert_up(&brought_up(chain(63))).len(), 64);

    let fabric = brought_up(chain(64));
    let beyond = fabric.agent(fabric.find("n64").unwrap()).unwrap();
    assert_eq!(
        beyond.port(PortNumber::ONE).unwrap().state(),
        PortState::Init
    );
}

#[test]
fn adapters_back_to_back_leave_the_manager_nowhere_to_run() {
    let topology: Topology = "Hca 1 \"a\"\n[1] \"b\"[1]\nHca 1 \"b\"".parse().unwrap();
    let built = Fabric::builder().topology(topology).build();
    std::assert_matches!(built, Err(FabricError::NoSwitch));
}
