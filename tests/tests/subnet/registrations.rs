//! Services and subscriptions.

use tavor_ib::mad::admin::{InformInfo, JoinState, Report, SaMad, ServiceRecord};
use tavor_ib::mad::{Method, Status, TrapNumber};
use tavor_ib::{Duration, Gid, Lid, ServiceId};
use tavor_sim::fabric::Fabric;
use tavor_tests::clusters::fat_tree;

use crate::inspect::settle;
use crate::probe::{Probe, probed};

const ID_AND_GID: u64 = 0b11;
const LEASE: u64 = 1 << 4;

fn subscription(number: TrapNumber, subscribe: bool) -> InformInfo {
    InformInfo {
        first_lid: Lid::PERMISSIVE.into(),
        generic: 1,
        subscribe: subscribe.into(),
        kind: u16::MAX.into(),
        number: number.into(),
        producer: [0xff; 3],
        ..InformInfo::default()
    }
}

/// Acknowledges reports until they stop, and returns those that are about a GID.
fn reports(fabric: &mut Fabric, host: Probe) -> Vec<(u16, Gid)> {
    let mut seen = Vec::new();
    while let Some(datagram) = host.receive(fabric) {
        let mut mad = *SaMad::of(&datagram.mad);
        assert_eq!(mad.header.method, Method::REPORT);
        let Report { notice, .. } = mad.read();
        seen.extend(
            Some((notice.number.get().0, notice.gid())).filter(|(number, _)| *number < 128),
        );
        mad.header.respond(Status::OK);
        host.tell_administrator(fabric, &mad);
    }
    seen
}

#[test]
fn a_service_is_listed_until_it_is_deleted_or_its_lease_ends() {
    let (mut fabric, [server, client]) = probed(fat_tree(1, 1, 2), ["host0", "host1"]);
    let service = |id, lease: u32| ServiceRecord {
        id: ServiceId(id).into(),
        gid: server.gid(),
        lease: lease.into(),
        ..ServiceRecord::default()
    };
    assert_eq!(
        server.ask(&mut fabric, Method::SET, 1, &service(1, 0)),
        Err(Status::TOO_FEW_COMPONENTS)
    );
    let lasting = server
        .ask(&mut fabric, Method::SET, ID_AND_GID, &service(1, 0))
        .unwrap();
    let brief = server
        .ask(
            &mut fabric,
            Method::SET,
            ID_AND_GID | LEASE,
            &service(2, 10),
        )
        .unwrap();
    assert_eq!(client.table(&mut fabric, 0, &lasting), [lasting, brief]);
    assert_eq!(
        client.ask(&mut fabric, Method::GET, 1, &service(2, 0)),
        Ok(brief)
    );

    fabric.run_for(Duration::from_secs(11));
    assert_eq!(client.table(&mut fabric, 0, &lasting), [lasting]);
    assert_eq!(
        server.ask(&mut fabric, Method::DELETE, ID_AND_GID, &lasting),
        Ok(lasting)
    );
    assert_eq!(
        server.ask(&mut fabric, Method::DELETE, ID_AND_GID, &lasting),
        Err(Status::NO_RECORDS)
    );
}

#[test]
fn a_subscriber_hears_of_ports_and_groups_until_it_cancels() {
    let (mut fabric, [watcher, other]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    watcher
        .ask(
            &mut fabric,
            Method::SET,
            0,
            &subscription(TrapNumber::ANY, true),
        )
        .unwrap();
    let group = other
        .create(&mut fabric, Gid::ZERO, JoinState::FULL)
        .unwrap()
        .group_gid;
    assert_eq!(reports(&mut fabric, watcher), [(66, group)]);
    fabric.cut(other.end()).unwrap();
    assert_eq!(
        reports(&mut fabric, watcher),
        [(67, group), (65, other.gid())]
    );
    fabric.restore(other.end()).unwrap();
    assert_eq!(reports(&mut fabric, watcher), [(64, other.gid())]);

    watcher
        .ask(
            &mut fabric,
            Method::SET,
            0,
            &subscription(TrapNumber::ANY, false),
        )
        .unwrap();
    fabric.cut(other.end()).unwrap();
    assert_eq!(reports(&mut fabric, watcher), []);
}

#[test]
fn an_unacknowledged_report_is_repeated_a_few_times() {
    let (mut fabric, [watcher, other]) = probed(fat_tree(1, 1, 2), ["host0", "host1"]);
    let wanted = subscription(TrapNumber::GID_OUT_OF_SERVICE, true);
    watcher.ask(&mut fabric, Method::SET, 0, &wanted).unwrap();
    fabric.cut(other.end()).unwrap();
    settle(&mut fabric);
    let inbox = &watcher.state(&mut fabric).inbox;
    assert!(inbox.len() == 4 && inbox.iter().all(|report| *report == inbox[0]));
}
