//! Posting through the portable verbs, which have a path of their own.

use tavor_hca::Device;
use tavor_ib::verbs::{Part, Pool as _, Queues, ReceiveQueue, SendOptions, Tag};

use crate::node::{assert_messages, finish, pair, reliable};

#[test]
fn a_single_send_arrives_and_completes() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 1);
    b.receive(receiver, [7]);
    let part = a.part(&7u64.to_be_bytes());
    let mut device = Device {
        hca: a.hca,
        group: a.group,
    };
    device
        .send(sender, None, part, SendOptions::default(), Tag(7))
        .unwrap();
    Device {
        hca: a.hca,
        group: a.group,
    } = device;
    assert_messages(&b.completions(), [7]);
    assert_messages(&a.completions(), [7]);
    finish([a, b]);
}

#[test]
fn a_batch_of_receives_is_counted_and_stops_at_a_full_queue() {
    let [mut a, mut b] = pair();
    let (_, receiver) = reliable(&mut a, &mut b, 4);
    let mut device = Device {
        hca: b.hca,
        group: b.group,
    };
    let mut buffers = (0..).map(|tag| (Part::whole(b.pool.take().unwrap()), Tag(tag)));
    let posted = [3, 3, 3].map(|most| {
        let batch = buffers.by_ref().take(most);
        device.receive(ReceiveQueue::Own(receiver), batch).unwrap()
    });
    assert_eq!(posted, [3, 1, 0]);
    Device {
        hca: b.hca,
        group: b.group,
    } = device;
    assert_eq!(b.destroy(receiver), [0, 1, 2, 3]);
    finish([a, b]);
}
