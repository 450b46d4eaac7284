//! How a responder answers a scripted requester that repeats itself.

use tavor_ib::RemoteKey;
use tavor_ib::packet::{AtomicEth, Credits, Headers, Nak, Operation, Reth, Syndrome};

use crate::card::{Card, DATA, KEY};
use crate::refusals::{forge, headers};
use crate::setup::{FIRST_PSN, MTU, pair};

const ACK: Option<Syndrome> = Some(Syndrome::Ack(Credits::UNLIMITED));

fn rdma(operation: Operation, packet: u32, length: u32) -> Headers {
    Headers {
        reth: Some(Reth::new(DATA, RemoteKey(KEY), length)),
        ..headers(operation, packet)
    }
}

fn write(packet: u32) -> Headers {
    rdma(Operation::WriteOnly, packet, 0)
}

fn read(packet: u32, packets: u32) -> Headers {
    rdma(Operation::ReadRequest, packet, packets * MTU)
}

fn add(packet: u32) -> Headers {
    Headers {
        atomic: Some(AtomicEth::new(DATA, RemoteKey(KEY), 1, 0)),
        ..headers(Operation::FetchAdd, packet)
    }
}

/// Sends `requests` together, and gives the number and the syndrome of each answer.
fn ask([_, requester]: &[Card; 2], requests: &[Headers]) -> Vec<(i32, Option<Syndrome>)> {
    let answers = requester.watch();
    requests.iter().for_each(|it| forge(requester, it, 0));
    requester.step();
    let syndrome = |it: Headers| it.aeth?.syndrome();
    let answers = answers.try_iter();
    answers
        .map(|it| (it.bth.psn().since(FIRST_PSN), syndrome(it)))
        .collect()
}

#[test]
fn a_repeated_write_is_acknowledged_if_it_asks_and_hides_no_gap() {
    let cards = &pair();
    assert_eq!(ask(cards, &[write(0), write(1)]), [(1, ACK)]);
    assert_eq!(ask(cards, &[write(0)]), [(1, ACK)]);
    let mut quiet = write(0);
    quiet.bth = quiet.bth.with_ack_request(false);
    assert_eq!(ask(cards, &[quiet]), []);

    let gap = Some(Syndrome::Nak(Nak::Sequence));
    assert_eq!(ask(cards, &[write(3), write(0)]), [(2, gap)]);
    assert_eq!(ask(cards, &[write(4)]), []);
    assert_eq!(ask(cards, &[write(2)]), [(2, ACK)]);
    assert_eq!(ask(cards, &[write(4)]), [(3, gap)]);
}

#[test]
fn a_read_or_an_atomic_is_answered_again_only_as_it_was_first_asked() {
    let cards = &pair();
    assert_eq!(ask(cards, &[read(0, 4), add(4), write(5)]).len(), 6);
    assert_eq!(ask(cards, &[read(2, 2)]), [(2, ACK), (3, ACK)]);
    assert_eq!(ask(cards, &[read(3, 1), read(3, 1)]), [(3, ACK)]);
    assert_eq!(ask(cards, &[add(4)]), [(4, ACK)]);
    for other in [read(2, 1), read(2, 3), read(4, 1), add(0), add(5)] {
        assert_eq!(ask(cards, &[other]), [], "{other:?}");
    }
    assert_eq!(u64::from_le_bytes(cards[0].get(DATA)), 1);
}
