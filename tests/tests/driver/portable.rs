//! Posting through the portable verbs, which have a path of their own.

use tavor_hca::Device;
use tavor_ib::verbs::{Queues, SendOptions, Tag};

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
