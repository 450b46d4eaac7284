//! A reliable connection under scripted and random loss.

use tavor_ib::Duration;
use tavor_ib::packet::{Headers, Nak, Operation, Syndrome};
use tavor_ib::verbs::Status::{RetriesExhausted, RnrRetriesExhausted, Success};
use tavor_sim::fabric::Fault;

use crate::card::{Card, DATA, Work};
use crate::setup::{FIRST_PSN, MTU, is, pair, pair_with};

fn is_sequence_nak(headers: &Headers) -> bool {
    headers.aeth.and_then(|aeth| aeth.syndrome()) == Some(Syndrome::Nak(Nak::Sequence))
}

fn hits(card: &Card, fault: tavor_sim::fabric::FaultId) -> u64 {
    card.fabric.lock().hits(fault)
}

#[test]
fn a_repeated_read_leaves_the_write_in_progress_alone() {
    let [mut a, b] = pair();
    let (read, written) = (b.fill(DATA, 3 * MTU, 1), a.fill(2 * DATA, 100 * MTU, 2));
    let (requests, responses) = (b.watch(), a.watch());
    let lost = b.lose(1, is(Operation::ReadResponseFirst));
    a.post(&[Work::read(DATA, 3 * MTU), Work::write(2 * DATA, 100 * MTU)]);
    a.settle();

    let requests: Vec<_> = requests.try_iter().collect();
    let repeat = requests
        .iter()
        .rposition(is(Operation::ReadRequest))
        .unwrap();
    assert!(requests[..repeat].iter().any(is(Operation::WriteFirst)));
    assert!(!requests[..repeat].iter().any(is(Operation::WriteLast)));
    assert_eq!((hits(&a, lost), a.poll()), (1, vec![Success; 2]));
    assert_eq!(
        (a.bytes(DATA, 3 * MTU), b.bytes(2 * DATA, 100 * MTU)),
        (read, written)
    );
    assert!(
        !responses
            .try_iter()
            .any(|headers| is_sequence_nak(&headers))
    );
}

#[test]
fn no_acknowledgement_stands_in_for_read_data() {
    let [mut a, b] = pair();
    let (read, written) = (b.fill(DATA, MTU, 1), a.fill(2 * DATA, MTU, 2));
    let lost = b.lose(1, is(Operation::Acknowledge));
    a.post(&[Work::write(2 * DATA, MTU)]);
    a.step();
    // The repeated write then draws an ACK that bears the read's PSN.
    b.lose(1, is(Operation::ReadResponseOnly));
    a.post(&[Work::read(DATA, MTU)]);
    a.step();
    a.lose(1, is(Operation::ReadRequest));
    let responses = a.watch();
    a.settle();

    let responses: Vec<_> = responses.try_iter().collect();
    assert!(is(Operation::Acknowledge)(&responses[0]) && responses[0].bth.psn() == FIRST_PSN + 1);
    assert!(!responses.iter().any(is_sequence_nak));
    assert_eq!((hits(&a, lost), a.poll()), (1, vec![Success; 2]));
    assert_eq!(
        (a.bytes(DATA, MTU), b.bytes(2 * DATA, MTU)),
        (read, written)
    );
}

#[test]
fn a_gap_draws_one_nak_and_is_resent_from_where_it_began() {
    let [mut a, mut b] = pair();
    let sent = a.fill(DATA, 10 * MTU, 1);
    a.lose(1, |headers| headers.bth.psn() == FIRST_PSN + 4);
    let (requests, responses) = (b.watch(), a.watch());
    b.receive(DATA, 10 * MTU);
    a.post(&[Work::send(DATA, 10 * MTU)]);
    a.step();

    assert_eq!((a.poll(), b.poll()), (vec![Success], vec![Success]));
    assert_eq!(b.bytes(DATA, 10 * MTU), sent);
    let naks = responses
        .try_iter()
        .filter(is_sequence_nak)
        .map(|nak| nak.bth.psn());
    assert_eq!(naks.collect::<Vec<_>>(), [FIRST_PSN + 4]);
    let offsets: Vec<_> = requests
        .try_iter()
        .map(|h| h.bth.psn().since(FIRST_PSN))
        .collect();
    assert!(offsets.ends_with(&[9, 4, 5, 6, 7, 8, 9]), "{offsets:?}");
}

#[test]
fn a_read_asks_again_only_for_its_tail() {
    let [mut a, b] = pair();
    let read = b.fill(DATA, 5 * MTU + 1, 1);
    b.lose(1, |headers| headers.bth.psn() == FIRST_PSN + 2);
    let requests = b.watch();
    a.post(&[Work::read(DATA, 5 * MTU + 1)]);
    a.step();

    assert_eq!(
        (a.poll(), a.bytes(DATA, 5 * MTU + 1)),
        (vec![Success], read)
    );
    let asked = requests
        .try_iter()
        .filter_map(|h| h.reth)
        .map(|r| (r.address(), r.length()));
    let tail = (DATA + u64::from(2 * MTU), 3 * MTU + 1);
    assert_eq!(asked.collect::<Vec<_>>(), [(DATA, 5 * MTU + 1), tail]);
}

#[test]
fn a_repeated_atomic_or_send_runs_once() {
    let [mut a, mut b] = pair();
    b.put(DATA, &40u64.to_le_bytes());
    b.receive(2 * DATA, 8);
    b.receive(2 * DATA, 8);
    let lost = b.lose(4, |_| true);
    a.post(&[Work::add(DATA, 2), Work::send(2 * DATA, 8)]);
    a.settle();

    assert_eq!(
        (hits(&a, lost), a.poll(), b.poll()),
        (4, vec![Success; 2], vec![Success])
    );
    assert_eq!(
        [&a, &b].map(|card| u64::from_le_bytes(card.get(DATA))),
        [40, 42]
    );
}

#[test]
fn a_count_of_three_allows_four_transmissions_a_timeout_apart() {
    for (losses, outcome) in [(3, Success), (4, RetriesExhausted)] {
        let [mut a, _b] = pair();
        let start = a.fabric.lock().now();
        let lost = a.lose(losses, |_| true);
        a.post(&[Work::write(DATA, 1)]);
        // Each timeout is 1.05 ms.
        a.fabric
            .lock()
            .run_until(start + Duration::from_millis(losses));
        assert_eq!(a.poll(), []);
        a.fabric.lock().run_for(Duration::from_micros(500));
        assert_eq!((hits(&a, lost), a.poll()), (losses, vec![outcome]));
    }
}

#[test]
fn progress_refills_the_retries() {
    let [mut a, _b] = pair();
    for _ in 0..3 {
        a.lose(3, |_| true);
        a.post(&[Work::write(DATA, 1)]);
        a.settle();
        assert_eq!(a.poll(), [Success]);
    }
}

#[test]
fn a_timeout_of_zero_waits_for_ever() {
    let [mut a, _b] = pair_with(0, |qp| qp.primary.limits = Default::default());
    a.lose(1, |_| true);
    a.post(&[Work::write(DATA, 1)]);
    a.settle();
    assert_eq!((a.poll(), a.fabric.lock().next_deadline()), (vec![], None));
}

#[test]
fn a_receiver_that_is_not_ready_is_tried_again_after_its_own_delay() {
    let [mut a, b] = pair();
    let times = a
        .fabric
        .lock()
        .tap(move |seen| (seen.to.node == b.node).then_some(seen.time));
    a.post(&[Work::send(DATA, 1)]);
    a.settle();
    assert_eq!(a.poll(), [RnrRetriesExhausted]);
    let times: Vec<_> = times.try_iter().collect();
    let waits: Vec<_> = times
        .windows(2)
        .map(|pair| (pair[1] - pair[0]).as_micros() / 10)
        .collect();
    assert_eq!(waits, [128; 3]);
}

#[test]
fn seven_rnr_retries_never_run_out() {
    let [mut a, mut b] = pair_with(0, |qp| qp.primary.link.set_rnr_retries(7));
    a.post(&[Work::send(DATA, 2 * MTU), Work::write(DATA, 1)]);
    a.settle();
    assert_eq!(a.poll(), []);
    b.receive(DATA, 2 * MTU);
    a.settle();
    assert_eq!((a.poll(), b.poll()), (vec![Success; 2], vec![Success]));
}

#[test]
fn mixed_work_in_both_directions_survives_loss_duplication_and_reordering() {
    const SLOT: u64 = 0x4000;
    for seed in 0..100 {
        let mut cards = pair_with(seed, |qp| qp.requester.set_retries(7));
        for fault in [Fault::drop(), Fault::duplicate(), Fault::reorder()] {
            cards[0].fabric.lock().inject(fault.rate(0.03));
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut expected, mut receives, mut adds) = (Vec::new(), [0; 2], [0; 2]);
        for index in 0..40 {
            let (side, at, length) = (
                index as usize % 2,
                2 * DATA + SLOT * index,
                random.u32(1..SLOT as u32),
            );
            let (work, from) = match random.u8(..4) {
                0 => (Work::read(at, length), 1 - side),
                1 => (Work::write(at, length), side),
                2 => {
                    cards[1 - side].receive(at, length);
                    receives[1 - side] += 1;
                    (Work::send(at, length), side)
                }
                _ => {
                    adds[side] += 1;
                    cards[side].post(&[Work::add(DATA + 8 * side as u64, 1)]);
                    continue;
                }
            };
            expected.push((1 - from, at, cards[from].fill(at, length, index)));
            cards[side].post(&[work]);
        }
        cards[0].settle();

        for side in 0..2 {
            assert_eq!(
                cards[side].poll(),
                vec![Success; 20 + receives[side]],
                "seed {seed}"
            );
            let sum = u64::from_le_bytes(cards[1 - side].get(DATA + 8 * side as u64));
            assert_eq!(sum, adds[side], "seed {seed}");
        }
        for (side, at, bytes) in expected {
            assert!(
                cards[side].bytes(at, bytes.len() as u32) == bytes,
                "seed {seed}"
            );
        }
    }
}
