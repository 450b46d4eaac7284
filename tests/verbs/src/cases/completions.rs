//! Completion queues.

use std::ops::Range;

use crate::link::{Link, RC, Settings};
use crate::sys::*;
use crate::verbs::{Cq, Qp, Send};

/// A connection whose receives complete on a queue of `entries`.
fn receiving_on(entries: i32) -> Link {
    let mut link = Settings { depth: 128, ..RC }.unconnected();
    link.b.cq = Cq::new(&link.card, entries);
    link.b.qp = Qp::new(&link.card, IBV_QPT_RC, 128, &link.b.cq, None);
    RC.connect(&link.card, [&link.a.qp, &link.b.qp]);
    link
}

/// Leaves a completion for each id on the receiver's queue.
fn fill(Link { a, b, .. }: &Link, ids: Range<u64>) {
    for id in ids {
        b.qp.receive(id, &[&[]]);
        a.qp.post(&[Send::of(id, &[])]);
        a.cq.success(id);
    }
}

/// From every position in a ring of 8 or 16, with entries on both sides of its end.
pub fn resize_wrapped() {
    for (from, to, held) in [(7, 15, 7), (7, 31, 3), (15, 7, 7), (15, 3, 2)] {
        for start in 0..=from as u64 {
            let link = receiving_on(from);
            let cq = &link.b.cq;
            let drain = |ids: Range<u64>| ids.for_each(|id| _ = cq.success(id));
            fill(&link, 0..start);
            drain(0..start);

            fill(&link, 100..100 + held);
            assert!(!cq.resize(1), "{held} entries fitted a queue of 1");
            assert!(cq.resize(to));
            assert_eq!(cq.capacity(), to as usize);
            fill(&link, 100 + held..100 + to as u64);
            drain(100..100 + to as u64);
            fill(&link, 200..200 + to as u64);
            drain(200..200 + to as u64);
            assert!(cq.poll().is_none());
        }
    }
}

pub fn resize_under_traffic() {
    let Link { a, b, .. } = &receiving_on(63);
    for (round, entries) in [127, 63, 1000, 255, 63]
        .into_iter()
        .cycle()
        .take(20)
        .enumerate()
    {
        let ids = 50 * round as u64..50 * (round as u64 + 1);
        b.qp.receive(ids.start, &[&[b.memory.part(0..100_000)][..]; 50]);
        let send = |id| Send::of(id, &[a.memory.part(0..100_000)]);
        a.qp.post(&ids.clone().map(send).collect::<Vec<_>>());
        assert!(b.cq.resize(entries));
        for id in ids {
            b.cq.success(id);
            a.cq.success(id);
        }
    }
}

pub fn overrun() {
    let link = receiving_on(3);
    let Link { a, b, card } = &link;
    fill(&link, 0..3);
    card.expect_events(&[]);
    b.qp.receive(3, &[&[]]);
    a.qp.post(&[Send::of(3, &[])]);
    card.expect_events(&[IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL]);
    assert_eq!(b.qp.query().qp_state, IBV_QPS_ERR);
    (0..3).for_each(|id| _ = b.cq.success(id));
    b.cq.expect_none();
}

pub fn notification() {
    let link = RC.link();
    let Link { a, b, .. } = &link;
    // One event for each arming.
    b.cq.arm(false);
    b.cq.expect_event(false);
    fill(&link, 0..2);
    b.cq.expect_event(true);
    b.cq.expect_event(false);
    // A completion that was missed raises one at once.
    b.cq.success(0);
    b.cq.arm(false);
    b.cq.expect_event(true);
    b.cq.success(1);

    b.cq.arm(true);
    fill(&link, 2..3);
    b.cq.expect_event(false);
    b.qp.receive(3, &[&[], &[]]);
    a.qp.post(&[Send::of(3, &[]).flags(IBV_SEND_SOLICITED)]);
    b.cq.expect_event(true);
    (2..4).for_each(|id| _ = b.cq.success(id));
    // A failure counts as solicited.
    b.cq.arm(true);
    b.qp.enter(IBV_QPS_ERR);
    b.cq.expect_event(true);
    b.cq.expect(4, IBV_WC_WR_FLUSH_ERR);
}

/// One completion frees the slots of the unsignalled requests before it.
pub fn unsignalled() {
    let Link { a, b, .. } = &RC.link();
    let write =
        |id| Send::new(id, IBV_WR_RDMA_WRITE, &[a.memory.part(0..8)]).at(b.memory.part(0..8));
    for lap in 0..10 {
        (1..RC.depth).for_each(|_| a.qp.post(&[write(99).flags(0)]));
        a.qp.post(&[write(lap)]);
        a.cq.success(lap);
    }
    a.cq.expect_none();
}

pub fn shared_with_a_destroyed_qp() {
    let link = receiving_on(15);
    let Link { a, b, card } = &link;
    let [sender, doomed] = [&a.cq, &b.cq].map(|cq| Qp::new(card, IBV_QPT_RC, 8, cq, None));
    RC.connect(card, [&sender, &doomed]);
    fill(&link, 0..10);
    (0..10).for_each(|id| _ = b.cq.success(id));
    for id in 10..16 {
        doomed.receive(999, &[&[]]);
        sender.post(&[Send::of(999, &[])]);
        a.cq.success(999);
        fill(&link, id..id + 1);
    }
    drop(doomed);
    fill(&link, 16..25);
    (10..25).for_each(|id| _ = b.cq.success(id));
    b.cq.expect_none();
    card.expect_events(&[]);
}
