//! Two queue pairs of one adapter that talk to each other.

use std::rc::Rc;

use crate::sys::*;
use crate::verbs::{Card, Cq, EVERY_RIGHT, Memory, Qp, Send};

pub const QKEY: u32 = 0x1234_5678;

/// How two queue pairs are connected.
#[derive(Clone, Copy)]
pub struct Settings {
    pub kind: ibv_qp_type,
    /// With different ports packets cross the switch; with the same they loop back.
    pub ports: [u8; 2],
    pub global: bool,
    pub mtu: ibv_mtu,
    pub depth: u32,
    pub bytes: usize,
    pub access: u32,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_retries: u8,
}

pub const RC: Settings = Settings {
    kind: IBV_QPT_RC,
    ports: [1, 2],
    global: false,
    mtu: IBV_MTU_1024,
    depth: 32,
    bytes: 1 << 17,
    access: EVERY_RIGHT & !IBV_ACCESS_LOCAL_WRITE,
    timeout: 10,
    retries: 7,
    rnr_retries: 7,
};
pub const UC: Settings = Settings {
    kind: IBV_QPT_UC,
    ..RC
};
pub const UD: Settings = Settings {
    kind: IBV_QPT_UD,
    ..RC
};

impl Settings {
    /// Every attribute of the end `side`. Its PSNs wrap within the first few packets.
    pub fn attributes(&self, card: &Card, side: usize, peer: &Qp) -> ibv_qp_attr {
        let psns = [0xff_fffa, 0xff_fffd];
        ibv_qp_attr {
            port_num: self.ports[side],
            qkey: QKEY,
            qp_access_flags: self.access,
            ah_attr: card.route(self.ports[side], self.ports[1 - side], self.global),
            path_mtu: self.mtu,
            dest_qp_num: peer.number(),
            sq_psn: psns[side],
            rq_psn: psns[1 - side],
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: self.timeout,
            retry_cnt: self.retries,
            rnr_retry: self.rnr_retries,
            ..Default::default()
        }
    }

    /// Takes two queue pairs from Reset to ready to send.
    pub fn connect(&self, card: &Card, qps: [&Qp; 2]) {
        for side in 0..2 {
            bring_up(
                qps[side],
                self.attributes(card, side, qps[1 - side]),
                IBV_QPS_RTS,
            );
        }
    }

    pub fn link(&self) -> Link {
        let link = self.unconnected();
        self.connect(&link.card, [&link.a.qp, &link.b.qp]);
        link
    }

    pub fn unconnected(&self) -> Link {
        let card = Card::open();
        let end = || {
            let cq = Cq::new(&card, 2 * self.depth as i32);
            End {
                qp: Qp::new(&card, self.kind, self.depth, &cq, None),
                cq,
                memory: Memory::new(&card, self.bytes, EVERY_RIGHT),
            }
        };
        let (a, b) = (end(), end());
        Link { a, b, card }
    }
}

/// Takes a queue pair from Reset to `last`.
pub fn bring_up(qp: &Qp, attributes: ibv_qp_attr, last: ibv_qp_state) {
    let place = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    let masks = match qp.kind {
        IBV_QPT_UD => [place | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN],
        IBV_QPT_UC => [place | IBV_QP_ACCESS_FLAGS, path, IBV_QP_SQ_PSN],
        _ => [
            place | IBV_QP_ACCESS_FLAGS,
            path | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | retries,
        ],
    };
    for (state, mask) in (IBV_QPS_INIT..=last).zip(masks) {
        qp.modify(state, mask, attributes);
    }
}

pub struct End {
    pub qp: Qp,
    pub cq: Rc<Cq>,
    pub memory: Memory,
}

pub struct Link {
    pub a: End,
    pub b: End,
    pub card: Rc<Card>,
}

impl End {
    /// Sends a few bytes to `peer` on a connection, and checks that they arrive.
    #[track_caller]
    pub fn greet(&self, peer: &Self, id: u64) {
        let text = format!("greeting {id}").into_bytes();
        peer.qp.receive(id, &[&[peer.memory.part(0..64)]]);
        self.qp.post(&[Send::of(id, &[self.memory.put(0, &text)])]);
        self.cq.success(id);
        assert_eq!(peer.cq.success(id).byte_len as usize, text.len());
        peer.memory.expect(0, &text);
    }
}
