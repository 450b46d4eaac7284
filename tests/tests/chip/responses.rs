//! What a requester sends, and when, as a scripted responder answers or stays silent.

use std::sync::mpsc::Receiver;

use tavor_hca::hw::control::{Opcode, QpStateCode};
use tavor_hca::hw::queue::{Cqe, CqeOutcome, SendOpcode, WqeFlags};
use tavor_ib::packet::{Aeth, Credits, Headers, Msn, Nak, Operation, Syndrome};
use tavor_ib::verbs::Status::{RetriesExhausted, Success};
use tavor_ib::{Duration, RnrTimer};
use zerocopy::IntoBytes;

use crate::card::{CQ_AT, Card, DATA, QP, SENDS_AT, Work};
use crate::refusals::{forge, headers};
use crate::setup::{FIRST_PSN, MTU, pair};

const ACK: Syndrome = Syndrome::Ack(Credits::UNLIMITED);
const GAP: Syndrome = Syndrome::Nak(Nak::Sequence);
/// Waits of 0.32 ms and 2.56 ms, either side of the 1.05 ms after which silence brings a retry.
const BRIEFLY: Syndrome = Syndrome::ReceiverNotReady(RnrTimer::new(10));
const LONG: Syndrome = Syndrome::ReceiverNotReady(RnrTimer::new(16));
const NONE: [i32; 0] = [];

/// A card whose packets reach only the test. Packets are numbered from the first PSN.
struct Requester {
    card: Card,
    peer: Card,
    packets: Receiver<Headers>,
}

impl Requester {
    fn posting(works: &[Work]) -> Self {
        let [mut card, peer] = pair();
        card.lose(u64::MAX, |_| true);
        let packets = peer.watch();
        card.post(works);
        card.step();
        Self {
            card,
            peer,
            packets,
        }
    }

    /// The packets since the last look.
    fn sent(&self) -> Vec<i32> {
        self.card.step();
        let packets = self.packets.try_iter();
        packets.map(|it| it.bth.psn().since(FIRST_PSN)).collect()
    }

    /// Whether each packet since the last look asked for an acknowledgement.
    fn asks(&self) -> Vec<bool> {
        self.card.step();
        let packets = self.packets.try_iter();
        packets.map(|it| it.bth.ack_request()).collect()
    }

    /// Answers a packet, and gives those that follow at once.
    fn answer(&self, packet: u32, syndrome: Syndrome) -> Vec<i32> {
        forge(&self.peer, &answer(packet, syndrome), 0);
        self.sent()
    }

    /// The same, with the whole of a read of one byte.
    fn answer_read(&self, packet: u32) -> Vec<i32> {
        forge(&self.peer, &headers(Operation::ReadResponseOnly, packet), 1);
        self.sent()
    }

    fn wait(&self, micros: u64) -> Vec<i32> {
        self.card
            .fabric
            .lock()
            .run_for(Duration::from_micros(micros));
        self.sent()
    }
}

fn answer(packet: u32, syndrome: Syndrome) -> Headers {
    Headers {
        aeth: Some(Aeth::new(syndrome, Msn::new(0))),
        ..headers(Operation::Acknowledge, packet)
    }
}

fn writes<const N: usize>() -> [Work; N] {
    [(); N].map(|()| Work::write(DATA, 1))
}

#[test]
fn progress_starts_the_wait_again_and_the_last_acknowledgement_ends_it() {
    let mut it = Requester::posting(&[Work::write(DATA, 3 * MTU)]);
    assert_eq!(it.wait(900), [0, 1, 2]);
    assert_eq!(it.answer(0, ACK), NONE);
    assert_eq!(it.wait(900), NONE);
    // Neither an old acknowledgement nor more work is progress.
    assert_eq!(it.answer(0, ACK), NONE);
    it.card.post(&writes::<1>());
    assert_eq!(it.sent(), [3]);
    assert_eq!(it.wait(200), [1, 2, 3]);
    assert_eq!(it.answer(3, ACK), NONE);
    assert_eq!(it.wait(100_000), NONE);
    assert_eq!(it.card.query().flags.state(), QpStateCode::RTS);

    let CqeOutcome::Success(done) = Cqe::decode(&it.card.get(CQ_AT)).outcome else {
        panic!("the write failed");
    };
    assert_eq!(
        (done.opcode, done.length),
        (SendOpcode::Write.code(), 3 * MTU)
    );
    assert_eq!(it.card.poll(), [Success; 2]);
}

#[test]
fn an_answer_to_nothing_or_of_no_known_kind_is_ignored() {
    let mut it = Requester::posting(&writes::<2>());
    assert_eq!(it.answer(2, ACK), [0, 1]);
    let mut reserved = headers(Operation::Acknowledge, 1);
    reserved.aeth.as_mut().unwrap().as_mut_bytes()[0] = 0x40;
    forge(&it.peer, &reserved, 0);
    assert_eq!((it.sent(), it.card.poll()), (vec![], vec![]));
}

#[test]
fn answers_past_a_lost_read_response_bring_one_retry_until_there_is_progress() {
    let read = || Work::read(DATA, 1);
    let mut it = Requester::posting(&[read(), read(), Work::write(DATA, 1)]);
    assert_eq!(it.sent(), [0, 1, 2]);
    assert_eq!(it.answer_read(1), [0, 1, 2]);
    assert_eq!(it.answer(2, ACK), NONE);
    assert_eq!(it.card.poll(), []);
    assert_eq!(it.answer_read(0), NONE);
    assert_eq!(it.answer(2, ACK), [1, 2]);
    assert_eq!(it.answer_read(1), NONE);
    assert_eq!(it.answer(2, ACK), NONE);
    assert_eq!(it.card.poll(), [Success; 3]);
}

#[test]
fn each_report_of_a_gap_costs_a_retry() {
    let mut it = Requester::posting(&writes::<3>());
    it.sent();
    for _ in 0..3 {
        assert_eq!(it.answer(1, GAP), [1, 2]);
    }
    assert_eq!(it.answer(1, GAP), NONE);
    assert_eq!(it.card.poll(), [Success, RetriesExhausted]);
}

#[test]
fn nothing_moves_the_end_of_a_receivers_delay() {
    for (delay, micros) in [(BRIEFLY, 320), (LONG, 2560)] {
        let mut it = Requester::posting(&writes::<2>());
        it.sent();
        assert_eq!(it.answer(0, delay), NONE);
        assert_eq!(it.wait(micros - 100), NONE);
        it.card.post(&writes::<1>());
        for syndrome in [delay, GAP, delay, delay, delay] {
            assert_eq!(it.answer(0, syndrome), NONE);
        }
        assert_eq!(it.wait(200), [0, 1, 2]);
        assert_eq!(it.card.poll(), []);
    }
}

#[test]
fn a_receiver_that_is_not_ready_shows_that_the_path_works() {
    let mut it = Requester::posting(&writes::<1>());
    for _ in 0..3 {
        assert_eq!(it.wait(3500), [0; 4]);
        assert_eq!(it.answer(0, BRIEFLY), NONE);
    }
    assert_eq!(it.card.poll(), []);
}

#[test]
fn a_late_acknowledgement_spares_what_was_to_be_sent_again() {
    let mut it = Requester::posting(&[Work::write(DATA, MTU), Work::write(DATA, 3 * MTU)]);
    it.sent();
    assert_eq!(it.answer(0, LONG), NONE);
    assert_eq!(it.answer(1, ACK), [2, 3]);
    assert_eq!(it.answer(3, ACK), NONE);
    assert_eq!(it.card.poll(), [Success; 2]);
}

#[test]
fn at_most_256_packets_await_acknowledgement_and_the_last_asks_for_it() {
    let it = Requester::posting(&[Work::write(DATA, 400 * MTU)]);
    let asks = it.asks();
    let (count, longest) = (asks.len(), asks.split(|&asks| asks).map(<[_]>::len).max());
    // Acknowledgements come often enough to keep the window open, but not for every packet.
    assert!(
        count == 256 && matches!(longest, Some(7..64)),
        "{count}, {longest:?}"
    );
    assert_eq!(asks.iter().position(|&asks| asks), longest);

    forge(&it.peer, &headers(Operation::Acknowledge, 2), 0);
    assert_eq!(it.asks(), [false, false, true]);
}

#[test]
fn a_first_packet_that_fills_the_window_asks_too() {
    let it = Requester::posting(&[Work::write(DATA, 258 * MTU), Work::write(DATA, 9 * MTU)]);
    it.sent();
    forge(&it.peer, &headers(Operation::Acknowledge, 2), 0);
    assert_eq!(it.asks(), [false, true, true]);
}

#[test]
fn only_the_packet_that_ends_a_receive_is_solicited_each_time_it_is_sent() {
    use Operation::*;
    let send = || Work::send(DATA, 2 * MTU);
    let write = || Work::write(DATA, 1);
    for solicited in [false, true] {
        let mut it = Requester::posting(&[write()]);
        it.sent();
        let doorbell = it.card.write_sends(&[
            send(),
            Work(SendOpcode::SendImmediate, send().1),
            write(),
            Work(SendOpcode::WriteImmediate, write().1),
        ]);
        let flags = WqeFlags {
            signal: true,
            solicited,
        };
        for slot in 1..5 {
            it.card.put(SENDS_AT + 128 * slot + 8, &flags.encode_send());
        }
        it.card.ring(doorbell);
        it.card.step();
        forge(&it.peer, &answer(1, GAP), 0);
        it.card.step();
        let sent = it.packets.try_iter().map(|it| it.bth);
        let sent = sent.map(|it| (it.opcode().operation().unwrap(), it.solicited()));
        let once = [
            (SendFirst, false),
            (SendLast, solicited),
            (SendFirst, false),
            (SendLastImmediate, solicited),
            (WriteOnly, false),
            (WriteOnlyImmediate, solicited),
        ];
        assert_eq!(sent.collect::<Vec<_>>(), once.repeat(2));
    }
}

#[test]
fn the_limit_on_open_reads_holds_through_a_retry() {
    let read = || Work::read(DATA, 1);
    let it = Requester::posting(&[read(), read(), Work::write(DATA, 1), read(), read()]);
    assert_eq!(it.sent(), [0, 1, 2]);
    assert_eq!(it.wait(1100), [0, 1, 2]);
    assert_eq!(it.answer_read(0), [3]);
    assert_eq!(it.answer_read(1), [4]);
}

#[test]
fn a_fence_waits_for_reads_but_not_for_writes() {
    let mut it = Requester::posting(&writes::<1>());
    it.card.post_fenced(Work::read(DATA, 1));
    it.card.post_fenced(Work::write(DATA, 1));
    assert_eq!(it.sent(), [0, 1]);
    assert_eq!(it.wait(1100), [0, 1]);
    assert_eq!(it.answer_read(1), [2]);
}

#[test]
fn a_request_with_no_packet_waits_for_those_before_it() {
    let nop = Work(SendOpcode::Nop, Vec::new());
    let mut it = Requester::posting(&[Work::write(DATA, 1), nop, Work::write(DATA, 1)]);
    assert_eq!((it.sent(), it.card.poll()), (vec![0], vec![]));
    assert_eq!(it.answer(0, ACK), [1]);
    assert_eq!(it.card.poll(), [Success; 2]);
}

#[test]
fn a_draining_queue_sends_again_what_it_had_begun_and_nothing_more() {
    let mut it = Requester::posting(&writes::<2>());
    it.card.command(Opcode::RTS2SQD, QP.get(), &());
    it.card.post(&writes::<1>());
    assert_eq!(it.sent(), [0, 1]);
    assert_eq!(it.wait(1100), [0, 1]);
    assert_eq!(it.answer(1, ACK), NONE);
    assert_eq!(it.card.query().flags.state(), QpStateCode::SQD);
}
