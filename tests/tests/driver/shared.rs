//! Shared receive queues.

use heapless::Vec as List;
use tavor_hca::{Error, Qp, Srq};
use tavor_ib::verbs::{
    Event, Pool as _, QpAttributes, QpCapacity, QpConfig, QpState, Service, SrqConfig, Tag,
};

use crate::node::{Node, assert_messages, connect_as, finish, pair, tags};

pub(crate) fn srq(node: &mut Node, receives: u32, scatter: u8) -> Srq {
    node.group
        .create_srq(&mut node.hca, &SrqConfig { receives, scatter })
        .unwrap()
}

/// A connection whose receiver uses `srq`.
pub(crate) fn sharing(a: &mut Node, b: &mut Node, srq: Srq) -> (Qp, Qp) {
    let [mine, mut theirs] =
        [a.cq, b.cq].map(|cq| QpConfig::new(Service::Rc, cq, QpCapacity::new(600, 1)));
    theirs.srq = Some(srq);
    connect_as(a, b, [mine, theirs])
}

pub(crate) fn post(node: &mut Node, srq: Srq, tags: impl IntoIterator<Item = u64>) {
    let mut receives = node.group.shared_receives(srq).unwrap();
    for tag in tags {
        receives.post(node.pool.take().unwrap(), Tag(tag)).unwrap();
    }
}

fn destroy(node: &mut Node, srq: Srq) -> Result<(), Error> {
    node.group.destroy_srq(&mut node.hca, srq, |buffer, _| {
        node.pool.put(buffer).unwrap()
    })
}

/// The model checks each receive's link as it fetches it.
#[test]
fn lists_of_any_length_keep_valid_links_for_laps() {
    let [mut a, mut b] = pair();
    for (depth, counts) in [
        (1, &[1; 5][..]),
        (3, &[1; 12]),
        (513, &[255, 256, 257, 512, 513]),
    ] {
        let srq = srq(&mut b, depth, 1);
        let (sender, _) = sharing(&mut a, &mut b, srq);
        for &count in counts {
            post(&mut b, srq, 0..count);
            let full = count == u64::from(depth);
            assert_eq!(b.group.shared_receives(srq).unwrap().has_room(), !full);
            a.send(sender, 0..count);
            assert_messages(&b.completions(), 0..count);
            a.completions();
        }
    }
    finish([a, b]);
}

#[test]
fn requests_come_back_in_any_order() {
    let [mut a, mut b] = pair();
    let srq = srq(&mut b, 4, 1);
    let (early, _) = sharing(&mut a, &mut b, srq);
    let early_cq = b.cq;
    b.cq = b.group.create_cq(&mut b.hca, 8).unwrap();
    let (late, receiver) = sharing(&mut a, &mut b, srq);
    assert_eq!(
        b.group.receives(receiver).unwrap_err(),
        Error::InvalidArgument
    );
    for first in (0..40).step_by(4) {
        post(&mut b, srq, first..first + 4);
        for (sender, tag) in [early, late, early, late].into_iter().zip(first..) {
            a.send(sender, [tag]);
            a.completions();
        }
        assert_messages(&b.completions(), [first + 1, first + 3]);
        assert_messages(&b.take(early_cq, 9), [first, first + 2]);
    }
    finish([a, b]);
}

#[test]
fn the_limit_raises_one_event() {
    let [mut a, mut b] = pair();
    let srq = srq(&mut b, 4, 1);
    let (sender, receiver) = sharing(&mut a, &mut b, srq);
    post(&mut b, srq, 0..4);
    assert_eq!(b.group.arm_srq(&mut b.hca, srq, 5), Err(Error::TooLarge));
    b.group.arm_srq(&mut b.hca, srq, 3).unwrap();
    a.send(sender, [0]);
    assert_eq!(
        (b.events(), b.group.query_srq(&mut b.hca, srq)),
        (vec![], Ok(3))
    );
    a.send(sender, 1..3);
    assert_eq!(
        b.events(),
        [Event::SrqLimit(b.group.srq_number(srq).unwrap())]
    );
    assert_eq!(b.group.query_srq(&mut b.hca, srq), Ok(0));

    b.group
        .modify_qp(
            &mut b.hca,
            receiver,
            QpState::Error,
            &QpAttributes::default(),
        )
        .unwrap();
    let done = b.completions();
    assert_eq!(
        (tags(&done), b.events()),
        (vec![0, 1, 2], vec![Event::LastReceiveTaken(done[0].qpn)])
    );
    assert_eq!(destroy(&mut b, srq), Err(Error::InUse));
    b.destroy(receiver);
    destroy(&mut b, srq).unwrap();
    finish([a, b]);
}

#[test]
fn a_destroyed_queue_pair_gives_back_what_it_took() {
    let [mut a, mut b] = pair();
    let srq = srq(&mut b, 3, 2);
    let (sender, doomed) = sharing(&mut a, &mut b, srq);
    let (other, survivor) = sharing(&mut a, &mut b, srq);
    for tag in 0..3 {
        let mut list = List::<_, 2>::from_iter([b.part(&[0; 3]), b.part(&[0; 5])]);
        b.group
            .shared_receives(srq)
            .unwrap()
            .post_scattered(&mut list, Tag(tag))
            .unwrap();
    }
    for (sender, tag) in [(sender, 0), (other, 1), (sender, 2)] {
        a.send(sender, [tag]);
        a.completions();
    }
    let mut reclaimed = b.destroy(doomed);
    reclaimed.sort();
    assert_eq!(reclaimed, [0, 0, 2, 2]);
    assert_eq!(tags(&b.completions()), [1]);
    assert_eq!(b.drain(survivor)[0].1[..5], [0, 0, 0, 0, 1]);
    post(&mut b, srq, 3..6);
    a.send(other, 3..6);
    assert_messages(&b.completions(), 3..6);
    finish([a, b]);
}
