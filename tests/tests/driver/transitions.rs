//! Changing and querying queue pairs.

use tavor_hca::{Attribute, Error};
use tavor_ib::verbs::{
    Event, Pool as _, QpAttributes, QpCapacity, QpConfig, QpState, RemoteAccess, Service,
};
use tavor_ib::{Mtu, PKeyIndex, PortNumber, Psn, QKey, Qpn, RnrTimer, Timeout};

use crate::node::{Node, assert_messages, finish, pair, reliable, toward};

fn modify(
    node: &mut Node,
    qp: tavor_hca::Qp,
    to: QpState,
    attributes: QpAttributes,
) -> Result<(), Error> {
    node.group.modify_qp(&mut node.hca, qp, to, &attributes)
}

fn init() -> QpAttributes {
    QpAttributes {
        port: Some(PortNumber::ONE),
        pkey_index: Some(PKeyIndex::new(0)),
        access: Some(RemoteAccess::NONE),
        ..QpAttributes::default()
    }
}

#[test]
fn a_refused_transition_names_its_cause_and_issues_no_command() {
    let [mut a, b] = pair();
    let (qp, _) = a.qp(&QpConfig::new(Service::Rc, a.cq, QpCapacity::new(1, 1)));
    let (before, from) = (a.commands(), QpState::Reset);
    let cases = [
        (
            QpState::ReadyToSend,
            init(),
            Error::Transition {
                from,
                to: QpState::ReadyToSend,
            },
        ),
        (
            QpState::Error,
            init(),
            Error::Transition {
                from,
                to: QpState::Error,
            },
        ),
        (
            QpState::Init,
            QpAttributes {
                access: None,
                ..init()
            },
            Error::MissingAttribute(Attribute::Access),
        ),
        (
            QpState::Init,
            QpAttributes {
                qkey: Some(QKey(1)),
                ..init()
            },
            Error::ForbiddenAttribute(Attribute::QKey),
        ),
        (
            QpState::Init,
            QpAttributes {
                port: Some(PortNumber(3)),
                ..init()
            },
            Error::InvalidAttribute(Attribute::Port),
        ),
    ];
    for (to, attributes, error) in cases {
        assert_eq!(modify(&mut a, qp, to, attributes), Err(error));
    }
    assert_eq!(a.group.receives(qp).unwrap_err(), Error::InvalidState);
    assert_eq!(a.commands(), before);

    let no_peer = QpAttributes {
        remote_qpn: None,
        ..toward(b.path, Qpn::new(9))
    };
    let error = a.group.make_ready(&mut a.hca, qp, &no_peer).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the transition needs the attribute RemoteQpn"
    );
    assert_eq!(a.group.sends(qp).unwrap_err(), Error::InvalidState);
    modify(&mut a, qp, QpState::Init, init()).unwrap();
    finish([a, b]);
}

#[test]
fn a_query_gives_back_what_was_set() {
    let [mut a, b] = pair();
    let (qp, _) = a.qp(&QpConfig::new(Service::Rc, a.cq, QpCapacity::new(1, 1)));
    assert_eq!(
        a.group.query_qp(&mut a.hca, qp).unwrap().state,
        QpState::Reset
    );
    let mut set = QpAttributes {
        access: Some(RemoteAccess::READ),
        path: Some(b.path),
        mtu: Some(Mtu::Bytes512),
        remote_qpn: Some(Qpn::new(0x12_3456)),
        receive_psn: Some(Psn::new(11)),
        responder_resources: Some(2),
        rnr_timer: Some(RnrTimer::new(9)),
        send_psn: Some(Psn::new(0xff_fffe)),
        ack_timeout: Some(Timeout::new(17)),
        retries: Some(5),
        rnr_retries: Some(3),
        initiator_depth: Some(8),
        migration: Some(tavor_ib::verbs::MigrationState::Migrated),
        ..init()
    };
    a.group.make_ready(&mut a.hca, qp, &set).unwrap();
    assert_eq!(a.group.query_qp(&mut a.hca, qp).unwrap().attributes, set);

    let none = QpAttributes::default();
    (set.access, set.retries) = (Some(RemoteAccess::WRITE), Some(1));
    modify(
        &mut a,
        qp,
        QpState::ReadyToSend,
        QpAttributes {
            access: set.access,
            ..none
        },
    )
    .unwrap();
    modify(&mut a, qp, QpState::SendQueueDrained, none).unwrap();
    a.settle();
    modify(
        &mut a,
        qp,
        QpState::SendQueueDrained,
        QpAttributes {
            retries: set.retries,
            ..none
        },
    )
    .unwrap();
    let status = a.group.query_qp(&mut a.hca, qp).unwrap();
    assert_eq!(
        (status.state, status.draining, status.attributes),
        (QpState::SendQueueDrained, false, set)
    );
    finish([a, b]);
}

#[test]
fn a_drained_queue_holds_its_sends_until_it_resumes() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 4);
    b.receive(receiver, 0..2);
    a.send(sender, [0]);
    let qpn = a.completions()[0].qpn;
    modify(
        &mut a,
        sender,
        QpState::SendQueueDrained,
        QpAttributes::default(),
    )
    .unwrap();
    a.send(sender, [1]);
    assert_eq!(
        (a.events(), a.completions()),
        (vec![Event::SendQueueDrained(qpn)], vec![])
    );
    modify(
        &mut a,
        sender,
        QpState::ReadyToSend,
        QpAttributes::default(),
    )
    .unwrap();
    assert_messages(&b.completions(), 0..2);
    finish([a, b]);
}

#[test]
fn a_reset_queue_pair_starts_afresh() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 4);
    for _ in 0..3 {
        b.receive(receiver, 0..3);
        a.send(sender, 0..2);
        a.settle();
        let [from, to] = [&mut a, &mut b].map(|node| node.take(node.cq, 1));
        assert_messages(&to, [0]);
        for (node, qp, held) in [(&mut a, sender, 1), (&mut b, receiver, 2)] {
            let before = node.pool.available();
            node.group
                .reset_qp(&mut node.hca, qp, |buffer, _| {
                    node.pool.put(buffer).unwrap()
                })
                .unwrap();
            assert_eq!(
                (node.pool.available() - before, node.completions()),
                (held, vec![])
            );
        }
        a.ready(sender, b.path, to[0].qpn);
        b.ready(receiver, a.path, from[0].qpn);
    }
    finish([a, b]);
}

#[test]
fn sizes_beyond_the_limits_are_refused() {
    let [mut a, b] = pair();
    let (limits, small) = (a.group.limits(), QpCapacity::new(1, 1));
    for capacity in [
        QpCapacity {
            sends: limits.queue_depth + 1,
            ..small
        },
        QpCapacity {
            receives: u32::MAX,
            ..small
        },
        QpCapacity {
            gather: limits.gather + 1,
            ..small
        },
        QpCapacity {
            inline: limits.inline + 1,
            ..small
        },
    ] {
        let config = QpConfig::new(Service::Ud, a.cq, capacity);
        assert_eq!(a.group.create_qp(&mut a.hca, &config), Err(Error::TooLarge));
    }
    assert_eq!(
        a.group.create_cq(&mut a.hca, u32::MAX),
        Err(Error::TooManyEntries)
    );
    assert_eq!(
        a.group
            .create_pool(&mut a.hca, 1 << 20, usize::MAX)
            .unwrap_err(),
        Error::TooLarge
    );
    let (empty, qpn) = a.qp(&QpConfig::new(Service::Rc, a.cq, QpCapacity::new(0, 0)));
    a.ready(empty, b.path, qpn);
    assert!(!a.group.receives(empty).unwrap().has_room());
    finish([a, b]);
}
