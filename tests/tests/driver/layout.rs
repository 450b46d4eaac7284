//! Bits of receive WQEs that the model does without, but that Linux's drivers give a real card.

use tavor_hca::boundary::Memory;
use tavor_ib::verbs::{Pool as _, QpCapacity, QpConfig, Service, SrqConfig, Tag};

use crate::node::{finish, pair};
use crate::proxy::Proxy;

const DOORBELL: u32 = 1 << 7;
const SIGNALLED: u32 = 1 << 3;
const END_OF_LIST: [u32; 4] = [0, 0x100, 0, 0];

/// The first WQEs of a ring whose stride is 64 bytes.
fn wqes(memory: Memory) -> [[u32; 16]; 3] {
    // SAFETY: the ring is still there, it has a page, and the card does not write it.
    let wqes: [[u32; 16]; 3] = unsafe { memory.shared.cast().read() };
    wqes.map(|words| words.map(u32::from_be))
}

#[test]
fn a_queue_pairs_receives_are_signalled_and_each_link_is_a_doorbells() {
    let [mut a, b] = pair();
    let mut proxy = Proxy::faithful(&mut a.hca);
    let config = QpConfig::new(Service::Rc, a.cq, QpCapacity::new(4, 4));
    let (qp, qpn) = a.group.create_qp(&mut proxy, &config).unwrap();
    let memory = proxy.memory.unwrap();
    a.ready(qp, a.path, qpn);
    a.receive(qp, 0..2);
    let [first, last, _] = wqes(memory);
    assert_eq!(first[..3], [0x40 | 1, DOORBELL | 2, SIGNALLED]);
    assert_eq!(last[..3], [0x80 | 1, DOORBELL, SIGNALLED]);
    a.destroy(qp);
    finish([a, b]);
}

#[test]
fn a_shared_receive_marks_the_end_of_its_list_unless_that_fills_it() {
    let [mut a, b] = pair();
    let mut proxy = Proxy::faithful(&mut a.hca);
    let config = SrqConfig {
        receives: 4,
        scatter: 3,
    };
    let srq = a.group.create_srq(&mut proxy, &config).unwrap();
    let memory = proxy.memory.unwrap();
    for parts in [2, 3] {
        let mut list: heapless::Vec<_, 3> = (0..parts).map(|_| a.part(b"x")).collect();
        let mut receives = a.group.shared_receives(srq).unwrap();
        receives.post_scattered(&mut list, Tag(0)).unwrap();
    }
    let [short, full, next] = wqes(memory);
    assert_eq!(
        (&short[..3], &short[12..]),
        (&[0x40 | 1, DOORBELL, 0][..], &END_OF_LIST[..])
    );
    assert_eq!((&full[..3], full[12]), (&[0x80 | 1, 0, 0][..], 1));
    assert_eq!(next[..3], [0xc0 | 1, 0, 0]);
    let reclaim = |buffer, _| a.pool.put(buffer).unwrap();
    a.group.destroy_srq(&mut a.hca, srq, reclaim).unwrap();
    finish([a, b]);
}
