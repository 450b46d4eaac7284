//! Links, hosts and the manager itself come and go.

use tavor_ib::mad::admin::{JoinState, PathComponents, PathRecord, SaMad};
use tavor_ib::mad::subnet::LinearForwardingTable;
use tavor_ib::mad::{Attribute, Class, Method, Status, TransactionId};
use tavor_ib::{Duration, Lid, PKey, PortNumber, PortState};
use tavor_sim::agent::{BareAdapter, Identity};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::manager::ManagerError;
use tavor_sim::switch::Switch;
use tavor_tests::clusters::fat_tree;

use crate::inspect::{assert_up, settle};
use crate::probe::{Probe, broadcast_gid, probed};

#[test]
fn a_host_that_leaves_is_forgotten_and_returns_to_its_lid() {
    let (mut fabric, [stays, leaves]) = probed(fat_tree(1, 2, 2), ["host0", "host3"]);
    let lid = leaves.lid(&fabric);
    fabric.detach(leaves.node).unwrap();
    settle(&mut fabric);
    assert_eq!(
        stays.path(&mut fabric, leaves.gid(), PKey::DEFAULT),
        Err(Status::NO_RECORDS)
    );

    let back = Probe::attach(&mut fabric, "host3");
    settle(&mut fabric);
    assert_up(&fabric);
    assert_eq!(
        (back.lid(&fabric), back.state(&mut fabric).reregistrations),
        (lid, 1)
    );
    assert_eq!(stays.state(&mut fabric).reregistrations, 1);
}

#[test]
fn traffic_is_routed_round_a_broken_trunk_without_disturbing_hosts() {
    let (mut fabric, [host]) = probed(fat_tree(2, 2, 2), ["host3"]);
    let leaf = fabric.find("leaf0").unwrap();
    let before = assert_up(&fabric);
    for uplink in 3..=5 {
        fabric.cut(leaf.port(PortNumber(uplink))).unwrap();
        settle(&mut fabric);
        assert_eq!(assert_up(&fabric), before);
    }
    assert_eq!(host.state(&mut fabric).reregistrations, 1);
}

#[test]
fn a_switch_that_is_reset_is_programmed_again() {
    let topology = fat_tree(2, 2, 2);
    let (mut fabric, [near, far]) = probed(topology.clone(), ["host0", "host3"]);
    let before = assert_up(&fabric);
    for device in topology
        .devices()
        .iter()
        .filter(|device| device.is_switch())
        .skip(1)
    {
        let node = fabric.find(&device.name).unwrap();
        fabric.replace(node, Switch::new(&device.identity)).unwrap();
        settle(&mut fabric);
        assert_eq!(assert_up(&fabric), before, "{}", device.name);
        let group = broadcast_gid(PKey::DEFAULT);
        let [_, lid] =
            [near, far].map(|host| host.join(&mut fabric, group, JoinState::FULL).unwrap().lid);
        assert_eq!(near.shout(&mut fabric, lid.get(), [far]), [1]);
    }
}

#[test]
fn any_storm_of_changes_ends_in_a_working_subnet() {
    let topology = fat_tree(2, 3, 3);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let builder = Fabric::builder().topology(topology.clone()).seed(seed);
        let mut fabric = builder
            .loss([0.0, 0.02, 0.2][seed as usize % 3])
            .build()
            .unwrap();
        if seed % 2 == 1 {
            fabric.inject(Fault::duplicate().rate(0.02));
            let late = Fault::delay(Duration::from_micros(1 << random.u32(..16))).rate(0.02);
            fabric
                .inject(late.when(|p| p.mad().is_some_and(|mad| mad.header.method != Method::SET)));
        }
        let nodes: Vec<_> = fabric.nodes().collect();
        for _ in 0..30 {
            let socket = random.choice(topology.cables()).unwrap()[random.usize(..2)];
            let (device, node) = (&topology.devices()[socket.device], nodes[socket.device]);
            let end = node.port(socket.port);
            match random.u8(..10) {
                0..=1 => fabric.cut(end).unwrap(),
                2..=4 => fabric.restore(end).unwrap(),
                5..=6 => fabric.cut(end).and_then(|()| fabric.restore(end)).unwrap(),
                7 => fabric.manager_mut().unwrap().restart(),
                _ if !device.is_switch() => fabric
                    .replace(node, BareAdapter::new(&device.identity))
                    .unwrap(),
                _ if socket.device != 0 => {
                    fabric.replace(node, Switch::new(&device.identity)).unwrap()
                }
                _ => {}
            }
            fabric.run_for(Duration::from_nanos(1 << random.u32(8..28)));
        }
        println!("seed {seed}");
        settle(&mut fabric);
        assert_up(&fabric);
    }
}

#[test]
fn a_restart_keeps_lids_and_routes_and_asks_hosts_to_register_again() {
    let (mut fabric, [host, slow]) = probed(fat_tree(2, 2, 2), ["host0", "host3"]);
    let group = broadcast_gid(PKey::DEFAULT);
    host.join(&mut fabric, group, JoinState::FULL).unwrap();
    let before = assert_up(&fabric);

    slow.state(&mut fabric).mute = true;
    fabric.manager_mut().unwrap().restart();
    for _ in 0..50 {
        fabric.run_for(Duration::from_micros(100));
        assert_eq!(assert_up(&fabric), before);
    }
    slow.state(&mut fabric).mute = false;
    settle(&mut fabric);
    assert_eq!(
        [host, slow].map(|host| host.state(&mut fabric).reregistrations),
        [2, 2]
    );
    assert_eq!(
        host.leave(&mut fabric, group, JoinState::FULL),
        Err(Status::INVALID_REQUEST)
    );
}

#[test]
fn a_host_not_yet_found_after_a_restart_is_not_declared_absent() {
    let (mut fabric, [host, slow]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    fabric.manager_mut().unwrap().stop();
    fabric.run_for(Duration::from_secs(10));
    slow.state(&mut fabric).mute = true;
    fabric.manager_mut().unwrap().start();
    fabric.run_for(Duration::from_millis(5));

    let wanted = PathRecord {
        destination_gid: slow.gid(),
        ..PathRecord::default()
    };
    let components = PathComponents::DESTINATION_GID.bits();
    host.tell_administrator(
        &mut fabric,
        &SaMad::new(Method::GET, TransactionId(1), components, &wanted),
    );
    assert_eq!(host.receive(&mut fabric), None);
    assert_eq!(
        host.path(&mut fabric, slow.gid(), PKey::DEFAULT),
        Err(Status::NO_RECORDS)
    );
}

#[test]
fn a_route_undone_by_an_overtaken_packet_is_written_again() {
    let mut fabric = Fabric::builder()
        .topology(fat_tree(1, 2, 1))
        .build()
        .unwrap();
    let late = Fault::delay(Duration::from_secs(1)).nth(1);
    fabric.inject(late.when(|p| p.is_mad(Class::SUBNET_DIRECTED, LinearForwardingTable::ID)));
    fabric.run_for(Duration::from_millis(500));
    let host = fabric.places()[0].port_guids[0];
    fabric
        .manager_mut()
        .unwrap()
        .assign_lid(host, Lid(60))
        .unwrap();
    settle(&mut fabric);
    assert!(assert_up(&fabric).contains_key(&Lid(60)));
}

#[test]
fn a_stopped_manager_does_nothing_until_it_is_started() {
    let (mut fabric, [host]) = probed(fat_tree(1, 2, 2), ["host3"]);
    fabric.manager_mut().unwrap().stop();
    fabric.cut(host.end()).unwrap();
    fabric.restore(host.end()).unwrap();
    settle(&mut fabric);
    assert_eq!(host.port(&fabric).state(), PortState::Init);

    fabric.manager_mut().unwrap().start();
    settle(&mut fabric);
    assert_up(&fabric);
}

#[test]
fn a_host_or_the_manager_can_be_moved_to_another_lid() {
    let (mut fabric, [host, other]) = probed(fat_tree(1, 2, 2), ["host3", "host0"]);
    let taken = other.lid(&fabric);
    let manager = fabric.manager_mut().unwrap();
    assert_eq!(
        manager.assign_lid(host.guid, taken),
        Err(ManagerError::LidTaken(taken, other.guid))
    );
    assert_eq!(
        manager.assign_lid(host.guid, Lid(0xc000)),
        Err(ManagerError::UnroutableLid(Lid(0xc000)))
    );
    manager.assign_lid(host.guid, Lid(0xbfff)).unwrap();
    settle(&mut fabric);
    assert_eq!(assert_up(&fabric)[&Lid(0xbfff)], host.end());

    let manager = fabric.manager_mut().unwrap();
    let new = manager.unused_lid().unwrap();
    manager
        .assign_lid(manager.port_guid().unwrap(), new)
        .unwrap();
    settle(&mut fabric);
    assert_up(&fabric);
    assert_eq!(other.port(&fabric).info().manager_lid.get(), new);
    assert_eq!(other.state(&mut fabric).reregistrations, 2);
    let path = other.path(&mut fabric, host.gid(), PKey::DEFAULT).unwrap();
    assert_eq!(path.destination_lid.get(), Lid(0xbfff));
}

#[test]
fn a_second_port_with_the_same_guid_waits_until_the_first_has_gone() {
    let topology = fat_tree(1, 1, 2);
    let (mut fabric, [first]) = probed(topology.clone(), ["host0"]);
    let twin = topology
        .devices()
        .iter()
        .find(|device| device.name == "host0")
        .unwrap();
    let identity = Identity {
        ports: 1,
        ..twin.identity.clone()
    };
    let second = fabric.find("host1").unwrap();
    fabric.replace(second, BareAdapter::new(&identity)).unwrap();
    fabric.run_for(Duration::from_secs(5));
    let state = |fabric: &Fabric, node| {
        fabric
            .agent(node)
            .unwrap()
            .port(PortNumber::ONE)
            .unwrap()
            .state()
    };
    assert_eq!(
        [first.node, second].map(|node| state(&fabric, node)),
        [PortState::Active, PortState::Init]
    );

    let lid = first.lid(&fabric);
    fabric.detach(first.node).unwrap();
    settle(&mut fabric);
    assert_eq!(assert_up(&fabric)[&lid].node, second);
}
