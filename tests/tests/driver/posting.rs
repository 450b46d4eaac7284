//! Posting work to connections.

use heapless::Vec as List;
use tavor_hca::{Error, Post};
use tavor_ib::RemoteKey;
use tavor_ib::verbs::{
    Operation, Part, Pool as _, QpCapacity, Region as _, RemoteAccess, RemoteMemory, Service,
    Status, Tag,
};

use crate::node::{BUFFER_BYTES, assert_messages, connect, finish, pair, reliable, tags};

const NOWHERE: RemoteMemory = RemoteMemory {
    address: 0,
    key: RemoteKey(0),
};

#[test]
fn long_receive_lists_ring_once_for_each_256() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 600);
    // The ring has 600 places, so most of these cross its end.
    for count in [0u64, 255, 256, 257, 512, 513, 1] {
        let before = b.doorbells();
        b.receive(receiver, 0..count);
        assert_eq!(b.doorbells() - before, count.div_ceil(256));
        a.send(sender, 0..count);
        assert_messages(&b.completions(), 0..count);
        assert_messages(&a.completions(), 0..count);
    }
    finish([a, b]);
}

/// The model checks each receive's link as it fetches it.
#[test]
fn receives_posted_singly_always_have_a_valid_link() {
    let [mut a, mut b] = pair();
    for depth in [1, 2, 3, 8] {
        let (sender, receiver) = reliable(&mut a, &mut b, depth);
        for tag in 0..4 * u64::from(depth) {
            b.receive(receiver, [tag]);
            a.send(sender, [tag]);
            assert_messages(&b.completions(), [tag]);
            assert_messages(&a.completions(), [tag]);
        }
    }
    finish([a, b]);
}

/// The card runs at every sync and barrier, and sees only what has been synced.
#[test]
fn requests_appended_to_a_busy_queue_each_run_once() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 7);
    let mut random = fastrand::Rng::with_seed(1);
    let (mut posted, mut offered, mut sent, mut received) = (0, 0, Vec::new(), Vec::new());
    while sent.len() < 500 || received.len() < 500 {
        let count = random
            .u64(0..=7 - (posted - sent.len() as u64))
            .min(500 - posted);
        a.send(sender, posted..posted + count);
        posted += count;
        let count = random
            .u64(0..=7 - (offered - received.len() as u64))
            .min(500 - offered);
        b.receive(receiver, offered..offered + count);
        offered += count;
        if random.u8(..4) == 0 {
            a.settle();
        }
        sent.extend(a.take(a.cq, 3));
        received.extend(b.take(b.cq, 3));
    }
    assert_messages(&sent, 0..500);
    assert_messages(&received, 0..500);
    finish([a, b]);
}

#[test]
fn atomics_and_empty_sends_have_the_right_size_anywhere_in_a_batch() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 8);
    for first in 0..3 {
        let part = b.part(&40u64.to_ne_bytes());
        let region = b.group.grant(&mut b.hca, part, RemoteAccess::ALL).unwrap();
        b.receive(receiver, [7]);
        let mut parts = vec![a.part(&[0; 8]), a.part(&[0; 8])];
        let (mut word, mut expected) = (40u64, Vec::new());
        let mut sends = a.group.sends(sender).unwrap();
        for kind in (first..first + 3).map(|kind| kind % 3) {
            let old = Some(word.to_ne_bytes().to_vec());
            if kind == 0 {
                sends
                    .fetch_add(parts.pop().unwrap(), region.remote(), 2, Tag(0))
                    .unwrap();
                expected.push((Operation::FetchAdd, old));
                word += 2;
            } else if kind == 1 {
                sends
                    .compare_swap(parts.pop().unwrap(), region.remote(), word, 99, Tag(0))
                    .unwrap();
                expected.push((Operation::CompareSwap, old));
                word = 99;
            } else {
                sends.send(&[][..], Tag(0)).unwrap();
                expected.push((Operation::Send, None));
            }
        }
        drop(sends);
        let done: Vec<_> = a
            .completions()
            .into_iter()
            .map(|it| (it.operation, it.data))
            .collect();
        assert_eq!(done, expected);
        let received = b.completions();
        assert_eq!((tags(&received), received[0].length), (vec![7], 0));
        let buffer = b.group.revoke(&mut b.hca, region).unwrap();
        assert_eq!(buffer[..8], word.to_ne_bytes());
        b.pool.put(buffer).unwrap();
    }
    finish([a, b]);
}

#[test]
fn every_kind_of_payload_arrives_on_both_connected_services() {
    let [mut a, mut b] = pair();
    for service in [Service::Rc, Service::Uc] {
        let capacity = QpCapacity {
            gather: 3,
            inline: 100,
            ..QpCapacity::new(8, 8)
        };
        let (sender, receiver) = connect(&mut a, &mut b, service, capacity);
        b.receive(receiver, 0..5);
        let middle = Part {
            range: 2..5,
            ..a.part(b"..one..")
        };
        let empty = a.part(b"");
        let mut list = List::<_, 3>::from_iter([a.part(b"t"), a.part(b""), a.part(b"wo")]);
        let mut sends = a.group.sends(sender).unwrap();
        sends.send(middle, Tag(0)).unwrap();
        sends.send(list.as_mut_view(), Tag(1)).unwrap();
        sends.send(&[3; 100][..], Tag(2)).unwrap();
        sends.send(empty, Tag(3)).unwrap();
        sends
            .send(
                (),
                Post {
                    immediate: Some(0x0102_0304),
                    ..Tag(4).into()
                },
            )
            .unwrap();
        drop(sends);
        assert!(list.is_empty());

        let received = b.completions();
        let data: Vec<_> = received
            .iter()
            .map(|it| it.data.as_deref().unwrap())
            .collect();
        assert_eq!(data, [&b"one"[..], b"two", &[3; 100], b"", b""]);
        assert_eq!(
            received[4].operation,
            Operation::ReceiveImmediate(0x0102_0304)
        );
        assert_eq!(tags(&a.completions()), [0, 1, 2, 3, 4]);
        let drained = a.drain(sender);
        assert_eq!(
            (drained.len(), drained[1].0, &drained[1].1[..2]),
            (2, 1, &b"wo"[..])
        );
    }
    finish([a, b]);
}

#[test]
fn a_scatter_list_fills_in_order_and_holds_its_place_until_drained() {
    let [mut a, mut b] = pair();
    let capacity = QpCapacity {
        scatter: 3,
        ..QpCapacity::new(1, 1)
    };
    let (sender, receiver) = connect(&mut a, &mut b, Service::Rc, capacity);
    let late = Part {
        range: 100..103,
        ..b.part(b"")
    };
    let mut list = List::<_, 3>::from_iter([b.part(b".."), late, b.part(b"....")]);
    b.group
        .receives(receiver)
        .unwrap()
        .post_scattered(&mut list, Tag(9))
        .unwrap();
    let part = a.part(b"abcdefgh");
    a.group.sends(sender).unwrap().send(part, Tag(0)).unwrap();

    let done = b.completions().remove(0);
    assert_eq!((done.length, &done.data.unwrap()[..2]), (8, &b"ab"[..]));
    assert!(!b.group.receives(receiver).unwrap().has_room());
    let rest = b.drain(receiver);
    assert_eq!(
        (&rest[0].1[100..103], &rest[1].1[..4]),
        (&b"cde"[..], &b"fgh."[..])
    );
    assert!(b.group.receives(receiver).unwrap().has_room());
    finish([a, b]);
}

#[test]
fn a_fenced_write_waits_for_the_read_before_it() {
    let [mut a, mut b] = pair();
    let capacity = QpCapacity {
        gather: 2,
        inline: 8,
        ..QpCapacity::new(4, 4)
    };
    let (sender, receiver) = connect(&mut a, &mut b, Service::Rc, capacity);
    let part = b.part(b"before");
    let region = b.group.grant(&mut b.hca, part, RemoteAccess::ALL).unwrap();
    b.receive(receiver, [5]);
    let mut into = List::<_, 2>::from_iter([a.part(b"..."), a.part(b"...")]);
    let mut sends = a.group.sends(sender).unwrap();
    sends
        .read(into.as_mut_view(), region.remote(), Tag(0))
        .unwrap();
    let post = Post {
        fence: true,
        immediate: Some(77),
        ..Tag(1).into()
    };
    sends.write(&b"after!"[..], region.remote(), post).unwrap();
    drop(sends);

    let done = a.completions();
    assert_eq!(
        (done[0].operation, done[1].operation),
        (Operation::Read, Operation::Write)
    );
    assert_eq!(&done[0].data.as_ref().unwrap()[..3], b"bef");
    assert_eq!(&a.drain(sender)[0].1[..3], b"ore");
    let written = b.completions().remove(0);
    assert_eq!(
        (written.operation, written.length),
        (Operation::WrittenImmediate(77), 6)
    );
    let mut now = [0; 6];
    region.read(0, &mut now).unwrap();
    assert_eq!(&now, b"after!");
    b.pool
        .put(b.group.revoke(&mut b.hca, region).unwrap())
        .unwrap();
    finish([a, b]);
}

#[test]
fn unsignalled_sends_are_retired_by_a_later_completion() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 4);
    for lap in 0..3 {
        b.receive(receiver, 0..4);
        for tag in 0..4u64 {
            let (part, signal) = (a.part(&tag.to_be_bytes()), tag == 3);
            a.group
                .sends(sender)
                .unwrap()
                .send(
                    part,
                    Post {
                        signal,
                        ..Tag(tag).into()
                    },
                )
                .unwrap();
        }
        assert_messages(&b.completions(), 0..4);
        assert_eq!(
            a.drain(sender),
            [],
            "lap {lap}: nothing is known to be finished yet"
        );
        assert_eq!(tags(&a.completions()), [3]);
        let refused = a.group.sends(sender).unwrap().send((), Tag(9)).unwrap_err();
        assert_eq!(refused.error, Error::QueueFull);
        let drained: Vec<_> = a.drain(sender).iter().map(|it| it.0).collect();
        assert_eq!(drained, [0, 1, 2]);
    }
    finish([a, b]);
}

#[test]
fn a_bad_request_is_handed_back_and_rings_nothing() {
    let [mut a, mut b] = pair();
    let (qp, _) = connect(&mut a, &mut b, Service::Uc, QpCapacity::new(2, 2));
    let beyond = Part {
        range: 0..BUFFER_BYTES + 1,
        ..a.part(b"")
    };
    let mut two = List::<_, 2>::from_iter([a.part(b"a"), a.part(b"b")]);
    let before = a.doorbells();
    let mut sends = a.group.sends(qp).unwrap();

    assert_eq!(
        sends.send(&b"x"[..], Tag(0)).unwrap_err().error,
        Error::TooLarge
    );
    assert_eq!(
        sends.send(two.as_mut_view(), Tag(0)).unwrap_err().error,
        Error::TooLarge
    );
    let refused = sends.send(beyond, Tag(0)).unwrap_err();
    assert_eq!(refused.error, Error::InvalidArgument);
    let backwards = Part {
        range: std::ops::Range { start: 9, end: 1 },
        ..refused.returned
    };
    let refused = sends.send(backwards, Tag(0)).unwrap_err();
    let refused = sends
        .read(
            Part {
                range: 0..8,
                ..refused.returned
            },
            NOWHERE,
            Tag(0),
        )
        .unwrap_err();
    assert_eq!(refused.error, Error::InvalidArgument, "UC has no reads");
    drop(sends);

    assert_eq!(a.group.datagrams(qp).unwrap_err(), Error::InvalidArgument);
    assert_eq!(a.doorbells(), before);
    for part in two.into_iter().chain([refused.returned]) {
        a.pool.put(part.buffer).unwrap();
    }
    finish([a, b]);
}

#[test]
fn a_forgotten_batch_loses_no_buffer() {
    let [mut a, mut b] = pair();
    let (sender, _) = reliable(&mut a, &mut b, 4);
    let part = a.part(b"lost");
    let mut sends = a.group.sends(sender).unwrap();
    sends.send(part, Tag(1)).unwrap();
    std::mem::forget(sends);
    let refused = a.group.sends(sender).unwrap().send((), Tag(2)).unwrap_err();
    assert_eq!(refused.error, Error::QueueFull);
    assert_eq!(a.completions(), []);
    assert_eq!(a.destroy(sender), [1]);
    finish([a, b]);
}

#[test]
fn the_largest_requests_that_the_limits_allow_work() {
    let [mut a, mut b] = pair();
    let limits = a.group.limits();
    let (gather, inline) = (limits.gather, limits.inline);
    let capacity = QpCapacity {
        gather,
        scatter: gather,
        inline,
        ..QpCapacity::new(2, 2)
    };
    let (sender, receiver) = connect(&mut a, &mut b, Service::Rc, capacity);
    for tag in 0..2 {
        let mut list: List<_, 64> = (0..gather).map(|_| b.part(&[0; 16])).collect();
        b.group
            .receives(receiver)
            .unwrap()
            .post_scattered(&mut list, Tag(tag))
            .unwrap();
    }
    let mut list: List<_, 64> = (0..gather).map(|index| a.part(&[index; 16])).collect();
    let mut sends = a.group.sends(sender).unwrap();
    sends.send(list.as_mut_view(), Tag(0)).unwrap();
    sends.send(&vec![0xee; inline.into()][..], Tag(1)).unwrap();
    drop(sends);

    let lengths: Vec<_> = b
        .completions()
        .iter()
        .map(|it| (it.status, it.length))
        .collect();
    assert_eq!(
        lengths,
        [16 * u32::from(gather), inline.into()].map(|it| (Status::Success, it))
    );
    let firsts: Vec<_> = b.drain(receiver).iter().map(|it| it.1[0]).collect();
    assert_eq!(
        firsts,
        (1..gather)
            .chain((1..gather).map(|_| 0xee))
            .collect::<Vec<_>>()
    );
    finish([a, b]);
}
