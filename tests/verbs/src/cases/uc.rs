//! Unreliable connections.

use super::reliable::{check_sends_and_writes, variants};
use crate::link::{Link, UC};
use crate::sys::*;
use crate::verbs::Send;

pub fn payloads() {
    variants(UC).into_iter().for_each(check_sends_and_writes);
}

/// They are dropped, and the connection goes on.
pub fn messages_that_cannot_land() {
    let Link { a, b, card } = &UC.link();
    let data = [a.memory.put(0, &[7; 3000])];
    let forged = ibv_sge {
        lkey: b.memory.part(0..0).lkey ^ 1 << 30,
        ..b.memory.part(100..3100)
    };
    a.qp.post(&[
        Send::of(1, &data),
        Send::new(2, IBV_WR_RDMA_WRITE, &data).at(forged),
    ]);
    (1..=2).for_each(|id| _ = a.cq.success(id));
    b.cq.expect_none();
    b.memory.expect(100, &[0; 3000]);
    a.greet(b, 3);
    card.expect_events(&[]);
}
