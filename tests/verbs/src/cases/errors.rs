//! Failures, with the status and the event that each end must see.

use crate::link::{Link, RC, Settings};
use crate::sys::*;
use crate::verbs::{Card, EVERY_RIGHT, Memory, Send, pattern};

/// One error entry stands for a run of requests under several doorbells.
pub fn flush_runs() {
    let Link { a, b, .. } = &RC.link();
    let quiet = |id| Send::of(id, &[]).flags(0);
    a.qp.receive(100, &[&[], &[], &[]]);
    a.qp.receive(103, &[&[]]);
    // With no receive posted, these wait behind the first.
    let forged = ibv_sge {
        lkey: 0x7fff_0000,
        ..a.memory.part(0..8)
    };
    a.qp.post(&[Send::of(0, &[]), Send::of(1, &[forged]).flags(0), quiet(2)]);
    a.qp.post(&[quiet(3)]);
    a.qp.post(&[quiet(4), Send::of(5, &[]), quiet(6)]);
    a.cq.expect_none();
    b.qp.receive(0, &[&[]]);
    a.cq.success(0);
    a.cq.expect(1, IBV_WC_LOC_PROT_ERR);

    // Posted while that run is still being expanded.
    a.qp.post(&[quiet(7), quiet(8)]);
    a.qp.receive(104, &[&[], &[]]);
    for id in (2..7).chain(100..104).chain(7..9).chain(104..106) {
        a.cq.expect(id, IBV_WC_WR_FLUSH_ERR);
    }
    a.cq.expect_none();
    assert_eq!(
        [a, b].map(|end| end.qp.query().qp_state),
        [IBV_QPS_ERR, IBV_QPS_RTS]
    );
}

/// Eight bytes that a queue pair on `card` may not write, in each way that they can be wrong.
fn unwritable(card: &std::rc::Rc<Card>, way: usize) -> (Option<Memory>, ibv_sge) {
    let (owner, rights) = match way {
        0 => (&Card::open(), EVERY_RIGHT),
        1 => (card, 0),
        _ => (card, EVERY_RIGHT),
    };
    let memory = Memory::new(owner, 4096, rights);
    let part = memory.part(0..8);
    let part = match way {
        2 => ibv_sge {
            lkey: part.lkey ^ 1 << 30,
            ..part
        },
        3 => memory.part(4096..4104),
        4 => ibv_sge {
            addr: part.addr - 8,
            ..part
        },
        _ => part,
    };
    ((way != 5).then_some(memory), part)
}
const WAYS: usize = 6;

pub fn bad_local_keys() {
    for way in 0..WAYS {
        let Link { a, b, card } = &RC.link();
        let (_memory, part) = unwritable(card, way);
        a.qp.post(&[Send::new(1, IBV_WR_RDMA_READ, &[part]).at(b.memory.part(0..8))]);
        a.cq.expect(1, IBV_WC_LOC_PROT_ERR);
        assert_eq!(
            [a, b].map(|end| end.qp.query().qp_state),
            [IBV_QPS_ERR, IBV_QPS_RTS]
        );
    }
}

fn operation(link: &Link, opcode: ibv_wr_opcode, target: ibv_sge) -> Send {
    let send = Send::new(1, opcode, &[link.a.memory.put(0, &[0xff; 8])]).flags(0);
    match opcode {
        IBV_WR_ATOMIC_FETCH_AND_ADD => send.atomic(target, 1, 0),
        _ => send.at(target),
    }
}
const OPERATIONS: [(ibv_wr_opcode, u32); 3] = [
    (IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE),
    (IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ),
    (IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC),
];

#[track_caller]
fn expect_refusal(link: &Link, send: Send, status: ibv_wc_status, event: ibv_event_type) {
    link.b.qp.receive(7, &[&[]]);
    link.a.qp.post(&[send, Send::of(2, &[])]);
    link.a.cq.expect(1, status);
    link.a.cq.expect(2, IBV_WC_WR_FLUSH_ERR);
    link.b.cq.expect(7, IBV_WC_WR_FLUSH_ERR);
    link.card.expect_events(&[event]);
}

pub fn bad_remote_keys() {
    for way in 0..WAYS {
        for (opcode, _) in OPERATIONS {
            let link = RC.link();
            let (memory, target) = unwritable(&link.card, way);
            let send = operation(&link, opcode, target);
            expect_refusal(&link, send, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
            memory.inspect(|memory| memory.expect(0, &[0; 4096]));
        }
    }
}

pub fn forbidden_operations() {
    let refuse = |link: Link, opcode, offset: usize| {
        let send = operation(&link, opcode, link.b.memory.part(offset..offset + 8));
        expect_refusal(&link, send, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
        link.b.memory.expect(0, &[0; 16]);
    };
    for (opcode, right) in OPERATIONS {
        refuse(
            Settings {
                access: RC.access & !right,
                ..RC
            }
            .link(),
            opcode,
            0,
        );
    }
    refuse(RC.link(), IBV_WR_ATOMIC_FETCH_AND_ADD, 4);
}

pub fn bad_receives() {
    for way in 0..WAYS {
        let Link { a, b, card } = &RC.link();
        let (_memory, part) = unwritable(card, way);
        b.qp.receive(1, &[&[part], &[]]);
        a.qp.post(&[Send::of(1, &[a.memory.part(0..8)])]);
        a.cq.expect(1, IBV_WC_REM_OP_ERR);
        b.cq.expect(1, IBV_WC_LOC_PROT_ERR);
        b.cq.expect(2, IBV_WC_WR_FLUSH_ERR);
    }
    let Link { a, b, .. } = &RC.link();
    b.qp.receive(1, &[&[b.memory.part(0..2999)]]);
    a.qp.post(&[Send::of(1, &[a.memory.put(0, &[1; 3000])])]);
    a.cq.expect(1, IBV_WC_REM_INV_REQ_ERR);
    b.cq.expect(1, IBV_WC_LOC_LEN_ERR);
    b.memory.expect(2999, &[0]);
}

/// The refusal must not overtake the data.
pub fn error_after_a_read() {
    let Link { a, b, .. } = &RC.link();
    let data = pattern(1, 100_000);
    let (source, sink) = (b.memory.put(0, &data), [a.memory.part(0..100_000)]);
    a.qp.post(&[
        Send::new(1, IBV_WR_RDMA_READ, &sink).at(source),
        Send::new(2, IBV_WR_RDMA_WRITE, &sink).at(b.memory.part(100_000..200_000)),
    ]);
    a.cq.success(1);
    a.cq.expect(2, IBV_WC_REM_ACCESS_ERR);
    a.memory.expect(0, &data);
    b.memory.expect(100_000, &[0; 1024]);
}

pub fn receiver_not_ready() {
    let Link { a, b, .. } = &Settings {
        rnr_retries: 2,
        ..RC
    }
    .link();
    a.qp.post(&[Send::of(1, &[])]);
    a.cq.expect(1, IBV_WC_RNR_RETRY_EXC_ERR);
    assert_eq!(b.qp.query().qp_state, IBV_QPS_RTS);
}

pub fn dead_peer() {
    let Link { a, b, .. } = &RC.link();
    a.greet(b, 1);
    b.qp.enter(IBV_QPS_RESET);
    a.qp.post(&[Send::of(2, &[]), Send::of(3, &[])]);
    a.cq.expect(2, IBV_WC_RETRY_EXC_ERR);
    a.cq.expect(3, IBV_WC_WR_FLUSH_ERR);
}
