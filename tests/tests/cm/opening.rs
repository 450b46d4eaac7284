//! Setting connections up, and failing to.

use tavor_ib::mad::cm::{ReadyToUse, Receipt, Reject, Reply, Request, Subject};
use tavor_ib::mad::{Attribute, Class};
use tavor_ib::verbs::{Control, Part, Pool, Queues, Region, RemoteAccess, Service, Status, Tag};
use tavor_ib::{Duration, Mtu, PKey, Qpn, ServiceId};
use tavor_ulp::cm::Cause::{Rejected, TimedOut};
use tavor_ulp::cm::EventKind::{Closed, Established, Replied, Requested};
use tavor_ulp::cm::{Listen, RejectReason};
use tavor_ulp::sa::PathQuery;
use tavor_ulp::{Error, Path, Token};

use crate::rig::{LONG, PORT, Rig, SERVICE, find_path, port};

#[test]
fn a_connection_carries_private_data_tokens_and_messages() {
    let mut rig = Rig::new();
    let (client, server, path) = (rig.client, rig.server, rig.path);
    let mut asking = rig.bed[client].endpoint();
    asking.private_data = &[1; 92];
    let active = rig.connect_with(client, &path, &asking);

    let event = rig
        .bed
        .wait_for(LONG, |bed| bed[server].cx().next_connection_event());
    let event = event.unwrap();
    assert_eq!((event.kind, event.token), (Requested, Token(7)));
    let cx = rig.bed[server].cx();
    let peer = cx.peer(event.connection).unwrap();
    assert_eq!(
        (peer.service, peer.qpn, peer.private_data),
        (SERVICE, asking.qpn, &[1; 92][..])
    );
    assert_eq!(
        (peer.path.remote_gid, peer.path.remote_lid),
        (path.local_gid, path.local_lid)
    );
    assert_eq!(peer.path.mtu, Mtu::Bytes1024);

    let mut answering = rig.bed[server].endpoint();
    answering.private_data = b"welcome";
    let passive = rig.accept_with(server, event.connection, &answering);
    rig.confirm(active);
    let cx = rig.bed[client].cx();
    let data = cx.peer(active.connection).unwrap().private_data;
    assert_eq!((&data[..8], data.len()), (&b"welcome\0"[..], 196));
    let event = rig
        .bed
        .wait_for(LONG, |bed| bed[server].cx().next_connection_event());
    assert_eq!(
        event.map(|e| (e.kind, e.token)).unwrap(),
        (Established, Token(2))
    );
    rig.exchange(active, passive);

    let request = rig.sent::<Request>()[0].header.transaction;
    assert_eq!(rig.sent::<Reply>()[0].header.transaction, request);
    assert_eq!(rig.sent::<ReadyToUse>()[0].header.transaction, request);
    let node = &rig.bed[server];
    assert_eq!(node.management.poll_at(&node.device), node.device.poll_at());
    rig.finish();
}

#[test]
fn a_request_goes_to_the_server_and_not_to_the_subnet_manager() {
    let mut rig = Rig::new();
    let requests = rig.bed.fabric().tap(|packet| {
        let headers = packet
            .headers()
            .filter(|_| packet.is_mad(Class::CONNECTION, Request::ID))?;
        Some((headers.lrh.destination(), headers.bth.destination()))
    });
    rig.establish();
    let server = port(&mut rig.bed, rig.server);
    assert_ne!(server.lid, server.manager_lid);
    assert_eq!(
        requests.try_iter().collect::<Vec<_>>(),
        [(server.lid, Qpn::GENERAL)]
    );
    rig.finish();
}

#[test]
fn read_depths_are_the_lesser_of_both_ends_and_reads_work() {
    let mut rig = Rig::new();
    let (client, server, path) = (rig.client, rig.server, rig.path);
    let mut asking = rig.bed[client].endpoint();
    (
        asking.options.initiator_depth,
        asking.options.responder_resources,
    ) = (255, 1);
    let active = rig.connect_with(client, &path, &asking);
    let request = rig.expect(server, Requested);
    let mut answering = rig.bed[server].endpoint();
    (
        answering.options.responder_resources,
        answering.options.access,
    ) = (2, RemoteAccess::READ);
    let passive = rig.accept_with(server, request, &answering);
    rig.confirm(active);
    for (end, depths) in [(active, (2, 1)), (passive, (1, 2))] {
        let cx = rig.bed[end.host].cx();
        let peer = cx.peer(end.connection).unwrap();
        assert_eq!((peer.initiator_depth, peer.responder_resources), depths);
    }

    let node = &mut rig.bed[server];
    let part = Part::prefix(node.pool.take().unwrap(), 4);
    let mut region = Control::grant(&mut node.device, part, RemoteAccess::READ).unwrap();
    region.write(0, b"read").unwrap();
    let node = &mut rig.bed[client];
    let into = Part::prefix(node.pool.take().unwrap(), 4);
    Queues::read(&mut node.device, active.qp, into, region.remote(), Tag(0)).unwrap();
    assert_eq!(rig.completion(client), Ok(b"read".to_vec()));
    let node = &mut rig.bed[server];
    let buffer = Control::revoke(&mut node.device, region).unwrap();
    node.pool.put(buffer).unwrap();
    rig.finish();
}

#[test]
fn an_unreliable_connection_needs_a_listener_of_its_transport() {
    let mut rig = Rig::new();
    let (client, server, path) = (rig.client, rig.server, rig.path);
    let refused = rig.bed[client].endpoint_of(Service::Uc);
    let refused = rig.connect_with(client, &path, &refused);
    rig.expect(client, Closed(Rejected(RejectReason::INVALID_TRANSPORT)));
    rig.bed[client].cx().release(refused.connection);
    assert_eq!(rig.completion(client), Err(Status::Flushed));

    let mut listen = Listen::new(SERVICE);
    listen.transport = Service::Uc;
    rig.bed[server].cx().unlisten(rig.listener);
    rig.bed[server].cx().listen(&listen, Token(0)).unwrap();
    let [asking, answering] = [client, server].map(|host| rig.bed[host].endpoint_of(Service::Uc));
    let active = rig.connect_with(client, &path, &asking);
    let request = rig.expect(server, Requested);
    let passive = rig.accept_with(server, request, &answering);
    rig.confirm(active);
    rig.expect(server, Established);
    rig.exchange(active, passive);
    rig.finish();
}

#[test]
fn a_host_connects_to_itself() {
    let mut rig = Rig::new();
    let (host, query) = (rig.server, PathQuery::new(PORT, rig.path.remote_gid));
    let (path, endpoint) = (
        find_path(&mut rig.bed, host, &query),
        rig.bed[host].endpoint(),
    );
    let active = rig.connect_with(host, &path, &endpoint);
    let passive = rig.accept(host);
    rig.confirm(active);
    assert_eq!(rig.expect(host, Established), passive.connection);
    rig.exchange(active, passive);
    rig.finish();
}

#[test]
fn crossing_requests_make_two_connections() {
    let mut rig = Rig::new();
    let (client, server) = (rig.client, rig.server);
    rig.bed[client]
        .cx()
        .listen(&Listen::new(SERVICE), Token(0))
        .unwrap();
    let back = find_path(
        &mut rig.bed,
        server,
        &PathQuery::new(PORT, rig.path.local_gid),
    );
    let endpoint = rig.bed[server].endpoint();
    let actives = [rig.connect(), rig.connect_with(server, &back, &endpoint)];
    let passives = [rig.accept(server), rig.accept(client)];
    for active in actives {
        rig.expect(active.host, Replied);
    }
    for (active, passive) in actives.into_iter().zip(passives) {
        rig.bed[active.host]
            .cx()
            .confirm(active.connection)
            .unwrap();
        assert_eq!(rig.expect(active.host, Established), active.connection);
        assert_eq!(rig.expect(passive.host, Established), passive.connection);
        rig.exchange(active, passive);
    }
    rig.finish();
}

#[test]
fn a_rejection_brings_its_reason_and_data_even_if_several_are_lost() {
    let mut rig = Rig::new();
    rig.lose(Reject::ID, 5);
    let active = rig.connect();
    let request = rig.expect(rig.server, Requested);
    let mut cx = rig.bed[rig.server].cx();
    let too_long = cx.reject(request, RejectReason::CONSUMER, &[0; 149]);
    assert_eq!(too_long, Err(Error::TooLong { limit: 148 }));
    cx.reject(request, RejectReason::CONSUMER, b"busy").unwrap();
    assert_eq!(cx.confirm(request), Err(Error::Stale));

    rig.expect(rig.client, Closed(Rejected(RejectReason::CONSUMER)));
    let cx = rig.bed[rig.client].cx();
    assert!(
        cx.peer(active.connection)
            .unwrap()
            .private_data
            .starts_with(b"busy\0")
    );
    assert_eq!(rig.sent::<Request>().len(), 6);
    rig.expect_nothing(rig.server, LONG);
    rig.finish();
}

#[test]
fn the_requester_can_refuse_the_reply() {
    let mut rig = Rig::new();
    let active = rig.connect();
    rig.accept(rig.server);
    rig.expect(rig.client, Replied);
    let mut cx = rig.bed[rig.client].cx();
    cx.reject(active.connection, RejectReason::CONSUMER, &[])
        .unwrap();
    rig.expect(rig.server, Closed(Rejected(RejectReason::CONSUMER)));
    assert_eq!(rig.completion(rig.server), Err(Status::Flushed));
    assert_eq!(
        rig.sent::<Reject>()[0].read::<Reject>().subject,
        Subject::REPLY
    );
    rig.finish();
}

#[test]
fn a_full_backlog_refuses_and_a_decision_makes_room() {
    let mut rig = Rig::new();
    let mut listen = Listen::new(SERVICE);
    listen.backlog = 1;
    rig.bed[rig.server].cx().unlisten(rig.listener);
    rig.bed[rig.server].cx().listen(&listen, Token(0)).unwrap();
    let (first, second) = (rig.connect(), rig.connect());
    let refused = rig.expect(rig.client, Closed(Rejected(RejectReason::NO_RESOURCES)));
    assert_eq!(refused, second.connection);
    rig.bed[rig.client].cx().release(refused);
    rig.accept(rig.server);
    rig.confirm(first);
    rig.expect(rig.server, Established);
    rig.establish();
    rig.finish();
}

#[test]
fn unlistening_refuses_unseen_and_later_requests() {
    let mut rig = Rig::new();
    rig.connect();
    rig.bed.run_for(Duration::from_millis(10));
    rig.bed[rig.server].cx().unlisten(rig.listener);
    rig.connect();
    for _ in 0..2 {
        rig.expect(rig.client, Closed(Rejected(RejectReason::INVALID_SERVICE)));
    }
    rig.expect_nothing(rig.server, LONG);
    rig.finish();
}

#[test]
fn receipts_keep_a_slow_decision_alive_at_both_ends() {
    let mut rig = Rig::new();
    let slow = Duration::from_secs(60);
    let active = rig.connect();
    rig.expect_nothing(rig.client, slow);
    let passive = rig.accept(rig.server);
    rig.expect_nothing(rig.server, slow);
    rig.confirm(active);
    rig.expect(rig.server, Established);
    rig.exchange(active, passive);
    let mut subjects: Vec<_> = rig
        .sent::<Receipt>()
        .iter()
        .map(|m| m.read::<Receipt>().subject)
        .collect();
    subjects.dedup();
    assert_eq!(subjects, [Subject::REQUEST, Subject::REPLY]);
    rig.finish();
}

#[test]
fn deferring_spares_the_peer_its_repeats() {
    let mut rig = Rig::new();
    rig.connect();
    let request = rig.expect(rig.server, Requested);
    rig.bed[rig.server].cx().defer(request).unwrap();
    rig.expect_nothing(rig.client, Duration::from_secs(15));
    assert_eq!(rig.sent::<Request>().len(), 1);
    rig.finish();
}

#[test]
fn an_unanswered_request_is_repeated_unchanged_and_then_given_up() {
    let mut rig = Rig::new();
    rig.lose(Request::ID, u64::MAX);
    let start = rig.bed.now();
    rig.connect();
    rig.expect(rig.client, Closed(TimedOut));
    // Sixteen times T(18) and twice the built-in manager's packet lifetime, T(14).
    assert_eq!((rig.bed.now() - start).as_millis() / 100, 193);
    let requests = rig.sent::<Request>();
    assert_eq!(requests, [requests[0]; 16]);
    assert_eq!(rig.completion(rig.client), Err(Status::Flushed));
    rig.finish();
}

#[test]
fn when_every_reply_is_lost_both_ends_give_up() {
    let mut rig = Rig::new();
    rig.lose(Reply::ID, u64::MAX);
    rig.lose(Reject::ID, u64::MAX);
    rig.connect();
    rig.accept(rig.server);
    rig.expect(rig.server, Closed(TimedOut));
    rig.expect(rig.client, Closed(TimedOut));
    rig.finish();
}

#[test]
fn a_withdrawn_request_is_found_by_the_requesters_guid() {
    let mut rig = Rig::new();
    let active = rig.connect();
    let request = rig.expect(rig.server, Requested);
    rig.bed[rig.client].cx().release(active.connection);
    rig.expect(rig.server, Closed(Rejected(RejectReason::TIMEOUT)));
    let endpoint = rig.bed[rig.server].endpoint();
    let mut cx = rig.bed[rig.server].cx();
    assert_eq!(
        cx.accept(request, &endpoint, Token(0)),
        Err(Error::WrongState)
    );
    assert_eq!(cx.reject(request, RejectReason::CONSUMER, &[]), Ok(()));

    // One that is withdrawn before the listener has looked is never seen.
    let active = rig.connect();
    rig.bed.run_for(Duration::from_millis(10));
    rig.bed[rig.client].cx().release(active.connection);
    rig.expect_nothing(rig.server, LONG);
    rig.finish();
}

#[test]
fn each_repeated_reply_draws_another_rtu() {
    let mut rig = Rig::new();
    rig.lose(ReadyToUse::ID, 2);
    let (active, passive) = rig.establish();
    assert_eq!(
        (rig.sent::<Reply>().len(), rig.sent::<ReadyToUse>().len()),
        (3, 3)
    );
    rig.expect_nothing(rig.client, LONG);
    rig.expect_nothing(rig.server, Duration::ZERO);
    rig.exchange(active, passive);
    rig.finish();
}

#[test]
fn data_ahead_of_the_rtu_establishes_the_passive_end() {
    let mut rig = Rig::new();
    rig.lose(ReadyToUse::ID, u64::MAX);
    let (active, passive) = rig.handshake();
    rig.exchange(active, passive);
    rig.expect(rig.server, Established);
    rig.expect_nothing(rig.server, LONG);
    assert_eq!(rig.sent::<Reply>().len(), 1);
    rig.finish();
}

#[test]
fn the_client_can_say_that_data_has_arrived() {
    let mut rig = Rig::new();
    rig.lose(ReadyToUse::ID, u64::MAX);
    let (active, passive) = rig.handshake();
    rig.bed[rig.server].cx().data_arrived(passive.connection);
    rig.exchange(passive, active);
    rig.expect(rig.server, Established);
    rig.finish();
}

#[test]
fn impossible_calls_are_refused_and_leave_the_queue_pair_usable() {
    let mut rig = Rig::new();
    rig.unplug_second_port();
    let (client, path) = (rig.client, rig.path);
    let endpoint = rig.bed[client].endpoint();
    let mut cx = rig.bed[client].cx();
    let mut connect = |path: Path, endpoint| cx.connect(&path, SERVICE, &endpoint, Token(0)).err();
    let mut wordy = endpoint;
    wordy.private_data = &[0; 93];
    assert_eq!(connect(path, wordy), Some(Error::TooLong { limit: 92 }));
    assert_eq!(
        connect(
            Path {
                pkey: PKey(0x8123),
                ..path
            },
            endpoint
        ),
        Some(Error::NotInPartition)
    );
    assert_eq!(
        connect(
            Path {
                port: tavor_ib::PortNumber::TWO,
                ..path
            },
            endpoint
        ),
        Some(Error::PortDown)
    );
    assert_eq!(
        connect(
            Path {
                local_lid: path.remote_lid,
                ..path
            },
            endpoint
        ),
        Some(Error::Stale)
    );
    cx.listen(&Listen::new(ServiceId(9)), Token(0)).unwrap();
    assert_eq!(
        cx.listen(&Listen::new(ServiceId(9)), Token(0)),
        Err(Error::ServiceInUse)
    );

    let active = rig.connect_with(client, &path, &endpoint);
    assert_eq!(
        rig.bed[client].cx().confirm(active.connection),
        Err(Error::WrongState)
    );
    let passive = rig.accept(rig.server);
    rig.confirm(active);
    rig.exchange(active, passive);
    rig.finish();
}
