//! Polling, counting, flushing and cleaning up.

use heapless::Vec as List;
use tavor_hca::{Error, Post, Qp};
use tavor_ib::RemoteKey;
use tavor_ib::verbs::{
    Event, Part, Pool as _, QpAttributes, QpCapacity, QpConfig, QpState, RemoteMemory, Service,
    SrqConfig, Status, Tag,
};

use crate::node::{Node, assert_messages, connect_as, finish, pair, reliable, tags};

/// A connection whose receiver completes on a new queue of `entries`, which becomes its usual one.
pub(crate) fn receiving_into(a: &mut Node, b: &mut Node, entries: u32) -> (Qp, Qp) {
    b.cq = b.group.create_cq(&mut b.hca, entries).unwrap();
    reliable(a, b, 64)
}

/// Has `count` more messages wait at the receiver, numbered from `*next`.
pub(crate) fn deliver(
    a: &mut Node,
    b: &mut Node,
    (sender, receiver): (Qp, Qp),
    next: &mut u64,
    count: u64,
) {
    let tags = *next..*next + count;
    b.receive(receiver, tags.clone());
    a.send(sender, tags.clone());
    assert_messages(&a.completions(), tags);
    *next += count;
}

#[test]
fn poll4wc_fills_the_free_part_of_a_list() {
    let [mut a, mut b] = pair();
    let qps = reliable(&mut a, &mut b, 8);
    let mut list = List::<_, 4>::new();
    assert_eq!(b.group.poll4wc(b.cq, &mut list).unwrap().len(), 0);
    let mut next = 0;
    deliver(&mut a, &mut b, qps, &mut next, 3);
    assert_eq!(b.group.poll4wc(b.cq, &mut list).unwrap().len(), 3);
    deliver(&mut a, &mut b, qps, &mut next, 3);
    let done = b.group.poll4wc(b.cq, &mut list).unwrap();
    assert_eq!((done.len(), done[0].tag), (1, Tag(3)));
    assert_eq!(
        b.group.poll4wc(b.cq, &mut list).unwrap().len(),
        0,
        "the list is full"
    );
    let done: Vec<_> = list
        .into_iter()
        .map(|completion| b.done(completion))
        .collect();
    assert_messages(&done, 0..4);
    assert_messages(&b.completions(), 4..6);
    finish([a, b]);
}

#[test]
fn counting_and_peeking_take_nothing() {
    let [mut a, mut b] = pair();
    let qps = receiving_into(&mut a, &mut b, 5);
    assert_eq!(
        (b.group.capacity(b.cq), b.group.count(b.cq)),
        (Ok(5), Ok(0))
    );
    deliver(&mut a, &mut b, qps, &mut 0, 3);
    assert_eq!(b.group.count(b.cq), Ok(3));
    let peeks = [0, 3, 4, 6].map(|count| b.group.peek(b.cq, count));
    assert_eq!(
        peeks,
        [
            Err(Error::InvalidArgument),
            Ok(true),
            Ok(false),
            Err(Error::TooManyEntries)
        ]
    );
    assert_messages(&b.completions(), 0..3);
    finish([a, b]);
}

#[test]
fn consumption_is_reported_late_yet_the_whole_capacity_is_always_there() {
    let [mut a, mut b] = pair();
    // A ring of 32 with 15 to spare.
    let qps = receiving_into(&mut a, &mut b, 16);
    let (mut next, mut rung) = (0, 0);
    deliver(&mut a, &mut b, qps, &mut next, 16);
    for oldest in 0..240 {
        let before = b.doorbells();
        assert_messages(&b.take(b.cq, 1), [oldest]);
        rung += b.doorbells() - before;
        deliver(&mut a, &mut b, qps, &mut next, 1);
    }
    assert_eq!((rung, b.events()), (15, vec![]));
    finish([a, b]);
}

#[test]
fn polling_in_batches_makes_room_too() {
    let [mut a, mut b] = pair();
    let (qps, mut next) = (receiving_into(&mut a, &mut b, 3), 0);
    for _ in 0..3 {
        deliver(&mut a, &mut b, qps, &mut next, 3);
        let taken = b
            .group
            .poll_each(b.cq, 3, |it| b.pool.put(it.buffer.unwrap()).unwrap());
        assert_eq!(taken, Ok(3));
    }
    assert_eq!(b.events(), []);
    finish([a, b]);
}

#[test]
fn a_message_is_visible_where_its_part_of_the_buffer_begins() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 1);
    let late = Part {
        range: 100..200,
        ..b.part(b"")
    };
    b.group
        .receives(receiver)
        .unwrap()
        .post_part(late, Tag(0))
        .unwrap();
    a.send(sender, [7]);
    a.settle();
    let buffer = b.group.poll(b.cq).unwrap().unwrap().buffer.unwrap();
    assert_eq!(buffer[100..108], 7u64.to_be_bytes());
    b.pool.put(buffer).unwrap();
    finish([a, b]);
}

#[test]
fn an_overrun_is_an_event_that_names_the_queue() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = receiving_into(&mut a, &mut b, 3);
    b.receive(receiver, 0..4);
    a.send(sender, 0..4);
    let number = b.group.cq_number(b.cq).unwrap();
    assert!(b.events().contains(&Event::CqFatal(number)));
    assert_messages(&b.completions(), 0..3);
    finish([a, b]);
}

#[test]
fn one_error_entry_is_expanded_over_its_run() {
    let [mut a, mut b] = pair();
    for shared in [false, true] {
        let srq = SrqConfig {
            receives: 4,
            scatter: 1,
        };
        let srq = shared.then(|| a.group.create_srq(&mut a.hca, &srq).unwrap());
        let [mut mine, theirs] =
            [a.cq, b.cq].map(|cq| QpConfig::new(Service::Rc, cq, QpCapacity::new(8, 8)));
        mine.srq = srq;
        let (sender, receiver) = connect_as(&mut a, &mut b, [mine, theirs]);
        // The first send waits for a receive, so all these are outstanding when the write fails.
        let (first, nowhere) = (
            a.part(b"first"),
            RemoteMemory {
                address: 0,
                key: RemoteKey(0xbad),
            },
        );
        let (bad, quiet) = (a.part(b"bad"), a.part(b"quiet"));
        let mut sends = a.group.sends(sender).unwrap();
        sends
            .send(
                first,
                Post {
                    signal: false,
                    ..Tag(0).into()
                },
            )
            .unwrap();
        sends.write(bad, nowhere, Tag(1)).unwrap();
        sends
            .send(
                quiet,
                Post {
                    signal: false,
                    ..Tag(2).into()
                },
            )
            .unwrap();
        drop(sends);
        a.send(sender, [3]);
        a.send(sender, 4..8);
        b.receive(receiver, [0]);
        a.settle();

        assert_eq!(a.group.count(a.cq), Ok(7));
        let done = a.take(a.cq, 2);
        // A later doorbell draws an entry of its own, which the first must not run into.
        assert_eq!(a.drain(sender).len(), 1);
        a.send(sender, 8..10);
        let done: Vec<_> = done.into_iter().chain(a.completions()).collect();
        assert_eq!(tags(&done), (1..10).collect::<Vec<_>>());
        assert_eq!(done[0].status, Status::RemoteAccess);
        assert!(
            done[1..]
                .iter()
                .all(|it| it.status == Status::Flushed && it.data.is_some())
        );
        b.completions();
    }
    finish([a, b]);
}

#[test]
fn a_full_receive_queue_is_flushed_once() {
    let [mut a, mut b] = pair();
    let qps @ (_, receiver) = reliable(&mut a, &mut b, 5);
    deliver(&mut a, &mut b, qps, &mut 0, 2);
    b.completions();
    b.receive(receiver, 0..2);
    b.receive(receiver, 2..5);
    b.group
        .modify_qp(
            &mut b.hca,
            receiver,
            QpState::Error,
            &QpAttributes::default(),
        )
        .unwrap();
    b.settle();
    let mut done = b.take(b.cq, 3);
    b.receive(receiver, 5..8);
    done.extend(b.completions());
    assert_eq!(tags(&done), (0..8).collect::<Vec<_>>());
    assert!(
        done.iter()
            .all(|it| it.status == Status::Flushed && it.operation.is_receive())
    );
    finish([a, b]);
}

#[test]
fn a_failed_receive_has_no_length_and_returns_its_buffer() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 2);
    let small = Part::prefix(b.pool.take().unwrap(), 4);
    b.group
        .receives(receiver)
        .unwrap()
        .post_part(small, Tag(1))
        .unwrap();
    a.send(sender, [1]);
    let done = b.completions().remove(0);
    assert_eq!(
        (done.status, done.length, done.data),
        (Status::LocalLength, 0, Some(vec![]))
    );
    assert_eq!(a.completions()[0].status, Status::RemoteInvalidRequest);
    finish([a, b]);
}

#[test]
fn destroying_a_queue_pair_leaves_its_neighbours_completions_in_order() {
    let [mut a, mut b] = pair();
    for start in 0..8 {
        let survivor = receiving_into(&mut a, &mut b, 7);
        let doomed = reliable(&mut a, &mut b, 8);
        let (mut next, mut other) = (0, 100);
        for _ in 0..start {
            deliver(&mut a, &mut b, survivor, &mut next, 1);
            b.completions();
        }
        for _ in 0..3 {
            deliver(&mut a, &mut b, doomed, &mut other, 1);
            deliver(&mut a, &mut b, survivor, &mut next, 1);
        }
        b.receive(doomed.1, [103]);
        a.send(doomed.0, [103]);
        assert_eq!(b.destroy(doomed.1), [100, 101, 102, 103]);
        a.destroy(doomed.0);

        deliver(&mut a, &mut b, survivor, &mut next, 4);
        assert_messages(&b.completions(), start..next);
        for _ in 0..3 {
            deliver(&mut a, &mut b, survivor, &mut next, 7);
            assert_messages(&b.completions(), next - 7..next);
        }
        assert_eq!(b.events(), []);
    }
    finish([a, b]);
}
