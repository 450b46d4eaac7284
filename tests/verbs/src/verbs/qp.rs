//! Queue pairs and shared receive queues.

use std::ptr::null_mut;
use std::rc::Rc;

use super::work::link_receives;
use super::{Card, Cq, Send, done, made};
use crate::sys::*;

pub struct Qp {
    raw: *mut ibv_qp,
    pub kind: ibv_qp_type,
    _cq: Rc<Cq>,
    card: Rc<Card>,
    _srq: Option<Rc<Srq>>,
}

impl Qp {
    pub const PARTS: u32 = 8;
    pub const INLINE: usize = 200;

    /// A queue pair whose queues both hold `depth` requests and complete on `cq`.
    pub fn new(card: &Rc<Card>, kind: u32, depth: u32, cq: &Rc<Cq>, srq: Option<&Rc<Srq>>) -> Self {
        let mut attributes = ibv_qp_init_attr {
            send_cq: cq.raw,
            recv_cq: cq.raw,
            srq: srq.map_or(null_mut(), |srq| srq.raw),
            cap: ibv_qp_cap {
                max_send_wr: depth,
                max_recv_wr: if srq.is_some() { 0 } else { depth },
                max_send_sge: Self::PARTS,
                max_recv_sge: Self::PARTS,
                max_inline_data: Self::INLINE as u32,
            },
            qp_type: kind,
            ..Default::default()
        };
        Self {
            // SAFETY: the domain and the queues are live, and are kept so.
            raw: made(unsafe { ibv_create_qp(card.pd, &mut attributes) }),
            kind,
            _cq: cq.clone(),
            card: card.clone(),
            _srq: srq.cloned(),
        }
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.raw).qp_num }
    }

    /// Moves to `state`, setting the attributes in `mask`.
    #[track_caller]
    pub fn modify(&self, state: ibv_qp_state, mask: u32, mut attributes: ibv_qp_attr) {
        attributes.qp_state = state;
        // SAFETY: the queue pair is live.
        done(unsafe { ibv_modify_qp(self.raw, &mut attributes, (mask | IBV_QP_STATE) as i32) });
    }

    #[track_caller]
    pub fn enter(&self, state: ibv_qp_state) {
        self.modify(state, 0, Default::default());
    }

    pub fn query(&self) -> ibv_qp_attr {
        let (mut attributes, mut initial) = Default::default();
        let everything = (IBV_QP_DEST_QPN << 1) as i32 - 1;
        // SAFETY: the queue pair is live.
        done(unsafe { ibv_query_qp(self.raw, &mut attributes, everything, &mut initial) });
        attributes
    }

    /// Posts the requests in one call.
    #[track_caller]
    pub fn post(&self, sends: &[Send]) {
        let post = self.card.ops().post_send.unwrap();
        Send::link(sends, |list| {
            // SAFETY: the list lives through the call, and the card checks every key in it.
            done(unsafe { post(self.raw, list, &mut null_mut()) })
        });
    }

    /// Posts a receive for each list in one call, with ids that count up from `first`.
    #[track_caller]
    pub fn receive(&self, first: u64, lists: &[&[ibv_sge]]) {
        let post = self.card.ops().post_recv.unwrap();
        link_receives(first, lists, |list| {
            // SAFETY: the list lives through the call, and the card checks every key in it.
            done(unsafe { post(self.raw, list, &mut null_mut()) })
        });
    }

    #[track_caller]
    pub fn set_membership(&self, group: [u8; 16], lid: u16, member: bool) {
        let change = if member {
            ibv_attach_mcast
        } else {
            ibv_detach_mcast
        };
        // SAFETY: the queue pair is live.
        done(unsafe { change(self.raw, &ibv_gid { raw: group }, lid) });
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: it was created, and is destroyed once.
        done(unsafe { ibv_destroy_qp(self.raw) });
    }
}

pub struct Srq {
    raw: *mut ibv_srq,
    card: Rc<Card>,
}

impl Srq {
    pub fn new(card: &Rc<Card>, depth: u32) -> Rc<Self> {
        let mut attributes = ibv_srq_init_attr::default();
        (attributes.attr.max_wr, attributes.attr.max_sge) = (depth, 3);
        // SAFETY: the domain is live, and is kept so.
        let raw = made(unsafe { ibv_create_srq(card.pd, &mut attributes) });
        let card = card.clone();
        Rc::new(Self { raw, card })
    }

    /// Like [`Qp::receive`].
    #[track_caller]
    pub fn receive(&self, first: u64, lists: &[&[ibv_sge]]) {
        let post = self.card.ops().post_srq_recv.unwrap();
        link_receives(first, lists, |list| {
            // SAFETY: the list lives through the call, and the card checks every key in it.
            done(unsafe { post(self.raw, list, &mut null_mut()) })
        });
    }

    pub fn arm(&self, srq_limit: u32) {
        let mut attributes = ibv_srq_attr {
            srq_limit,
            ..Default::default()
        };
        // SAFETY: the queue is live.
        done(unsafe { ibv_modify_srq(self.raw, &mut attributes, IBV_SRQ_LIMIT as i32) });
    }

    pub fn limit(&self) -> u32 {
        let mut attributes = ibv_srq_attr::default();
        // SAFETY: the queue is live.
        done(unsafe { ibv_query_srq(self.raw, &mut attributes) });
        attributes.srq_limit
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its queue pairs hold it, and so are gone.
        done(unsafe { ibv_destroy_srq(self.raw) });
    }
}
