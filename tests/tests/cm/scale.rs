//! Many connections, few slots, and loss.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use tavor_ib::mad::Attribute;
use tavor_ib::mad::cm::{Reply, Request};
use tavor_ib::{Duration, Lid};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_ulp::cm::Cause::{Disconnected, Rejected};
use tavor_ulp::cm::EventKind::{Closed, Established, Replied, Requested};
use tavor_ulp::cm::{Connection, RejectReason};
use tavor_ulp::{Error, Path, Sizes, Token};

use crate::node::Node;
use crate::rig::{LONG, Rig, SERVICE};

/// Whether each connection has closed, in an order that is the same in every run.
type Seen = HashMap<Connection, bool, BuildHasherDefault<DefaultHasher>>;

fn rig(connections: usize, seed: u64) -> Rig {
    let sizes = Sizes {
        connections,
        ..Sizes::default()
    };
    Rig::with(Fabric::builder().seed(seed).build().unwrap(), sizes)
}

/// Says yes to everything, and notes which connections have been established and then closed.
fn agree(node: &mut Node, closed: &mut Seen) {
    while let Some(event) = node.cx().next_connection_event() {
        match event.kind {
            Requested => {
                let endpoint = node.endpoint();
                node.cx()
                    .accept(event.connection, &endpoint, Token(0))
                    .unwrap();
            }
            Replied => node.cx().confirm(event.connection).unwrap(),
            Established => assert_eq!(closed.insert(event.connection, false), None),
            Closed(Disconnected) => {
                assert_eq!(closed.insert(event.connection, true), Some(false));
                node.cx().release(event.connection);
            }
            other => panic!("{other:?}"),
        }
    }
}

/// Opens `count` connections at once and then closes them at once.
fn open_and_close(rig: &mut Rig, count: usize) {
    let hosts = [rig.client, rig.server];
    for _ in 0..count {
        let node = &mut rig.bed[rig.client];
        let endpoint = node.endpoint();
        node.cx()
            .connect(&rig.path, SERVICE, &endpoint, Token(0))
            .unwrap();
    }
    let mut seen = [Seen::default(), Seen::default()];
    for closing in [false, true] {
        for &connection in seen[0].keys() {
            rig.bed[rig.client].cx().disconnect(connection);
        }
        let all_there = rig.bed.run_until(LONG, |bed| {
            hosts
                .iter()
                .zip(&mut seen)
                .for_each(|(&host, seen)| agree(&mut bed[host], seen));
            seen.iter()
                .all(|seen| seen.len() == count && seen.values().all(|&c| c == closing))
        });
        all_there.unwrap();
    }
}

#[test]
fn a_thousand_requests_at_once_overrun_nothing() {
    let mut rig = rig(1000, 0);
    open_and_close(&mut rig, 1000);
    assert_eq!(
        (rig.sent::<Request>().len(), rig.sent::<Reply>().len()),
        (1000, 1000)
    );
    rig.finish();
}

#[test]
fn every_connection_opens_and_closes_once_under_loss_and_duplication() {
    for seed in 0..8 {
        let mut rig = rig(40, seed);
        let late = Fault::delay(Duration::from_millis(1500));
        for fault in [Fault::drop(), Fault::duplicate(), Fault::reorder(), late] {
            rig.bed.fabric().inject(fault.rate(0.1));
        }
        open_and_close(&mut rig, 40);
        assert!(rig.sent::<Request>().len() > 40);
        rig.finish();
    }
}

#[test]
fn requests_to_a_dead_port_do_not_hold_up_others() {
    let mut rig = rig(64, 0);
    let dead = Path {
        remote_lid: Lid(999),
        ..rig.path
    };
    for _ in 0..40 {
        let endpoint = rig.bed[rig.client].endpoint();
        rig.connect_with(rig.client, &dead, &endpoint);
    }
    let start = rig.bed.now();
    rig.establish();
    assert!(rig.bed.now() - start < Duration::from_millis(100));
    rig.finish();
}

#[test]
fn released_connections_make_room_and_held_ones_do_not() {
    let mut rig = rig(1, 0);
    for _ in 0..20 {
        let ends: [_; 2] = rig.establish().into();
        let node = &mut rig.bed[rig.client];
        let endpoint = node.endpoint();
        assert_eq!(
            node.cx().connect(&rig.path, SERVICE, &endpoint, Token(0)),
            Err(Error::Full)
        );
        for end in ends {
            rig.bed[end.host].cx().release(end.connection);
            rig.bed[end.host].destroy(end.qp);
        }
    }
    // The server goes on holding this one, as it never hears that the client let go.
    let (active, _) = rig.establish();
    rig.lose(tavor_ib::mad::cm::DisconnectRequest::ID, u64::MAX);
    rig.bed[rig.client].cx().release(active.connection);
    rig.connect();
    rig.expect(rig.client, Closed(Rejected(RejectReason::NO_RESOURCES)));
    rig.finish();
}
