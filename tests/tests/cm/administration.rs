//! Path lookups, multicast memberships and plain requests.

use std::sync::mpsc::Receiver;

use tavor_ib::mad::admin::{McMemberRecord, PathRecord, SaMad};
use tavor_ib::mad::{
    Attribute, AttributeId, Class, ClassPortInfo, Header, Mad, Method, Status, TransactionId,
};
use tavor_ib::verbs::MadAddress;
use tavor_ib::{Duration, Gid, Guid, Instant, Lid, Mtu, PKey, PKeyIndex, PortNumber, QKey, Qpn};
use tavor_sim::fabric::Fault;
use tavor_ulp::sa::{Failure, Group, Join, Membership, Outcome, PathQuery, Patience, Role};
use tavor_ulp::{Error, Sizes, Token};

use crate::rig::{LONG, PORT, Rig, outcome, port};

const SECOND: Duration = Duration::from_secs(1);
const BROADCAST: Join = Join {
    port: PORT,
    mgid: Gid(0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes()),
    pkey: PKey::DEFAULT,
    role: Role::Full,
    parameters: None,
};
const OTHER: Gid = Gid(0xff12_401b_ffff_0000_0000_0000_0000_0042_u128.to_be_bytes());

impl Rig {
    fn look_up(&mut self, query: &PathQuery) {
        self.bed[self.client]
            .cx()
            .find_path(query, Patience::DEFAULT, Token(3))
            .unwrap();
    }

    fn look_up_server(&mut self) {
        self.look_up(&PathQuery::new(PORT, self.path.remote_gid));
    }

    fn join(&mut self, join: &Join) -> Membership {
        self.bed[self.client]
            .cx()
            .join(join, Patience::DEFAULT, Token(4))
            .unwrap()
    }

    #[track_caller]
    fn outcome(&mut self) -> Outcome {
        outcome(&mut self.bed, self.client)
    }

    #[track_caller]
    fn group(&mut self) -> Result<Group, Failure> {
        match self.outcome() {
            Outcome::Group(group) => group,
            other => panic!("{other:?}"),
        }
    }

    /// The time and method of every request to the administrator from now on.
    fn watch_requests(&mut self) -> Receiver<(Instant, Method)> {
        self.bed.fabric().tap(|packet| {
            let header = packet.mad()?.header;
            let asks = header.class == Class::ADMINISTRATION && !header.method.is_response();
            asks.then_some((packet.time, header.method))
        })
    }

    /// Edits the administrator's next `count` answers.
    fn spoil(&mut self, count: u64, mut edit: impl FnMut(&mut SaMad) + Send + 'static) {
        let fault = Fault::rewrite(move |packet| {
            edit(SaMad::of_mut(packet.payload_mut(256).try_into().unwrap()));
        });
        let is_answer = |mad: &Mad| {
            mad.header.class == Class::ADMINISTRATION && mad.header.method.is_response()
        };
        let fault = fault.when(move |packet| packet.mad().is_some_and(is_answer));
        self.bed.fabric().inject(fault.times(count));
    }
}

fn methods(requests: &Receiver<(Instant, Method)>) -> Vec<Method> {
    requests.try_iter().map(|(_, method)| method).collect()
}

#[test]
fn a_lookup_ends_in_a_path_or_the_reason_for_none() {
    let mut rig = Rig::new();
    let [client, server] = [rig.client, rig.server].map(|host| port(&mut rig.bed, host));
    let path = rig.path;
    assert_eq!((path.local_lid, path.local_gid), (client.lid, client.gid));
    assert_eq!(
        (path.remote_lid, path.mtu, path.hop_limit),
        (server.lid, Mtu::Bytes2048, 0)
    );

    rig.look_up(&PathQuery::new(PORT, Gid::link_local(Guid(0xdead))));
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::NoRecord)));
    rig.unplug_second_port();
    rig.look_up(&PathQuery::new(PortNumber::TWO, server.gid));
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::PortDown)));
    rig.spoil(1, |mad| mad.header.status.set(Status::DENIED));
    rig.look_up_server();
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::Refused(0x0700))));
    rig.spoil(1, |mad| {
        mad.write(&PathRecord {
            destination_lid: Lid(0).into(),
            ..mad.read()
        })
    });
    rig.look_up_server();
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::Malformed)));
    rig.finish();
}

#[test]
fn busy_and_silence_are_retried_and_then_time_out() {
    let mut rig = Rig::new();
    let requests = rig.watch_requests();
    rig.spoil(3, |mad| mad.header.status.set(Status::BUSY));
    rig.look_up_server();
    assert_eq!(
        (rig.outcome(), methods(&requests).len()),
        (Outcome::Path(Ok(rig.path)), 4)
    );

    rig.bed.fabric().manager_mut().unwrap().stop();
    let start = rig.bed.now();
    rig.look_up_server();
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::TimedOut)));
    assert_eq!(
        ((rig.bed.now() - start).as_secs(), methods(&requests).len()),
        (11, 11)
    );
    rig.finish();
}

#[test]
fn a_redirected_request_is_repeated_where_the_answer_says() {
    let mut rig = Rig::new();
    let mut info = ClassPortInfo::default();
    info.redirect.lid.set(rig.path.remote_lid);
    (info.redirect.qpn, info.redirect.qkey) = (Qpn::GENERAL.into(), QKey::MANAGEMENT.into());
    rig.spoil(1, move |mad| {
        mad.write(&info);
        mad.header.status.set(Status::REDIRECT);
    });
    rig.look_up_server();
    // That is how the server, which is no administrator, declines it.
    assert_eq!(rig.outcome(), Outcome::Path(Err(Failure::Refused(0x000c))));
    rig.finish();
}

#[test]
fn a_cancelled_lookup_and_a_duplicated_answer_yield_nothing() {
    let mut rig = Rig::new();
    let twice =
        Fault::duplicate().when(|packet| packet.is_mad(Class::ADMINISTRATION, PathRecord::ID));
    rig.bed.fabric().inject(twice);
    let query = PathQuery::new(PORT, rig.path.remote_gid);
    let lookup = rig.bed[rig.client]
        .cx()
        .find_path(&query, Patience::DEFAULT, Token(1))
        .unwrap();
    rig.bed.step();
    rig.bed[rig.client].cx().cancel_lookup(lookup);
    rig.look_up_server();
    rig.bed.run_for(LONG);
    let mut cx = rig.bed[rig.client].cx();
    let tokens: Vec<_> = std::iter::from_fn(|| cx.next_answer())
        .map(|a| a.token)
        .collect();
    assert_eq!(tokens, [Token(3)]);
    rig.finish();
}

#[test]
fn a_lookup_follows_the_manager_to_its_new_lid() {
    let mut rig = Rig::new();
    let old = port(&mut rig.bed, rig.client).manager_lid;
    let to_old = Fault::drop().when(move |p| {
        p.is_mad(Class::ADMINISTRATION, PathRecord::ID) && p.packet.lrh().destination() == old
    });
    rig.bed.fabric().inject(to_old);
    rig.look_up_server();
    rig.bed.run_for(3 * SECOND);
    let mut fabric = rig.bed.fabric();
    let manager = fabric.manager_mut().unwrap();
    let (guid, lid) = (manager.port_guid().unwrap(), manager.unused_lid().unwrap());
    manager.assign_lid(guid, lid).unwrap();
    drop(fabric);
    assert_eq!(rig.outcome(), Outcome::Path(Ok(rig.path)));
    rig.finish();
}

#[test]
fn a_join_waits_out_an_administrator_that_is_late() {
    let mut rig = Rig::new();
    let deaf =
        Fault::drop().when(|packet| packet.is_mad(Class::ADMINISTRATION, McMemberRecord::ID));
    rig.bed.fabric().inject(deaf.times(15));
    rig.join(&BROADCAST);
    assert_eq!(rig.group(), Err(Failure::TimedOut));
    let group = rig.group().unwrap();
    assert_eq!(
        (group.parameters.qkey, group.parameters.mtu),
        (QKey(0x0b1b), Mtu::Bytes2048)
    );
    rig.finish();
}

#[test]
fn a_refused_join_backs_off_and_succeeds_once_the_group_exists() {
    let mut rig = Rig::new();
    rig.join(&BROADCAST);
    let parameters = Some(rig.group().unwrap().parameters);
    let requests = rig.watch_requests();
    let join = Join {
        mgid: OTHER,
        ..BROADCAST
    };
    rig.join(&join);
    for _ in 0..7 {
        std::assert_matches!(rig.group(), Err(Failure::Refused(_)));
    }
    let times: Vec<_> = requests.try_iter().map(|(time, _)| time).collect();
    let pauses: Vec<_> = times
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).as_secs())
        .collect();
    assert_eq!(pauses, [1, 2, 4, 8, 16, 16]);

    let create = Join { parameters, ..join };
    rig.bed[rig.server]
        .cx()
        .join(&create, Patience::DEFAULT, Token(0))
        .unwrap();
    let group = rig.group().unwrap();
    assert_eq!(outcome(&mut rig.bed, rig.server), Outcome::Group(Ok(group)));
    rig.finish();
}

#[test]
fn a_membership_is_renewed_after_a_restart_and_a_link_flap() {
    let mut rig = Rig::new();
    rig.join(&BROADCAST);
    let group = rig.group().unwrap();
    rig.bed.fabric().manager_mut().unwrap().restart();
    assert_eq!(rig.group(), Ok(group));
    rig.bed.run_for(LONG);
    rig.bed[rig.client].cx().next_answer();

    let cable = rig.cable(rig.client);
    rig.bed.fabric().cut(cable).unwrap();
    assert_eq!(rig.group(), Err(Failure::PortDown));
    rig.bed.run_for(LONG);
    rig.bed.fabric().restore(cable).unwrap();
    rig.bed.run_for(5 * SECOND);
    assert_eq!(rig.group(), Ok(group));
    rig.finish();
}

#[test]
fn the_port_leaves_a_group_only_with_its_last_membership() {
    let mut rig = Rig::new();
    let memberships = [rig.join(&BROADCAST), rig.join(&BROADCAST)];
    assert!(rig.group().is_ok() && rig.group().is_ok());
    let requests = rig.watch_requests();
    for (membership, sent) in memberships.into_iter().zip([&[][..], &[Method::DELETE]]) {
        rig.bed[rig.client].cx().leave(membership);
        rig.bed.run_for(LONG);
        assert_eq!(methods(&requests), sent);
    }
    assert_eq!(rig.bed[rig.client].cx().next_answer(), None);
    rig.finish();
}

#[test]
fn a_repeated_leave_cannot_undo_the_join_after_it() {
    let mut rig = Rig::new();
    let membership = rig.join(&BROADCAST);
    rig.group().unwrap();
    let requests = rig.watch_requests();
    let is_leave = |mad: &Mad| mad.header.method == Method::DELETE;
    rig.bed.fabric().inject(
        Fault::drop()
            .when(move |p| p.mad().is_some_and(is_leave))
            .times(1),
    );
    rig.bed[rig.client].cx().leave(membership);
    rig.join(&BROADCAST);
    rig.group().unwrap();
    rig.bed.run_for(LONG);
    assert_eq!(
        methods(&requests),
        [Method::DELETE, Method::DELETE, Method::SET]
    );
    rig.finish();
}

#[test]
fn a_leave_gives_up_its_slot_to_new_work() {
    let fabric = tavor_sim::fabric::Fabric::builder().build().unwrap();
    let mut rig = Rig::with(
        fabric,
        Sizes {
            queries: 1,
            ..Sizes::default()
        },
    );
    let membership = rig.join(&BROADCAST);
    rig.group().unwrap();
    let requests = rig.watch_requests();
    let mut cx = rig.bed[rig.client].cx();
    assert_eq!(
        cx.join(&BROADCAST, Patience::DEFAULT, Token(0)),
        Err(Error::Full)
    );
    cx.leave(membership);
    rig.look_up_server();
    assert_eq!(rig.outcome(), Outcome::Path(Ok(rig.path)));
    assert_eq!(methods(&requests), [Method::DELETE, Method::GET]);
    rig.finish();
}

#[test]
fn a_plain_request_brings_its_response_or_none() {
    let mut rig = Rig::new();
    let (client, attribute): (_, AttributeId) = (rig.client, ClassPortInfo::ID);
    let header = Header::new(Class::PERFORMANCE, Method::GET, attribute, TransactionId(0));
    let mut to = MadAddress::new(rig.path.address_vector(), PKeyIndex::new(0));
    for answered in [true, false] {
        let mad = Mad {
            header,
            ..Mad::default()
        };
        rig.bed[client]
            .cx()
            .request(&to, &mad, Patience::DEFAULT, Token(8))
            .unwrap();
        let response = rig
            .bed
            .wait_for(LONG, |bed| bed[client].cx().next_response())
            .unwrap();
        assert_eq!(response.token, Token(8));
        assert_eq!(
            response.mad.map(|mad| mad.header.status.get()),
            answered.then_some(Status::OK)
        );
        to.route.lid = Lid(999);
    }
    rig.finish();
}

#[test]
fn a_cancelled_request_brings_nothing_and_frees_its_slot() {
    let mut rig = Rig::new();
    let mad = Mad {
        header: Header::new(
            Class::PERFORMANCE,
            Method::GET,
            ClassPortInfo::ID,
            TransactionId(0),
        ),
        ..Mad::default()
    };
    let (client, to) = (
        rig.client,
        MadAddress::new(rig.path.address_vector(), PKeyIndex::new(0)),
    );
    let ask = |rig: &mut Rig, token| {
        rig.bed[client]
            .cx()
            .request(&to, &mad, Patience::DEFAULT, Token(token))
            .unwrap()
    };
    // Before it is sent, and after its response has come.
    for wait in [Duration::ZERO, SECOND] {
        for _ in 0..=Sizes::default().requests {
            let request = ask(&mut rig, 1);
            if !wait.is_zero() {
                rig.bed.run_for(wait);
            }
            rig.bed[client].cx().cancel_request(request);
        }
    }
    let cancelled = ask(&mut rig, 1);
    rig.bed[client].cx().cancel_request(cancelled);
    ask(&mut rig, 2);
    // The next request has taken its slot, and is not touched.
    rig.bed[client].cx().cancel_request(cancelled);
    rig.bed.run_for(LONG);
    let responses = std::iter::from_fn(|| rig.bed[client].cx().next_response());
    assert_eq!(Vec::from_iter(responses.map(|it| it.token)), [Token(2)]);
    rig.finish();
}
