//! Ending connections, on purpose and otherwise.

use tavor_ib::mad::Attribute;
use tavor_ib::mad::cm::{DisconnectReply, DisconnectRequest, ReadyToUse, Reject, Request};
use tavor_ib::verbs::{Control, Event, Part, Pool, Queues, RemoteMemory, Status, Tag};
use tavor_ib::{Duration, PKey, RemoteKey};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Program;
use tavor_sim::manager::Partition;
use tavor_ulp::Sizes;
use tavor_ulp::cm::Cause::{Disconnected, PathLost, QpFailed, Rejected, Stale};
use tavor_ulp::cm::EventKind::{Closed, Established, Replied, TimewaitOver};
use tavor_ulp::cm::RejectReason;
use tavor_ulp::sa::PathQuery;

use crate::node::Node;
use crate::rig::{LONG, PORT, Rig, find_path};

#[test]
fn either_end_disconnects_and_both_flush() {
    for passive_first in [false, true] {
        let mut rig = Rig::new();
        let (active, passive) = rig.establish();
        let first = if passive_first { passive } else { active };
        rig.bed[first.host].cx().disconnect(first.connection);
        for end in [active, passive] {
            rig.expect(end.host, Closed(Disconnected));
            assert_eq!(rig.completion(end.host), Err(Status::Flushed));
        }
        let (requests, replies) = (
            rig.sent::<DisconnectRequest>(),
            rig.sent::<DisconnectReply>(),
        );
        assert_eq!((requests.len(), replies.len()), (1, 1));
        assert_eq!(
            requests[0].header.transaction,
            replies[0].header.transaction
        );
        assert_ne!(
            requests[0].header.transaction,
            rig.sent::<Request>()[0].header.transaction
        );
        rig.finish();
    }
}

#[test]
fn crossing_disconnects_close_each_end_once() {
    let mut rig = Rig::new();
    let ends: [_; 2] = rig.establish().into();
    for end in ends {
        rig.bed[end.host].cx().disconnect(end.connection);
    }
    for end in ends {
        rig.expect(end.host, Closed(Disconnected));
        rig.expect(end.host, TimewaitOver);
        rig.expect_nothing(end.host, LONG);
    }
    assert_eq!(
        (
            rig.sent::<DisconnectRequest>().len(),
            rig.sent::<DisconnectReply>().len()
        ),
        (2, 2)
    );
    rig.finish();
}

#[test]
fn a_queue_pair_serves_again_after_its_timewait() {
    let mut rig = Rig::new();
    let (client, path) = (rig.client, rig.path);
    let endpoint = rig.bed[client].endpoint();
    for _ in 0..2 {
        let active = rig.connect_with(client, &path, &endpoint);
        let passive = rig.accept(rig.server);
        rig.confirm(active);
        rig.expect(rig.server, Established);
        rig.exchange(active, passive);
        rig.bed[rig.server].cx().release(passive.connection);
        rig.expect(client, Closed(Disconnected));
        let closed = rig.bed.now();
        rig.expect(client, TimewaitOver);
        assert!(rig.bed.now() - closed >= 2 * path.lifetime.duration());
        rig.bed[client].cx().release(active.connection);
        Control::reset_qp(&mut rig.bed[client].device, active.qp, |_, _| {
            panic!("it held none")
        })
        .unwrap();
    }
    rig.finish();
}

#[test]
fn a_disconnect_for_a_forgotten_connection_is_still_answered() {
    let mut rig = Rig::new();
    let (active, passive) = rig.establish();
    rig.lose(DisconnectReply::ID, 1);
    rig.bed[rig.client].cx().disconnect(active.connection);
    rig.expect(rig.server, Closed(Disconnected));
    rig.expect(rig.server, TimewaitOver);
    rig.bed[rig.server].cx().release(passive.connection);
    assert_eq!(rig.sent::<DisconnectRequest>().len(), 1);

    rig.expect(rig.client, Closed(Disconnected));
    let (requests, replies) = (
        rig.sent::<DisconnectRequest>(),
        rig.sent::<DisconnectReply>(),
    );
    assert_eq!((requests.len(), replies.len()), (2, 2));
    assert_eq!(
        replies[1].header.transaction,
        requests[0].header.transaction
    );
    let ids = requests[0].read::<DisconnectRequest>().ids;
    assert_eq!(replies[1].read::<DisconnectReply>().ids, ids.swapped());
    rig.finish();
}

#[test]
fn a_disconnect_that_is_never_answered_ends_all_the_same() {
    let mut rig = Rig::new();
    let (active, _) = rig.establish();
    rig.lose(DisconnectRequest::ID, u64::MAX);
    rig.bed[rig.client].cx().disconnect(active.connection);
    rig.expect(rig.client, Closed(Disconnected));
    assert_eq!(rig.sent::<DisconnectRequest>().len(), 16);
    rig.expect(rig.client, TimewaitOver);
    rig.finish();
}

#[test]
fn a_disconnect_ahead_of_the_rtu_shows_that_the_connection_was_made() {
    let mut rig = Rig::new();
    rig.lose(ReadyToUse::ID, u64::MAX);
    let (active, _) = rig.handshake();
    rig.bed[rig.client].cx().disconnect(active.connection);
    rig.expect(rig.server, Established);
    rig.expect(rig.server, Closed(Disconnected));
    rig.expect(rig.client, Closed(Disconnected));
    rig.finish();
}

#[test]
fn a_reject_ends_the_active_end_in_each_state_after_the_reply() {
    let rejected = Closed(Rejected(RejectReason::CONSUMER));
    for stage in ["reply received", "established", "disconnecting"] {
        let mut rig = Rig::new();
        rig.lose(ReadyToUse::ID, u64::MAX);
        rig.lose(DisconnectRequest::ID, u64::MAX);
        let (active, passive) = (rig.connect(), rig.accept(rig.server));
        if stage == "reply received" {
            rig.expect(rig.client, Replied);
        } else {
            rig.confirm(active);
        }
        let disconnecting = stage == "disconnecting";
        if disconnecting {
            rig.bed[rig.client].cx().disconnect(active.connection);
        }
        let start = rig.bed.now();
        rig.bed[rig.server].cx().release(passive.connection);
        rig.expect(
            rig.client,
            if disconnecting {
                Closed(Disconnected)
            } else {
                rejected
            },
        );
        assert!(
            rig.bed.now() - start < Duration::from_millis(100),
            "{stage}"
        );
        assert_eq!(rig.completion(rig.client), Err(Status::Flushed));
        rig.expect(rig.client, TimewaitOver);
        rig.finish();
    }
}

#[test]
fn a_rebooted_client_gets_through_once_its_old_connection_is_torn_down() {
    // The second reuses the first boot's seed, and with it the connection's ID.
    for seed in [2, 1] {
        let mut rig = Rig::new();
        let (_, old) = rig.establish();
        let machine = rig.bed.crash(rig.client).unwrap();
        rig.client = rig
            .bed
            .add(Node::boot(machine, Sizes::default(), seed).unwrap());
        rig.bed.run_until_up().unwrap();

        let active = rig.connect();
        assert_eq!(rig.expect(rig.server, Closed(Stale)), old.connection);
        rig.bed[rig.server].cx().release(old.connection);
        assert_eq!(rig.completion(rig.server), Err(Status::Flushed));
        let passive = rig.accept(rig.server);
        rig.confirm(active);
        rig.exchange(active, passive);

        let requests: Vec<Request> = rig.sent::<Request>().iter().map(|mad| mad.read()).collect();
        let [before, refused, accepted] = requests[..] else {
            panic!("{requests:?}")
        };
        assert_eq!([refused.qpn, accepted.qpn], [before.qpn; 2]);
        assert_eq!(refused.id == before.id, seed == 1);
        assert_ne!(refused.psn, before.psn);
        let reject: Reject = rig.sent::<Reject>()[0].read();
        assert_eq!(reject.reason.get(), RejectReason::STALE_CONNECTION);
        assert_eq!(
            (
                rig.sent::<DisconnectRequest>().len(),
                rig.sent::<DisconnectReply>().len()
            ),
            (1, 1)
        );
        rig.finish();
    }
}

#[test]
fn a_rebooted_servers_reply_shows_that_the_old_connection_is_stale() {
    let mut rig = Rig::new();
    let (old, _) = rig.establish();
    let machine = rig.bed.crash(rig.server).unwrap();
    rig.server = rig
        .bed
        .add(Node::boot(machine, Sizes::default(), 2).unwrap());
    rig.bed.run_until_up().unwrap();
    let listen = tavor_ulp::cm::Listen::new(crate::rig::SERVICE);
    rig.bed[rig.server]
        .cx()
        .listen(&listen, tavor_ulp::Token(0))
        .unwrap();

    let active = rig.connect();
    let refused = rig.accept(rig.server);
    assert_eq!(rig.expect(rig.client, Closed(Stale)), old.connection);
    rig.expect(rig.server, Closed(Rejected(RejectReason::STALE_CONNECTION)));
    for end in [old, refused] {
        rig.bed[end.host].cx().release(end.connection);
        rig.bed[end.host].destroy(end.qp);
    }
    let passive = rig.accept(rig.server);
    rig.confirm(active);
    rig.exchange(active, passive);
    rig.finish();
}

#[test]
fn a_connection_outlives_a_link_flap_and_a_restart_of_the_subnet_manager() {
    let mut rig = Rig::new();
    let (active, passive) = rig.establish();
    let cable = rig.cable(rig.client);
    rig.bed.fabric().cut(cable).unwrap();
    rig.expect_nothing(rig.client, Duration::from_secs(1));
    rig.bed.fabric().restore(cable).unwrap();
    rig.bed.fabric().manager_mut().unwrap().restart();
    rig.expect_nothing(rig.client, Duration::from_secs(30));
    rig.exchange(active, passive);
    rig.finish();
}

#[test]
fn a_new_lid_ends_the_ports_connections_and_tells_their_peers() {
    let mut rig = Rig::new();
    rig.establish();
    let mut fabric = rig.bed.fabric();
    let manager = fabric.manager_mut().unwrap();
    let lid = manager.unused_lid().unwrap();
    manager.assign_lid(rig.path.local_gid.guid(), lid).unwrap();
    drop(fabric);
    rig.expect(rig.client, Closed(PathLost));
    rig.expect(rig.server, Closed(Disconnected));
    rig.finish();
}

#[test]
fn losing_a_partition_ends_only_its_connections() {
    let (pkey, fabric) = (PKey(0x8042), Fabric::builder());
    let mut rig = Rig::with(fabric.partition(pkey).build().unwrap(), Sizes::default());
    let kept = rig.establish();
    let query = PathQuery {
        pkey,
        ..PathQuery::new(PORT, rig.path.remote_gid)
    };
    rig.path = find_path(&mut rig.bed, rig.client, &query);
    let (active, passive) = rig.establish();
    rig.exchange(active, passive);

    let other = Partition::full(PKey(0x8043));
    rig.bed
        .fabric()
        .manager_mut()
        .unwrap()
        .set_partition(other)
        .unwrap();
    rig.expect_nothing(rig.client, Duration::from_secs(1));
    rig.bed
        .fabric()
        .manager_mut()
        .unwrap()
        .remove_partition(pkey)
        .unwrap();
    for end in [active, passive] {
        assert_eq!(rig.expect(end.host, Closed(PathLost)), end.connection);
    }
    rig.exchange(kept.0, kept.1);
    rig.finish();
}

#[test]
fn a_queue_pair_that_the_peer_fails_ends_its_connection() {
    let mut rig = Rig::new();
    let (active, _) = rig.establish();
    let node = &mut rig.bed[rig.client];
    let data = Some(Part::prefix(node.pool.take().unwrap(), 8));
    let nowhere = RemoteMemory {
        address: 0,
        key: RemoteKey(1),
    };
    Queues::write(&mut node.device, active.qp, data, nowhere, Tag(0)).unwrap();
    rig.expect(rig.server, Closed(QpFailed));
    rig.expect(rig.client, Closed(Disconnected));
    let mut events = std::iter::from_fn(|| rig.bed[rig.server].management.next_event());
    assert!(events.any(|e| matches!(e, Event::InvalidRequest(_) | Event::AccessViolation(_))));
    rig.finish();
}

#[test]
fn shutting_down_tells_every_peer() {
    let mut rig = Rig::new();
    for _ in 0..12 {
        rig.establish();
    }
    Box::new(rig.bed.remove(rig.client)).shut_down().unwrap();
    for _ in 0..12 {
        rig.expect(rig.server, Closed(Disconnected));
    }
    rig.finish();
}
