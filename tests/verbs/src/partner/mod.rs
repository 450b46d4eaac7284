//! The Linux end of an exchange with our own driver, which goes first.

mod plan;

use plan::{ADDEND, Action, End, PSN, QKEY, SLOT, Step, WORDS};

use crate::link::bring_up;
use crate::sys::*;
use crate::verbs::{Address, Card, Cq, EVERY_RIGHT, Memory, Qp, Send};

/// `peer` is a LID, the numbers of an RC, a UC and a UD queue pair, an address and its key. Once
/// this end is ready, it prints its own.
pub fn run(peer: &[String]) {
    let numbers = Vec::from_iter(peer.iter().map(|word| word.parse::<u32>().unwrap()));
    let [lid, rc, uc, ud, address, key] = numbers[..] else {
        panic!("a peer is six numbers");
    };
    let (card, steps) = (Card::open(), plan::steps());
    let route = ibv_ah_attr {
        dlid: lid as u16,
        port_num: 1,
        ..Default::default()
    };
    let kinds = [(IBV_QPT_RC, rc), (IBV_QPT_UC, uc), (IBV_QPT_UD, ud)];
    let queues = kinds.map(|(kind, qpn)| {
        let cq = Cq::new(&card, 64);
        let qp = Qp::new(&card, kind, 32, &cq, None);
        bring_up(&qp, toward(route, qpn), IBV_QPS_RTS);
        (qp, cq)
    });

    let memory = Memory::new(&card, plan::memory_bytes(), EVERY_RIGHT);
    let start = memory.put(0, &WORDS[0].to_ne_bytes());
    for step in &steps {
        if step.takes_receive() {
            let room = [memory.part(step.offset()..step.offset() + SLOT)];
            let (qp, _) = &queues[step.transport as usize];
            qp.receive(step.number as u64, &[&room]);
        } else if step.action == Action::Read {
            memory.put(step.offset(), &step.data(End::Linux));
        }
    }
    let qpns = queues.each_ref().map(|(qp, _)| qp.number().to_string());
    let (own_lid, qpns) = (card.port(1).lid, qpns.join(" "));
    println!("{own_lid} {qpns} {} {}", start.addr, start.lkey);

    for step in steps.iter().filter(|step| step.takes_receive()) {
        let (_, cq) = &queues[step.transport as usize];
        let got = cq.success(step.number as u64);
        check_receive(step, &got);
        if step.header() != 0 {
            assert_eq!((got.src_qp, got.slid), (ud, route.dlid), "{step:?}");
        }
    }
    for step in steps.iter().filter(|step| step.is_outbound()) {
        memory.expect(step.offset() + step.header(), &step.data(End::Tavor));
    }
    assert_eq!(memory.word(0), WORDS[2]);

    let (local, handle) = (
        Memory::new(&card, SLOT, EVERY_RIGHT),
        Address::new(&card, route),
    );
    for step in &steps {
        let target = ibv_sge {
            addr: u64::from(address) + step.offset() as u64,
            length: 0,
            lkey: key,
        };
        let mut send = request(step, local.put(0, &step.data(End::Linux)), target);
        if step.header() != 0 {
            send = send.to(&handle, ud, QKEY);
        } else if !step.is_outbound() {
            local.put(0, &vec![0; step.length]);
        }
        let (qp, cq) = &queues[step.transport as usize];
        qp.post(&[send]);
        cq.success(step.number as u64);
        if !step.is_outbound() {
            local.expect(0, &step.data(End::Tavor));
        }
    }
    card.expect_events(&[]);
}

fn toward(route: ibv_ah_attr, qpn: u32) -> ibv_qp_attr {
    ibv_qp_attr {
        port_num: 1,
        qkey: QKEY,
        qp_access_flags: EVERY_RIGHT & !IBV_ACCESS_LOCAL_WRITE,
        ah_attr: route,
        path_mtu: IBV_MTU_1024,
        dest_qp_num: qpn,
        sq_psn: PSN,
        rq_psn: PSN,
        max_rd_atomic: 4,
        max_dest_rd_atomic: 4,
        timeout: 14,
        retry_cnt: 7,
        ..Default::default()
    }
}

fn check_receive(step: &Step, got: &ibv_wc) {
    let opcode = match step.action {
        Action::Send => IBV_WC_RECV,
        _ => IBV_WC_RECV_RDMA_WITH_IMM,
    };
    // SAFETY: any bits are a number.
    let value = u32::from_be(unsafe { got.__bindgen_anon_1.imm_data });
    let immediate = (got.wc_flags & IBV_WC_WITH_IMM != 0).then_some(value);
    assert_eq!(
        (got.opcode, got.byte_len as usize, immediate),
        (opcode, step.header() + step.length, step.immediate),
        "{step:?}"
    );
}

fn request(step: &Step, local: ibv_sge, target: ibv_sge) -> Send {
    let new = |opcode| Send::new(step.number as u64, opcode, &[local]);
    let swap = |from| new(IBV_WR_ATOMIC_CMP_AND_SWP).atomic(target, from, WORDS[2]);
    match (step.action, step.immediate.map(u32::to_be)) {
        (Action::Send, None) => new(IBV_WR_SEND),
        (Action::Send, Some(value)) => new(IBV_WR_SEND_WITH_IMM).immediate(value),
        (Action::Write, None) => new(IBV_WR_RDMA_WRITE).at(target),
        (Action::Write, Some(value)) => new(IBV_WR_RDMA_WRITE_WITH_IMM).immediate(value).at(target),
        (Action::Read, _) => new(IBV_WR_RDMA_READ).at(target),
        (Action::Add, _) => new(IBV_WR_ATOMIC_FETCH_AND_ADD).atomic(target, ADDEND, 0),
        (Action::Miss, _) => swap(WORDS[0]),
        (Action::Swap, _) => swap(WORDS[1]),
    }
}
