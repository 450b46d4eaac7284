//! Work requests.

use super::Address;
use crate::sys::*;

/// A request for a send queue; signalled unless its flags are replaced.
#[derive(Clone)]
pub struct Send {
    request: ibv_send_wr,
    parts: Vec<ibv_sge>,
}

impl Send {
    pub fn new(id: u64, opcode: ibv_wr_opcode, parts: &[ibv_sge]) -> Self {
        let request = ibv_send_wr {
            wr_id: id,
            opcode,
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        let parts = parts.into();
        Self { request, parts }
    }

    /// A plain send.
    pub fn of(id: u64, parts: &[ibv_sge]) -> Self {
        Self::new(id, IBV_WR_SEND, parts)
    }

    pub fn flags(mut self, flags: u32) -> Self {
        self.request.send_flags = flags;
        self
    }

    pub fn immediate(mut self, value: u32) -> Self {
        self.request.__bindgen_anon_1.imm_data = value;
        self
    }

    /// Aims a read or write at the start of `target`.
    pub fn at(mut self, target: ibv_sge) -> Self {
        self.request.wr.rdma.remote_addr = target.addr;
        self.request.wr.rdma.rkey = target.lkey;
        self
    }

    pub fn atomic(mut self, target: ibv_sge, compare_or_add: u64, swap: u64) -> Self {
        self.request.wr.atomic.remote_addr = target.addr;
        self.request.wr.atomic.rkey = target.lkey;
        self.request.wr.atomic.compare_add = compare_or_add;
        self.request.wr.atomic.swap = swap;
        self
    }

    /// Addresses a datagram. `address` must live until the send completes.
    pub fn to(mut self, address: &Address, qpn: u32, qkey: u32) -> Self {
        self.request.wr.ud.ah = address.raw;
        self.request.wr.ud.remote_qpn = qpn;
        self.request.wr.ud.remote_qkey = qkey;
        self
    }

    /// Calls `post` with the requests as one linked list.
    pub(super) fn link(sends: &[Self], post: impl FnOnce(*mut ibv_send_wr)) {
        let mut list: Vec<_> = sends.iter().map(|send| send.request).collect();
        let mut next = std::ptr::null_mut();
        for (request, send) in list.iter_mut().zip(sends).rev() {
            (request.sg_list, request.next) = (send.parts.as_ptr().cast_mut(), next);
            request.num_sge = send.parts.len() as i32;
            next = request;
        }
        post(next);
    }
}

/// Calls `post` with receives as one linked list; their ids count up from `first`.
pub(super) fn link_receives(first: u64, lists: &[&[ibv_sge]], post: impl FnOnce(*mut ibv_recv_wr)) {
    let mut list = vec![ibv_recv_wr::default(); lists.len()];
    let mut next = std::ptr::null_mut();
    for (index, request) in list.iter_mut().enumerate().rev() {
        *request = ibv_recv_wr {
            wr_id: first + index as u64,
            next,
            sg_list: lists[index].as_ptr().cast_mut(),
            num_sge: lists[index].len() as i32,
        };
        next = request;
    }
    post(next);
}
