use super::*;
use crate::verbs::{GlobalRoute, Service};
use crate::*;

/// An acknowledgement as a real adapter sent it, from the Wireshark sample `infiniband.pcap`.
const ACK: [u8; 30] = [
    0x00, 0x02, 0x00, 0x04, 0x00, 0x07, 0x00, 0x01, 0x11, 0x40, 0xff, 0xff, 0x00, 0x87, 0x04, 0x08,
    0x00, 0xd4, 0x0a, 0x55, 0x1f, 0x00, 0x00, 0x01, 0xa8, 0x03, 0x55, 0x50, 0x30, 0x81,
];

fn headers_for(service: Service, operation: Operation, global: bool) -> Headers {
    let opcode = Opcode::new(service, operation);
    let route = GlobalRoute {
        gid: Gid::link_local(Guid(2)),
        flow_label: FlowLabel::new(0xabcde),
        traffic_class: 0x5a,
        hop_limit: 9,
        ..GlobalRoute::default()
    };
    Headers {
        lrh: Lrh::new(Lid(1), Lid(2)).with_service_level(ServiceLevel::new(5)),
        grh: global.then(|| Grh::new(Gid::link_local(Guid(1)), &route)),
        bth: Bth::new(opcode, PKey(0x8001), Qpn::new(3), Psn::new(4)).with_solicited(true),
        deth: (service == Service::Ud).then(|| Deth::new(QKey(5), Qpn::new(6))),
        reth: operation.has_reth().then(|| Reth::new(7, RemoteKey(8), 9)),
        atomic: operation
            .is_atomic()
            .then(|| AtomicEth::new(10, RemoteKey(11), 12, 13)),
        aeth: operation
            .has_aeth()
            .then(|| Aeth::new(Syndrome::Nak(Nak::Sequence), Msn::new(14))),
        original: (operation == Operation::AtomicAcknowledge).then_some(15),
        immediate: operation.has_immediate().then_some(16),
    }
}

#[test]
fn a_real_acknowledgement_is_rebuilt_from_its_fields() {
    let opcode = Opcode::new(Service::Rc, Operation::Acknowledge);
    let bth = Bth::new(
        opcode,
        PKey::DEFAULT,
        Qpn::new(0x87_0408),
        Psn::new(0xd4_0a55),
    );
    let mut headers = Headers::new(Lrh::new(Lid(1), Lid(4)), bth.with_migrated(true));
    headers.aeth = Some(Aeth::new(Syndrome::Ack(Credits::UNLIMITED), Msn::new(1)));
    let mut wire = [0; 24];
    assert_eq!(headers.emit(0, &mut wire), Some(24));
    assert_eq!(wire, ACK[..24]);

    let (parsed, payload) = Headers::parse(&ACK).unwrap();
    assert_eq!(
        (parsed.bth, parsed.aeth, payload.len()),
        (headers.bth, headers.aeth, 0)
    );
}

#[test]
fn extensions_have_the_architected_lengths() {
    let lengths = [
        0, 0, 0, 4, 0, 4, 16, 0, 0, 4, 16, 20, 16, 4, 0, 4, 4, 4, 12, 28, 28,
    ];
    assert_eq!(Operation::ALL.len(), lengths.len());
    for (&operation, length) in Operation::ALL.iter().zip(lengths) {
        assert_eq!(
            headers_for(Service::Rc, operation, false).payload_offset(),
            20 + length
        );
    }
}

#[test]
fn every_opcode_survives_a_round_trip() {
    let known = || (0..=255).filter_map(|code| Opcode(code).decode());
    assert_eq!(known().count(), 21 + 12 + 2);
    for (service, operation) in known() {
        for (global, length) in [(false, 0), (false, 1), (true, 2), (true, 3), (true, 4096)] {
            let sent = headers_for(service, operation, global);
            let mut wire = [0xee; MAX_PACKET_LEN];
            sent.emit(length, &mut wire).unwrap();
            let (got, payload) = Headers::parse(&wire[..sent.wire_len(length)]).unwrap();
            assert_eq!(payload.len(), length);
            assert_eq!(
                Headers {
                    lrh: sent.lrh,
                    grh: sent.grh,
                    bth: sent.bth,
                    ..got
                },
                sent
            );
            assert_eq!(got.bth.opcode().decode(), Some((service, operation)));
            assert!(got.bth.solicited() && !got.bth.migrated() && !got.bth.ack_request());
            assert_eq!(got.lrh.service_level().get(), 5);
            let route = got
                .grh
                .map(|g| (g.traffic_class(), g.flow_label().get(), g.hop_limit()));
            assert_eq!(route, global.then_some((0x5a, 0xabcde, 9)));
        }
    }
}

#[test]
fn each_fault_is_named() {
    let with = |at: usize, byte: u8| {
        let mut wire = ACK;
        wire[at] = byte;
        Headers::parse(&wire).err()
    };
    assert_eq!(with(0, 0x01), Some(Malformed::Version));
    assert_eq!(with(1, 0x01), Some(Malformed::Raw));
    assert_eq!(with(1, 0x03), Some(Malformed::Truncated));
    assert_eq!(with(5, 0x08), Some(Malformed::Length));
    assert_eq!(with(8, 0x13), Some(Malformed::Truncated));
    assert_eq!(with(9, 0x41), Some(Malformed::Version));
    assert_eq!(with(9, 0x50), Some(Malformed::Truncated));
    assert_eq!(with(8, 0x17), None);
    assert!((0..ACK.len()).all(|length| Headers::parse(&ACK[..length]).is_err()));

    let headers = headers_for(Service::Ud, Operation::SendOnly, true);
    let mut wire = [0; 128];
    assert_eq!(headers.emit(4097, &mut wire), None);
    assert_eq!(headers.emit(0, &mut wire[..67]), None);
    headers.emit(0, &mut wire).unwrap();
    wire[13] += 4;
    assert_eq!(
        Headers::parse(&wire[..74]).err(),
        Some(Malformed::GlobalRoute)
    );
}

#[test]
fn segments_know_their_place() {
    for (first, last) in [(true, true), (true, false), (false, true), (false, false)] {
        let (send, write) = (
            Operation::send(first, last, true),
            Operation::write(first, last, true),
        );
        let response = Operation::read_response(first, last);
        assert!(send.is_send() && write.is_write() && response.is_response());
        assert_eq!((send.has_immediate(), write.has_immediate()), (last, last));
        for operation in [send, write, response] {
            assert_eq!((operation.is_first(), operation.is_last()), (first, last));
        }
    }
}

#[test]
fn syndromes_and_credits_round_trip() {
    let known = || (0..=255).filter_map(|code| Some((code, Syndrome::from_code(code)?)));
    assert_eq!(known().count(), 32 + 32 + 4);
    assert!(known().all(|(code, syndrome)| syndrome.code() == code));

    let counts = [0, 4, 5, 9, 21, 30].map(|code| Credits::new(code).count().unwrap());
    assert_eq!(counts, [0, 4, 6, 24, 1536, 32_768]);
    for receives in 0..40_000 {
        let code = Credits::at_most(receives);
        assert!(code.count().unwrap() <= receives);
        assert!(
            Credits::new(code.get() + 1)
                .count()
                .is_none_or(|more| more > receives)
        );
    }
}
