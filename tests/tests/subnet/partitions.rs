//! Partitions, as ports' tables, paths and groups show them.

use tavor_ib::mad::Status;
use tavor_ib::mad::admin::JoinState;
use tavor_ib::{Mtu, PKey, PKeyIndex, QKey};
use tavor_sim::fabric::Fabric;
use tavor_sim::manager::Membership::{Full, Limited, Outside};
use tavor_sim::manager::{ManagerError, Partition};
use tavor_tests::clusters::fat_tree;

use crate::inspect::settle;
use crate::probe::{Probe, broadcast_gid, probed};

const BLUE: PKey = PKey(0x8001);
const RED: PKey = PKey(0x8002);

fn keys(fabric: &Fabric, host: Probe) -> [u16; 3] {
    [0, 1, 2].map(|slot| host.port(fabric).pkey(PKeyIndex::new(slot)).0)
}

#[test]
fn limited_members_reach_full_ones_but_not_each_other() {
    let (mut fabric, hosts) = probed(fat_tree(1, 2, 2), ["host0", "host1", "host2", "host3"]);
    let [server, one, two, outsider] = hosts;
    let members = [
        (server.guid, Full),
        (one.guid, Limited),
        (two.guid, Limited),
    ];
    fabric
        .manager_mut()
        .unwrap()
        .set_partition(Partition::of(BLUE, members))
        .unwrap();
    settle(&mut fabric);
    assert_eq!(hosts.map(|host| keys(&fabric, host)[1]), [0x8001, 1, 1, 0]);

    let reached = [server, two, outsider].map(|to| one.path(&mut fabric, to.gid(), BLUE).is_ok());
    assert_eq!(reached, [true, false, false]);
    let joined = hosts.map(|host| {
        host.join(&mut fabric, broadcast_gid(BLUE), JoinState::FULL)
            .is_ok()
    });
    assert_eq!(joined, [true, true, true, false]);
}

#[test]
fn keys_keep_their_slots_as_others_come_and_go() {
    let mut fabric = Fabric::builder()
        .partition(BLUE)
        .partition(RED)
        .build()
        .unwrap();
    let host = Probe::attach(&mut fabric, "host1");
    for (standing, expected) in [(Full, 0x8001), (Outside, 0), (Limited, 1)] {
        fabric
            .manager_mut()
            .unwrap()
            .set_membership(BLUE, host.guid, standing)
            .unwrap();
        settle(&mut fabric);
        assert_eq!(keys(&fabric, host), [0xffff, expected, 0x8002]);
    }
    let manager = fabric.manager_mut().unwrap();
    manager.remove_partition(BLUE).unwrap();
    manager
        .set_membership(PKey::DEFAULT, host.guid, Outside)
        .unwrap();
    assert_eq!(
        manager.remove_partition(BLUE),
        Err(ManagerError::NoPartition(BLUE))
    );
    assert_eq!(
        manager.remove_partition(PKey(0x7fff)),
        Err(ManagerError::DefaultPartition)
    );
    settle(&mut fabric);
    assert_eq!(keys(&fabric, host), [0x7fff, 0, 0x8002]);
    assert_eq!(
        host.join(&mut fabric, broadcast_gid(BLUE), JoinState::SEND_ONLY),
        Err(Status::INVALID_REQUEST)
    );
}

#[test]
fn a_port_put_outside_stops_receiving_the_partitions_groups() {
    let (mut fabric, [a, b]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    fabric
        .manager_mut()
        .unwrap()
        .set_partition(Partition::full(BLUE))
        .unwrap();
    settle(&mut fabric);
    let [lid, _] = [a, b].map(|host| {
        host.join(&mut fabric, broadcast_gid(BLUE), JoinState::FULL)
            .unwrap()
            .lid
            .get()
    });
    assert_eq!(a.shout(&mut fabric, lid, [b]), [1]);
    fabric
        .manager_mut()
        .unwrap()
        .set_membership(BLUE, b.guid, Outside)
        .unwrap();
    assert_eq!(a.shout(&mut fabric, lid, [b]), [0]);
}

#[test]
fn a_new_broadcast_group_makes_hosts_register_again() {
    let (mut fabric, [host]) = probed(fat_tree(1, 1, 1), ["host0"]);
    let changed = Partition {
        qkey: QKey(0x1234),
        mtu: Mtu::Bytes1024,
        ..Partition::full(PKey::DEFAULT)
    };
    fabric
        .manager_mut()
        .unwrap()
        .set_partition(changed)
        .unwrap();
    settle(&mut fabric);
    assert_eq!(host.state(&mut fabric).reregistrations, 2);
    let record = host
        .join(&mut fabric, broadcast_gid(PKey::DEFAULT), JoinState::FULL)
        .unwrap();
    assert_eq!(
        (record.qkey.get(), record.mtu.mtu()),
        (QKey(0x1234), Some(Mtu::Bytes1024))
    );
}

#[test]
fn a_port_takes_as_many_partitions_as_its_table_holds() {
    let mut fabric = Fabric::builder().build().unwrap();
    let manager = fabric.manager_mut().unwrap();
    (1..=100).for_each(|key| manager.set_partition(Partition::full(PKey(key))).unwrap());
    let host = Probe::attach(&mut fabric, "host1");
    settle(&mut fabric);
    assert_eq!(
        host.port(&fabric).pkey(PKeyIndex::new(63)),
        PKey(63).to_full()
    );
    assert!(host.path(&mut fabric, host.gid(), PKey(63)).is_ok());
    assert_eq!(
        host.path(&mut fabric, host.gid(), PKey(64)),
        Err(Status::NO_RECORDS)
    );
}
