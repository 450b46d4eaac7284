//! A card that writes completions which cannot be true.

use std::ptr::NonNull;

use tavor_hca::hw::queue::Cqe;
use tavor_hca::{Error, Post, Profile, Qp};
use tavor_ib::Qpn;
use tavor_ib::verbs::{
    Operation, Pool as _, QpCapacity, QpConfig, Service, SrqConfig, Status, Tag,
};
use tavor_sim::machine::MachineConfig;

use crate::node::{Node, nodes, tags};
use crate::proxy::Proxy;

const ENTRIES: usize = 128;
const SEND: u32 = 0x0a80_0000;
const RECEIVE: u32 = 0x0400_0000;
/// Where the send queue starts, after four receives.
const SENDS: u32 = 0x100;

/// A node whose completion queue the test writes. Its card is gone, so nothing else does.
struct Liar {
    node: Node,
    ring: NonNull<[u32; 8]>,
    produced: usize,
    /// One with its own receive queue, and one with a shared one.
    qps: [(Qp, Qpn); 2],
    srq: tavor_hca::Srq,
}

impl Liar {
    fn new() -> Self {
        let [mut node] = nodes(&MachineConfig::default(), &Profile::DEFAULT);
        let mut proxy = Proxy::faithful(&mut node.hca);
        node.cq = node
            .group
            .create_cq(&mut proxy, ENTRIES as u32 - 1)
            .unwrap();
        let ring = proxy.memory.unwrap().shared.cast();
        let srq = node
            .group
            .create_srq(
                &mut node.hca,
                &SrqConfig {
                    receives: 4,
                    scatter: 2,
                },
            )
            .unwrap();
        let qps = [None, Some(srq)].map(|srq| {
            let (qp, qpn) = node.qp(&QpConfig {
                srq,
                ..QpConfig::new(Service::Rc, node.cq, QpCapacity::new(4, 4))
            });
            node.ready(qp, node.path, qpn);
            (qp, qpn)
        });
        node.machine.chip(|chip| chip.remove());
        Self {
            node,
            ring,
            produced: 0,
            qps,
            srq,
        }
    }

    fn write(&mut self, words: [u32; 8]) {
        // SAFETY: the index is within the ring, which lasts as long as the node.
        unsafe {
            self.ring
                .add(self.produced % ENTRIES)
                .write(words.map(u32::to_be))
        };
        self.produced += 1;
    }

    fn finish(mut self) {
        let node = &mut self.node;
        node.hca.halt();
        node.destroy(self.qps[1].0);
        node.group
            .destroy_srq(&mut node.hca, self.srq, |buffer, _| {
                node.pool.put(buffer).unwrap()
            })
            .unwrap();
        self.node.finish();
    }
}

#[test]
fn an_entry_that_names_no_request_is_discarded_and_hides_nothing() {
    let mut liar = Liar::new();
    let (qp, qpn) = (liar.qps[0].0, liar.qps[0].1.get());
    liar.node.send(qp, 0..2);
    for (number, wqe, last) in [
        (qpn + 0x1_0000, SENDS, SEND),
        (qpn + 9, SENDS, SEND),
        (u32::MAX, SENDS, SEND),
        (qpn, 0xffff_ffc0, SEND),
        (qpn, SENDS + 0x80, SEND),
        (qpn, SENDS, RECEIVE),
        (qpn, 0, RECEIVE),
        // This one would skip a signalled request.
        (qpn, SENDS + 0x40, SEND),
    ] {
        liar.write([number, 0, 0, 0, 0, 0, wqe, last]);
        assert_eq!(
            liar.node.group.poll(liar.node.cq).unwrap_err(),
            Error::BadCompletion
        );
    }
    for wqe in [SENDS, SENDS, SENDS + 0x40] {
        liar.write([qpn, 0, 0, 0, 0, 0, wqe, SEND]);
    }
    let node = &mut liar.node;
    let polls = [(); 4].map(|()| {
        node.group
            .poll_each(node.cq, 9, |it| node.pool.put(it.buffer.unwrap()).unwrap())
    });
    assert_eq!(polls, [Ok(1), Err(Error::BadCompletion), Ok(1), Ok(0)]);
    liar.finish();
}

#[test]
fn an_impossible_length_or_opcode_fails_its_receive() {
    let mut liar = Liar::new();
    let (qp, qpn) = (liar.qps[0].0, liar.qps[0].1.get());
    liar.node.receive(qp, 0..2);
    liar.write([qpn, 0, 0, 0, 0, 257, 0, RECEIVE]);
    liar.write([qpn, 0, 0, 0, 0, 8, 0x40, 0x1100_0000]);
    let done = liar.node.take(liar.node.cq, 9);
    assert_eq!(
        done.iter()
            .map(|it| (it.status, it.length))
            .collect::<Vec<_>>(),
        [(Status::Other, 0); 2]
    );
    liar.finish();
}

#[test]
fn only_the_last_packet_of_a_message_ends_a_receive_well() {
    let mut liar = Liar::new();
    let (qp, qpn) = (liar.qps[0].0, liar.qps[0].1.get());
    for opcode in 0..0xfe {
        liar.node.receive(qp, [0]);
        liar.write([qpn, 0, 0, 0, 7, 8, opcode % 4 * 0x40, opcode << 24]);
        let done = liar.node.take(liar.node.cq, 1).remove(0);
        let expected = match opcode & 0x1f {
            0x02 | 0x04 => (Status::Success, Operation::Receive),
            0x03 | 0x05 => (Status::Success, Operation::ReceiveImmediate(7)),
            0x09 | 0x0b => (Status::Success, Operation::WrittenImmediate(7)),
            _ => (Status::Other, Operation::Receive),
        };
        assert_eq!((done.status, done.operation), expected, "{opcode:#x}");
    }
    liar.finish();
}

#[test]
fn a_failure_is_never_a_success_whichever_side_it_claims() {
    let mut liar = Liar::new();
    let (qp, qpn) = (liar.qps[0].0, liar.qps[0].1.get());
    liar.node.send(qp, [0]);
    liar.write([qpn, 0, 0, 0, 0x0500_0000, 0, SENDS, 0xfe80_0000]);
    let done = liar.node.group.poll(liar.node.cq).ok().flatten();
    assert_ne!(
        done.map(|it| liar.node.done(it).status),
        Some(Status::Success)
    );
    liar.finish();
}

#[test]
fn a_shared_receive_ends_once_and_alone() {
    let mut liar = Liar::new();
    let ((qp, qpn), node) = (liar.qps[1], &mut liar.node);
    for tag in 0..2 {
        let mut list = heapless::Vec::<_, 2>::from_iter([node.part(b"a"), node.part(b"b")]);
        let mut receives = node.group.shared_receives(liar.srq).unwrap();
        receives.post_scattered(&mut list, Tag(tag)).unwrap();
    }
    // It claims a run over three more doorbells, and comes again before its second buffer is taken.
    for _ in 0..2 {
        liar.write([qpn.get(), 0, 0, 0, 0x0500_0003, 0, 0, 0xfe00_0000]);
    }
    let node = &mut liar.node;
    assert_eq!(tags(&node.take(node.cq, 1)), [0]);
    assert_eq!(node.group.poll(node.cq).unwrap_err(), Error::BadCompletion);
    assert_eq!(node.drain(qp).len(), 1);
    liar.finish();
}

/// The words are those of real cards' entries, but for the queue pair and the WQE's address.
#[test]
fn a_real_error_entry_is_read_as_its_users_were_told() {
    let mut liar = Liar::new();
    let (qp, qpn) = (liar.qps[0].0, liar.qps[0].1.get());
    liar.node.send(qp, [0]);
    liar.node.send(qp, [1]);
    liar.node.send(qp, [2]);
    for words in [
        [qpn, 0, 0, 0, 0x026f_0000, 0, SENDS | 3, 0xff00_0000],
        [qpn, 0, 0, 0, 0x026f_3410, 0, SENDS | 0x45, 0xff10_0000],
    ] {
        assert_eq!(
            Cqe::decode(&Cqe::from_words(words).encode()),
            Cqe::from_words(words)
        );
        liar.write(words);
    }
    let done = liar.node.take(liar.node.cq, 9);
    let statuses: Vec<_> = done.iter().map(|it| it.status).collect();
    assert_eq!(tags(&done), [0, 1, 2]);
    assert_eq!(
        statuses,
        [
            Status::LocalQpOperation,
            Status::LocalQpOperation,
            Status::Flushed
        ]
    );
    liar.finish();
}

#[test]
fn whatever_the_card_writes_each_buffer_comes_back_once() {
    let mut liar = Liar::new();
    let mut random = fastrand::Rng::with_seed(5);
    let (mut out, mut returned) = (std::collections::HashSet::new(), 0);
    for tag in 0..60_000 {
        let ((qp, qpn), node) = (liar.qps[random.usize(..2)], &mut liar.node);
        let part = node.part(&[0; 8]);
        let refused = match random.u8(..3) {
            0 => node
                .group
                .receives(liar.qps[0].0)
                .unwrap()
                .post_part(part, Tag(tag))
                .err()
                .map(|it| it.returned),
            1 => node
                .group
                .shared_receives(liar.srq)
                .unwrap()
                .post_part(part, Tag(tag))
                .err()
                .map(|it| it.returned),
            _ => {
                let post = Post {
                    signal: random.bool(),
                    ..Tag(tag).into()
                };
                node.group
                    .sends(qp)
                    .unwrap()
                    .send(part, post)
                    .err()
                    .map(|it| it.returned.buffer)
            }
        };
        match refused {
            Some(buffer) => node.pool.put(buffer).unwrap(),
            None => assert!(out.insert(tag)),
        }

        let last = [
            SEND,
            RECEIVE,
            0xff80_0000,
            0xfe00_0000,
            random.u32(..) & !0x80,
        ][random.usize(..5)];
        let detail = random.u32(..) & 0xffff_0003;
        liar.write([
            qpn.get(),
            0,
            random.u32(..),
            0,
            detail,
            random.u32(..12),
            random.u32(..0x240),
            last,
        ]);
        let node = &mut liar.node;
        assert!(node.group.count(node.cq).unwrap() <= 4);
        let mut back = Vec::new();
        while let Some(completion) = node.group.poll(node.cq).transpose() {
            back.extend(completion.map(|completion| node.done(completion).tag));
        }
        back.extend(node.drain(qp).iter().map(|it| it.0));
        assert!(back.iter().all(|tag| out.remove(tag)));
        returned += back.len();
    }
    assert!(
        returned > 5000,
        "many of the entries were plausible: {returned}"
    );
    liar.finish();
}
