//! Multicast: the rules of joining, and where packets then go.

use tavor_ib::mad::admin::{JoinState, McMemberRecord, MemberComponents as Has, Selected};
use tavor_ib::mad::{Method, Status};
use tavor_ib::{Gid, Mtu, PKey, PortNumber, QKey, Rate};
use tavor_tests::clusters::fat_tree;

use crate::inspect::settle;
use crate::probe::{broadcast_gid, probed};

const FULL: JoinState = JoinState::FULL;
const REFUSED: Result<McMemberRecord, Status> = Err(Status::INVALID_REQUEST);

fn group(number: u16) -> Gid {
    Gid(std::net::Ipv6Addr::new(0xff12, 0x401b, 0xffff, 0, 0, 0, 0, number).octets())
}

#[test]
fn the_broadcast_group_is_ready_and_reaches_each_member_once() {
    let (mut fabric, hosts) = probed(
        fat_tree(2, 3, 20),
        ["host0", "host19", "host25", "host59", "host30"],
    );
    let [sender, members @ .., _] = hosts;
    let record = sender
        .join(&mut fabric, broadcast_gid(PKey::DEFAULT), FULL)
        .unwrap();
    assert_eq!(
        (record.qkey.get(), record.mtu.mtu(), record.rate.rate()),
        (QKey(0x0b1b), Some(Mtu::Bytes2048), Rate::SDR_4X)
    );
    for member in members {
        assert_eq!(
            member
                .join(&mut fabric, record.group_gid, FULL)
                .unwrap()
                .lid,
            record.lid
        );
    }
    assert_eq!(
        sender.shout(&mut fabric, record.lid.get(), hosts),
        [0, 1, 1, 1, 0]
    );

    members[1]
        .leave(&mut fabric, record.group_gid, FULL)
        .unwrap();
    assert_eq!(
        members[2].shout(&mut fabric, record.lid.get(), hosts),
        [1, 1, 0, 0, 0]
    );
}

#[test]
fn a_group_survives_the_loss_of_any_trunks_but_the_last() {
    let (mut fabric, [a, b]) = probed(fat_tree(2, 3, 1), ["host1", "host2"]);
    let [lid, _] = [a, b].map(|host| host.create(&mut fabric, group(1), FULL).unwrap().lid.get());
    let leaf = fabric.find("leaf1").unwrap();
    for uplink in 2..=4 {
        fabric.cut(leaf.port(PortNumber(uplink))).unwrap();
        settle(&mut fabric);
        assert_eq!(
            (
                a.shout(&mut fabric, lid, [b]),
                b.shout(&mut fabric, lid, [a])
            ),
            ([1], [1])
        );
    }
}

#[test]
fn a_send_only_member_sends_but_receives_nothing() {
    let (mut fabric, [listener, talker]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    assert_eq!(
        talker.create(&mut fabric, group(1), JoinState::SEND_ONLY),
        REFUSED
    );
    let lid = talker
        .create(&mut fabric, group(1), JoinState::SEND_ONLY_FULL)
        .unwrap()
        .lid
        .get();
    listener.join(&mut fabric, group(1), FULL).unwrap();
    assert_eq!(talker.shout(&mut fabric, lid, [listener]), [1]);
    assert_eq!(listener.shout(&mut fabric, lid, [talker]), [0]);

    fabric
        .manager_mut()
        .unwrap()
        .allow_send_only_full_members(false);
    assert_eq!(
        talker.create(&mut fabric, group(2), JoinState::SEND_ONLY_FULL),
        REFUSED
    );
}

#[test]
fn a_group_lasts_as_long_as_a_full_member_does() {
    let (mut fabric, [a, b]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    assert_eq!(
        a.join(&mut fabric, group(1), FULL),
        Err(Status::TOO_FEW_COMPONENTS)
    );
    a.create(&mut fabric, group(1), FULL).unwrap();
    let both = a
        .join(&mut fabric, group(1), JoinState::NON_MEMBER)
        .unwrap();
    assert_eq!(both.membership.join_state(), FULL | JoinState::NON_MEMBER);
    assert_eq!(
        a.leave(&mut fabric, group(1), JoinState::SEND_ONLY),
        REFUSED
    );
    b.join(&mut fabric, group(1), FULL).unwrap();
    a.leave(&mut fabric, group(1), FULL).unwrap();
    assert_eq!(a.table(&mut fabric, 0, &McMemberRecord::default()).len(), 2);

    fabric.cut(b.end()).unwrap();
    settle(&mut fabric);
    let left = a.table(&mut fabric, 0, &McMemberRecord::default());
    assert_eq!(
        Vec::from_iter(left.iter().map(|record| record.group_gid)),
        [broadcast_gid(PKey::DEFAULT)]
    );
}

#[test]
fn a_join_must_agree_with_its_group_and_be_the_requesters_own() {
    let (mut fabric, [host, other]) = probed(fat_tree(1, 1, 2), ["host0", "host1"]);
    let plain = host.member(broadcast_gid(PKey::DEFAULT), FULL);
    let wrong = [
        (
            Has::QKEY,
            McMemberRecord {
                qkey: QKey(7).into(),
                ..plain
            },
        ),
        (
            Has::PKEY,
            McMemberRecord {
                pkey: PKey(0x8001).into(),
                ..plain
            },
        ),
        (
            Has::MTU | Has::MTU_SELECTOR,
            McMemberRecord {
                mtu: Selected::exactly(3),
                ..plain
            },
        ),
        (
            Has::RATE | Has::RATE_SELECTOR,
            McMemberRecord {
                rate: Selected::exactly(5),
                ..plain
            },
        ),
        (
            Has::empty(),
            McMemberRecord {
                port_gid: other.gid(),
                ..plain
            },
        ),
        (
            Has::CREATION,
            McMemberRecord {
                group_gid: other.gid(),
                ..plain
            },
        ),
    ];
    for (has, record) in wrong {
        assert_eq!(
            host.ask(
                &mut fabric,
                Method::SET,
                (Has::MEMBERSHIP | has).bits(),
                &record
            ),
            REFUSED,
            "{has:?}"
        );
    }
}

#[test]
fn the_administrator_names_a_group_if_asked_and_refuses_more_than_switches_hold() {
    let (mut fabric, [host]) = probed(fat_tree(1, 1, 1), ["host0"]);
    let [first, second] =
        [0, 1].map(|_| host.create(&mut fabric, Gid::ZERO, FULL).unwrap().group_gid);
    assert!(first.is_multicast() && first != second);

    let made = (0..)
        .map_while(|number| host.create(&mut fabric, group(number), FULL).ok())
        .count();
    assert_eq!(made + 3, 1024);
    assert_eq!(
        host.create(&mut fabric, group(0xffff), FULL),
        Err(Status::NO_RESOURCES)
    );
    host.leave(&mut fabric, first, FULL).unwrap();
    host.create(&mut fabric, group(0xffff), FULL).unwrap();
}
