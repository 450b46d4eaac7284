//! Packets that a correct peer never sends.

use tavor_hca::hw::control::{Eqe, EventType, QpStateCode, ServiceCode};
use tavor_ib::packet::{
    Aeth, Bth, Credits, Headers, Lrh, Msn, Nak, Opcode, Operation, Reth, Syndrome,
};
use tavor_ib::verbs::{Service, Status};
use tavor_ib::{Lid, PKey, PortNumber, Qpn, RemoteKey};
use tavor_sim::fabric::Packet;

use crate::card::{Card, DATA, KEY, QP, Work};
use crate::setup::{FIRST_PSN, MTU, is, pair, pair_with};

/// A packet from LID 2 to LID 1, `offset` past the first PSN, with the extensions that it needs.
pub(crate) fn headers(operation: Operation, offset: u32) -> Headers {
    let bth = Bth::new(
        Opcode::new(Service::Rc, operation),
        PKey::DEFAULT,
        QP,
        FIRST_PSN + offset,
    );
    let aeth = Aeth::new(Syndrome::Ack(Credits::UNLIMITED), Msn::new(0));
    Headers {
        reth: operation
            .has_reth()
            .then_some(Reth::new(DATA, RemoteKey(KEY), MTU + 4)),
        aeth: operation.has_aeth().then_some(aeth),
        ..Headers::new(Lrh::new(Lid(2), Lid(1)), bth.with_ack_request(true))
    }
}

pub(crate) fn forge(from: &Card, headers: &Headers, length: u32) {
    let packet = Packet::with_payload(headers, &vec![1; length as usize]);
    assert!(
        from.fabric
            .lock()
            .send_from(from.node.port(PortNumber::ONE), packet)
    );
}

#[test]
fn a_request_out_of_order_or_of_the_wrong_length_is_invalid() {
    use Operation::*;
    let cases: [&[(Operation, u32)]; 9] = [
        &[(SendMiddle, MTU)],
        &[(SendFirst, MTU - 4)],
        &[(SendOnly, MTU + 4)],
        &[(WriteFirst, MTU), (SendLast, 4)],
        &[(WriteFirst, MTU), (WriteLast, 8)],
        &[(WriteFirst, MTU), (ReadRequest, 0)],
        &[(WriteOnly, MTU)],
        &[(ReadRequest, 4)],
        &[(ReadRequest, 0); 3],
    ];
    for case in cases {
        let [mut a, b] = pair();
        let (responses, mut offset) = (b.watch(), 0);
        for &(operation, length) in case {
            forge(&b, &headers(operation, offset), length);
            offset += if operation == ReadRequest { 2 } else { 1 };
        }
        a.step();
        let last = responses
            .try_iter()
            .last()
            .and_then(|last| last.aeth?.syndrome());
        assert_eq!(last, Some(Syndrome::Nak(Nak::InvalidRequest)), "{case:?}");
        assert_eq!(a.events(), [Eqe::Qp(EventType::INVALID_REQUEST, QP)]);
        assert_eq!(a.query().flags.state(), QpStateCode::ERROR);
    }
}

#[test]
fn a_response_of_the_wrong_kind_or_length_fails_the_request() {
    let cases = [
        (
            Work::write(DATA, 8),
            Operation::ReadResponseOnly,
            8,
            Status::BadResponse,
        ),
        (
            Work::add(DATA, 1),
            Operation::ReadResponseOnly,
            8,
            Status::BadResponse,
        ),
        (
            Work::read(DATA, 2 * MTU),
            Operation::ReadResponseOnly,
            MTU,
            Status::BadResponse,
        ),
        (
            Work::read(DATA, 8),
            Operation::ReadResponseOnly,
            12,
            Status::LocalLength,
        ),
    ];
    for (work, operation, length, status) in cases {
        let [mut a, b] = pair();
        a.lose(1, |_| true);
        a.post(&[work]);
        a.step();
        // One for a packet that was never sent is ignored.
        forge(&b, &headers(Operation::Acknowledge, 5), 0);
        forge(&b, &headers(operation, 0), length);
        a.step();
        assert_eq!(
            (a.poll(), a.bytes(DATA, MTU)),
            (vec![status], vec![0; MTU as usize])
        );
    }
}

#[test]
fn a_strangers_packet_is_dropped_in_silence() {
    let [mut a, b] = pair();
    a.receive(DATA, 8);
    let good = headers(Operation::SendOnly, 0);
    let bth = |service, pkey, qpn| {
        Bth::new(
            Opcode::new(service, Operation::SendOnly),
            pkey,
            qpn,
            FIRST_PSN,
        )
    };
    let responses = b.watch();
    for stranger in [
        Headers {
            lrh: Lrh::new(Lid(3), Lid(1)),
            ..good
        },
        Headers {
            lrh: Lrh::new(Lid(2), Lid(3)),
            ..good
        },
        Headers {
            bth: bth(Service::Uc, PKey::DEFAULT, QP),
            ..good
        },
        Headers {
            bth: bth(Service::Rc, PKey(0x8001), QP),
            ..good
        },
        // The same slot under an older tag.
        Headers {
            bth: bth(Service::Rc, PKey::DEFAULT, Qpn::new(0x400)),
            ..good
        },
    ] {
        forge(&b, &stranger, 8);
    }
    a.step();
    assert_eq!((a.poll(), responses.try_iter().count()), (vec![], 0));
    let counted = a.chip(|chip| {
        chip.agent()
            .port(PortNumber::ONE)
            .unwrap()
            .info()
            .pkey_violations
    });
    assert_eq!(counted.get(), 1);
    forge(&b, &good, 8);
    a.step();
    assert_eq!(a.poll(), [Status::Success]);
}

#[test]
fn an_unreliable_message_with_a_gap_leaves_its_buffer_for_the_next() {
    let [mut a, mut b] = pair_with(0, |qp| qp.flags.set_service(ServiceCode::UC));
    let second = a.fill(2 * DATA, 2 * MTU, 1);
    b.receive(DATA, 3 * MTU);
    b.receive(2 * DATA, 3 * MTU);
    a.lose(1, is(Operation::SendMiddle));
    a.post(&[Work::send(DATA, 3 * MTU), Work::send(2 * DATA, 2 * MTU)]);
    a.settle();
    assert_eq!((a.poll().len(), b.poll()), (2, vec![Status::Success]));
    assert_eq!(b.bytes(DATA, 2 * MTU), second);
}
