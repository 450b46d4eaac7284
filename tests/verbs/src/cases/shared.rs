//! Shared receive queues.

use std::rc::Rc;

use crate::link::{Link, QKEY, RC, Settings, UC, UD};
use crate::sys::*;
use crate::verbs::{Address, Qp, Send, Srq, pattern};

/// Two connections whose receivers share a queue.
fn sharing(link: &Link) -> (Rc<Srq>, [[Qp; 2]; 2]) {
    let Link { a, b, card } = link;
    let srq = Srq::new(card, 300);
    let pairs = [(); 2].map(|()| {
        let sender = Qp::new(card, IBV_QPT_RC, 8, &a.cq, None);
        let receiver = Qp::new(card, IBV_QPT_RC, 8, &b.cq, Some(&srq));
        RC.connect(card, [&sender, &receiver]);
        [sender, receiver]
    });
    (srq, pairs)
}

pub fn limit() {
    let link = RC.unconnected();
    let ((srq, pairs), Link { a, b, card }) = (sharing(&link), &link);
    let deliver = |id: u64| {
        let [sender, receiver] = &pairs[id as usize % 2];
        sender.post(&[Send::of(id, &[])]);
        a.cq.success(id);
        assert_eq!(b.cq.success(id).qp_num, receiver.number());
    };
    // More than one doorbell's worth, for two laps.
    for first in [0, 260] {
        srq.receive(first, &[&[][..]; 260]);
        srq.arm(4);
        (first..first + 256).for_each(deliver);
        card.expect_events(&[]);
        assert_eq!(srq.limit(), 4);
        deliver(first + 256);
        card.expect_events(&[IBV_EVENT_SRQ_LIMIT_REACHED]);
        assert_eq!(srq.limit(), 0);
        (first + 257..first + 260).for_each(deliver);
    }
    card.expect_events(&[]);
}

pub fn scatter_and_last_wqe() {
    let link = Settings { depth: 8, ..RC }.unconnected();
    let ((srq, [failing, other]), Link { a, b, card }) = (sharing(&link), &link);
    let (short, split) = (
        [b.memory.part(0..10)],
        [b.memory.part(0..1000), b.memory.part(2000..4000)],
    );
    srq.receive(1, &[&short, &split]);
    let data = pattern(1, 3000);
    let message = [a.memory.put(0, &data)];

    // The failure takes one WQE, and leaves the rest for the other connection.
    failing[0].post(&[Send::of(1, &message)]);
    a.cq.expect(1, IBV_WC_REM_INV_REQ_ERR);
    b.cq.expect(1, IBV_WC_LOC_LEN_ERR);
    card.expect_events(&[IBV_EVENT_QP_LAST_WQE_REACHED]);
    other[0].post(&[Send::of(2, &message)]);
    assert_eq!(b.cq.success(2).byte_len, 3000);
    b.memory.expect(0, &data[..1000]);
    b.memory.expect(2000, &data[1000..]);

    other[1].enter(IBV_QPS_ERR);
    card.expect_events(&[IBV_EVENT_QP_LAST_WQE_REACHED]);
    b.cq.expect_none();
}

pub fn other_services() {
    for (settings, skipped) in [(UC, 0), (UD, 40)] {
        let Link { a, b, card } = &settings.unconnected();
        let srq = Srq::new(card, 4);
        let receiver = Qp::new(card, settings.kind, 1, &b.cq, Some(&srq));
        settings.connect(card, [&a.qp, &receiver]);
        let address = Address::new(card, card.route(1, 2, false));
        for id in 0..20 {
            let data = pattern(id as usize, 2000);
            srq.receive(id, &[&[b.memory.part(0..3000)]]);
            let send = Send::of(id, &[a.memory.put(0, &data)]);
            a.qp.post(&[send.to(&address, receiver.number(), QKEY)]);
            a.cq.success(id);
            assert_eq!(b.cq.success(id).byte_len as usize, skipped + 2000);
            b.memory.expect(skipped, &data);
        }
    }
}
