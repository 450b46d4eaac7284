//! A peer that writes its own messages, with the driver alone.

use tavor_hca::Profile;
use tavor_ib::mad::cm::{
    self, AlternatePathReply, CommunicationId, DisconnectReply, DisconnectRequest, Ids,
    LoadAlternatePath, ReadyToUse, Receipt, Reject, Reply, Request, ServiceReply, ServiceRequest,
};
use tavor_ib::mad::{Attribute, AttributeId, Class, Header, Mad, Method, Status, TransactionId};
use tavor_ib::verbs::{AddressVector, Control, MadAddress};
use tavor_ib::{Duration, Gid, Guid, Lid, PKey, PKeyIndex, QKey, Qpn, ServiceId};
use tavor_sim::host::{HostId, VerbsHost};
use tavor_sim::machine::MachineConfig;
use tavor_ulp::cm::Cause::{Disconnected, Stale, TimedOut};
use tavor_ulp::cm::EventKind::{Closed, Established, Requested};
use tavor_ulp::cm::RejectReason;

use crate::rig::{End, LONG, PORT, Rig};

const MOMENT: Duration = Duration::from_millis(1);

struct Script {
    rig: Rig,
    peer: HostId<VerbsHost>,
    /// A valid request from the peer to the server.
    request: Request,
}

impl Script {
    fn new() -> Self {
        let mut rig = Rig::new();
        rig.establish();
        let machine = rig.bed.machine(&MachineConfig::default()).unwrap();
        let peer = rig
            .bed
            .add(VerbsHost::boot(machine, &Profile::default()).unwrap());
        rig.bed.run_until_up().unwrap();
        rig.bed.run_for(Duration::from_secs(1));
        let port = Control::query_port(&mut rig.bed[peer].device, PORT).unwrap();
        let mut request: Request = rig.sent::<Request>()[0].read();
        request.guid.set(Guid(0x5c21));
        (request.primary.local_lid, request.primary.local_gid) = (port.lid.into(), port.gid);
        Self { rig, peer, request }
    }

    /// Sends `mad` to the server, and gives all that comes back at once.
    fn tell(&mut self, mad: &Mad) -> Vec<Mad> {
        let route = AddressVector::new(PORT, self.rig.path.remote_lid);
        let to = MadAddress::new(route, PKeyIndex::new(0));
        Control::send_mad(&mut self.rig.bed[self.peer].device, &to, mad.bytes()).unwrap();
        self.heard()
    }

    fn heard(&mut self) -> Vec<Mad> {
        self.rig.bed.run_for(MOMENT);
        let (device, mut mad) = (&mut self.rig.bed[self.peer].device, Mad::default());
        std::iter::from_fn(|| Control::receive_mad(device, mad.bytes_mut()).map(|_| mad)).collect()
    }

    fn say(&mut self, body: &impl Attribute) -> Vec<Mad> {
        self.tell(&cm::message(TransactionId(5), body))
    }

    fn ask(&mut self) -> Vec<Mad> {
        let request = self.request;
        self.say(&request)
    }

    /// Accepts the request that was made, and gives the IDs as the peer sends them.
    fn accept(&mut self) -> (End, Reply) {
        let end = self.rig.accept(self.rig.server);
        (end, only(self.heard()))
    }

    fn establish(&mut self) -> (End, Reply) {
        assert_eq!(self.ask(), []);
        let (end, reply) = self.accept();
        assert_eq!(
            self.say(&ReadyToUse {
                ids: reply.ids.swapped(),
                ..Default::default()
            }),
            []
        );
        self.rig.expect(self.rig.server, Established);
        (end, reply)
    }
}

#[track_caller]
fn only<A: Attribute>(mads: Vec<Mad>) -> A {
    let kinds: Vec<_> = mads.iter().map(|mad| mad.header.attribute.get()).collect();
    assert_eq!(kinds, [A::ID]);
    mads[0].read()
}

fn disconnect(reply: &Reply) -> DisconnectRequest {
    DisconnectRequest {
        ids: reply.ids.swapped(),
        remote_qpn: reply.qpn,
        ..Default::default()
    }
}

#[test]
fn a_repeated_request_is_never_a_second_connection_nor_stale() {
    let mut script = Script::new();
    let server = script.rig.server;
    assert_eq!(script.ask(), []);
    only::<Receipt>(script.ask());
    let (end, reply) = script.accept();
    assert_eq!(only::<Reply>(script.ask()), reply);
    script.say(&ReadyToUse {
        ids: reply.ids.swapped(),
        ..Default::default()
    });
    script.rig.expect(server, Established);
    assert_eq!(script.ask(), []);

    only::<DisconnectReply>(script.say(&disconnect(&reply)));
    script.rig.expect(server, Closed(Disconnected));
    script.rig.bed[server].cx().release(end.connection);
    assert_eq!(script.ask(), []);
    only::<DisconnectReply>(script.say(&disconnect(&reply)));
    script.rig.expect_nothing(server, LONG);
    script.rig.finish();
}

#[test]
fn a_new_request_for_a_connected_queue_pair_is_stale() {
    let mut script = Script::new();
    let (end, reply) = script.establish();
    script.request.id.set(CommunicationId(77));
    let [reject, teardown] = script.ask()[..] else {
        panic!("expected a REJ and a DREQ")
    };
    let reject: Reject = only(vec![reject]);
    assert_eq!(reject.reason.get(), RejectReason::STALE_CONNECTION);
    assert_eq!(reject.ids.remote.get(), CommunicationId(77));
    let teardown: DisconnectRequest = only(vec![teardown]);
    assert_eq!(
        (teardown.ids, teardown.remote_qpn),
        (reply.ids, script.request.qpn)
    );
    assert_eq!(script.rig.expect(end.host, Closed(Stale)), end.connection);
    script.rig.finish();
}

#[test]
fn a_disconnect_that_names_the_wrong_queue_pair_or_peer_ends_nothing() {
    let mut script = Script::new();
    let (end, reply) = script.establish();
    let mut wrong = disconnect(&reply);
    wrong.remote_qpn.set(Qpn::new(0x77));
    assert_eq!(script.say(&wrong), []);
    let mut wrong = disconnect(&reply);
    wrong.ids.local.set(CommunicationId(1));
    only::<DisconnectReply>(script.say(&wrong));
    script.rig.expect_nothing(end.host, LONG);
    script.rig.finish();
}

#[test]
fn a_request_that_cannot_be_served_is_rejected_with_the_reason() {
    let mut script = Script::new();
    let cases: [(fn(&mut Request), _); 8] = [
        (
            |r| r.service.set(ServiceId(1)),
            RejectReason::INVALID_SERVICE,
        ),
        (
            |r| r.transport.set_service(2),
            RejectReason::INVALID_TRANSPORT,
        ),
        (|r| r.flags.set_mtu(0), RejectReason::INVALID_MTU),
        (|r| r.flags.set_mtu(5), RejectReason::INVALID_MTU),
        (
            |r| r.primary.remote_gid = Gid::ZERO,
            RejectReason::INVALID_GID,
        ),
        (|r| r.pkey.set(PKey(0x8123)), RejectReason::INVALID_GID),
        (
            |r| r.primary.remote_lid.set(Lid(999)),
            RejectReason::INVALID_LID,
        ),
        (
            |r| r.primary.local_lid.set(Lid::FIRST_MULTICAST),
            RejectReason::INVALID_LID,
        ),
    ];
    for (spoil, reason) in cases {
        let mut request = script.request;
        spoil(&mut request);
        let reject: Reject = only(script.say(&request));
        assert_eq!(
            (reject.reason.get(), reject.ids.remote),
            (reason, request.id)
        );
    }
    let mut mad = cm::message(TransactionId(5), &script.request);
    mad.header.class_version = 1;
    assert_eq!(
        only::<Reject>(script.tell(&mad)).reason.get(),
        RejectReason::INVALID_CLASS_VERSION
    );
    let stray = Reply {
        ids: Ids::new(CommunicationId(1), CommunicationId(2)),
        ..Default::default()
    };
    assert_eq!(
        only::<Reject>(script.say(&stray)).reason.get(),
        RejectReason::INVALID_COMMUNICATION_ID
    );
    script.rig.expect_nothing(script.rig.server, MOMENT);
    script.rig.finish();
}

#[test]
fn a_request_whose_sender_vanishes_is_given_up() {
    let mut script = Script::new();
    script.ask();
    script.rig.expect(script.rig.server, Requested);
    script.rig.expect(script.rig.server, Closed(TimedOut));
    let reject: Reject = only(script.heard());
    let guid = Control::limits(&script.rig.bed[script.rig.server].device).node_guid;
    assert_eq!(
        (reject.reason.get(), reject.info_length >> 1),
        (RejectReason::TIMEOUT, 8)
    );
    assert_eq!(reject.info[..8], guid.0.to_be_bytes());
    script.rig.finish();
}

#[test]
fn alternate_paths_are_declined_and_datagram_services_are_named() {
    let mut script = Script::new();
    let (end, reply) = script.establish();
    let mut load = LoadAlternatePath {
        ids: reply.ids.swapped(),
        ..Default::default()
    };
    let answer: AlternatePathReply = only(script.say(&load));
    assert_eq!(
        (answer.status, answer.ids),
        (AlternatePathReply::UNSUPPORTED, reply.ids)
    );
    load.ids = reply.ids;
    assert_eq!(
        only::<AlternatePathReply>(script.say(&load)).status,
        AlternatePathReply::UNKNOWN_CONNECTION
    );

    let (service, qpn, qkey) = (ServiceId(0x0111_0007), Qpn::new(0x48), QKey(0x0123_4567));
    let question = ServiceRequest {
        id: 9.into(),
        service: service.into(),
        ..Default::default()
    };
    assert_eq!(
        only::<ServiceReply>(script.say(&question)).status,
        ServiceReply::UNKNOWN_SERVICE
    );
    script.rig.bed[end.host]
        .cx()
        .advertise(service, qpn, qkey)
        .unwrap();
    let answer: ServiceReply = only(script.say(&question));
    assert_eq!((answer.status, answer.id.get()), (ServiceReply::FOUND, 9));
    assert_eq!(
        (answer.service.get(), answer.qpn.get(), answer.qkey.get()),
        (service, qpn, qkey)
    );
    script.rig.finish();
}

#[test]
fn classes_that_nothing_serves_are_answered_only_where_an_answer_is_due() {
    let mut script = Script::new();
    let mut statuses = |class, method| {
        let header = Header::new(class, method, AttributeId(0x99), TransactionId(u64::MAX));
        let answers = script.tell(&Mad {
            header,
            ..Mad::default()
        });
        assert!(
            answers
                .iter()
                .all(|mad| mad.header.method == method.response())
        );
        assert!(
            answers
                .iter()
                .all(|mad| mad.header.transaction == header.transaction)
        );
        answers
            .iter()
            .map(|mad| mad.header.status.get())
            .collect::<Vec<_>>()
    };
    for class in [
        Class(0x06),
        Class(0x30),
        Class::CONNECTION,
        Class::ADMINISTRATION,
    ] {
        assert_eq!(
            statuses(class, Method::GET),
            [Status::UNSUPPORTED_ATTRIBUTE]
        );
        assert_eq!(
            statuses(class, Method::SET),
            [Status::UNSUPPORTED_ATTRIBUTE]
        );
        assert_eq!(statuses(class, Method::SEND), []);
        assert_eq!(statuses(class, Method::GET_RESPONSE), []);
    }
    assert_eq!(
        statuses(Class::ADMINISTRATION, Method::REPORT),
        [Status::OK]
    );
    script.rig.finish();
}

#[test]
fn damaged_messages_leave_the_server_serving() {
    let mut script = Script::new();
    let (server, mut random) = (script.rig.server, fastrand::Rng::with_seed(1));
    let mut known = vec![cm::message(TransactionId(5), &script.request)];
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut mad = known[if random.bool() {
            0
        } else {
            random.usize(..known.len())
        }];
        if mad != known[0] {
            let ids = mad.read::<ReadyToUse>().ids.swapped();
            mad = cm::message(
                TransactionId(5),
                &ReadyToUse {
                    ids,
                    ..Default::default()
                },
            );
            mad.header
                .attribute
                .set(AttributeId(random.u16(0x10..=0x1a)));
        }
        for _ in 0..random.usize(..6) {
            mad.data[random.usize(..100)] = random.u8(..);
        }
        known.extend(script.tell(&mad));
        while let Some(event) = script.rig.bed[server].cx().next_connection_event() {
            let node = &mut script.rig.bed[server];
            if event.kind == Requested {
                let endpoint = node.endpoint();
                accepted += node
                    .cx()
                    .accept(event.connection, &endpoint, event.token)
                    .iter()
                    .count();
            } else if event.kind != Established {
                node.cx().release(event.connection);
            }
        }
    }
    assert!(accepted > 20, "only {accepted} requests were sound enough");
    script.rig.bed.run_for(20 * LONG);
    while script.rig.bed[server]
        .cx()
        .next_connection_event()
        .is_some()
    {}
    let (active, passive) = script.rig.establish();
    script.rig.exchange(active, passive);
    script.rig.finish();
}
