//! The installed libmthca, called as the inline functions of `verbs.h` call it.

mod kernel;
mod sys;

use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use tavor_ib::verbs::{AddressVector, QpCapacity, Service};

use self::sys::*;
use crate::card::{Card, Region};
use crate::side::{
    BATCH, BYTES, Batch, DEPTH, Done, Message, Payload, Queues, Request, Side, TARGET, Target, Verb,
};

/// Its requests are filled in and linked once, so that a post sets only what changes.
pub struct Peer {
    pd: *mut ibv_pd,
    cq: *mut ibv_cq,
    address: *mut ibv_ah,
    key: u32,
    lists: Box<Lists>,
}

#[derive(Default)]
struct Lists {
    parts: [ibv_sge; BATCH],
    sends: [ibv_send_wr; BATCH],
    receives: [ibv_recv_wr; BATCH],
    /// Lone requests, whose part is the first.
    send: ibv_send_wr,
    inline: ibv_send_wr,
    write: ibv_send_wr,
    datagram: ibv_send_wr,
    receive: ibv_recv_wr,
    completions: [ibv_wc; BATCH],
}

/// Calls an entry of a queue's table of operations.
macro_rules! call {
    ($queue:expr, $entry:ident, $($argument:expr),+) => {{
        let queue = $queue;
        // SAFETY: queues are never destroyed, libmthca fills every entry, and each list is whole.
        unsafe { (*(*queue).context).ops.$entry.unwrap_unchecked()(queue, $($argument),+) }
    }};
}

#[inline(always)]
fn post_send(qp: *mut ibv_qp, list: *mut ibv_send_wr) -> Option<()> {
    let mut refused = std::mem::MaybeUninit::uninit();
    (call!(qp, post_send, list, refused.as_mut_ptr()) == 0).then_some(())
}

#[inline(always)]
fn post_receive(qp: *mut ibv_qp, list: *mut ibv_recv_wr) -> Option<()> {
    let mut refused = std::mem::MaybeUninit::uninit();
    (call!(qp, post_recv, list, refused.as_mut_ptr()) == 0).then_some(())
}

fn made<T>(pointer: *mut T, what: &str) -> Result<*mut T> {
    ensure!(!pointer.is_null(), "libibverbs gave no {what}");
    Ok(pointer)
}

/// The library looks for sysfs only once, so the device that it finds there is kept.
fn device() -> Result<*mut ibv_device> {
    static DEVICE: AtomicPtr<ibv_device> = AtomicPtr::new(null_mut());
    if DEVICE.load(Relaxed).is_null() {
        let _sysfs = kernel::present_card()?;
        // SAFETY: a list has at least the null that ends it.
        let first = unsafe { *made(ibv_get_device_list(null_mut()), "list of devices")? };
        DEVICE.store(first, Relaxed);
    }
    made(DEVICE.load(Relaxed), "device")
        .context("libmthca is missing: sudo apt-get install ibverbs-providers")
}

impl Lists {
    fn link(&mut self, address: *mut ibv_ah, key: u32) {
        let (mut sends, mut receives) = (null_mut(), null_mut());
        for index in (0..BATCH).rev() {
            (self.parts[index].lkey, self.parts[index].length) = (key, BYTES as u32);
            let sg_list = &raw mut self.parts[index];
            (self.send.sg_list, self.send.num_sge) = (sg_list, 1);
            (self.send.opcode, self.send.send_flags) = (IBV_WR_SEND, IBV_SEND_SIGNALED);
            (self.receive.sg_list, self.receive.num_sge) = (sg_list, 1);
            (self.sends[index], self.receives[index]) = (self.send, self.receive);
            (self.sends[index].next, self.receives[index].next) = (sends, receives);
            (sends, receives) = (&raw mut self.sends[index], &raw mut self.receives[index]);
        }
        [self.inline, self.write, self.datagram] = [self.send; 3];
        self.inline.send_flags |= IBV_SEND_INLINE;
        self.write.opcode = IBV_WR_RDMA_WRITE;
        self.datagram.wr.ud.ah = address;
    }

    #[inline(always)]
    fn aim(&mut self, index: usize, address: u64, length: usize) {
        (self.parts[index].addr, self.parts[index].length) = (address, length as u32);
    }
}

#[inline(always)]
fn aim_rdma(request: &mut ibv_send_wr, to: &Target) {
    request.wr.rdma.remote_addr = to.memory.address;
    request.wr.rdma.rkey = to.memory.key.0;
}

#[inline(always)]
fn aim_datagram(request: &mut ibv_send_wr, to: &Target) {
    request.wr.ud.remote_qpn = to.qpn.get();
    request.wr.ud.remote_qkey = to.qkey.0;
}

#[inline(always)]
fn done(completion: &ibv_wc) -> Option<Done<u64>> {
    (completion.status == IBV_WC_SUCCESS).then_some(Done {
        tag: completion.wr_id,
        length: completion.byte_len,
        buffer: Some(completion.wr_id),
    })
}

fn route(path: &AddressVector) -> ibv_ah_attr {
    let global = path.global.unwrap_or_default();
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: global.gid.0 },
            flow_label: global.flow_label.get(),
            sgid_index: global.source_index,
            hop_limit: global.hop_limit,
            traffic_class: global.traffic_class,
        },
        dlid: path.lid.0,
        sl: path.service_level.get(),
        src_path_bits: path.path_bits,
        static_rate: 0,
        is_global: path.global.is_some().into(),
        port_num: path.port.0,
    }
}

impl Peer {
    fn parts(&self, buffers: &[u64], length: usize) -> Vec<ibv_sge> {
        let (length, lkey) = (length as u32, self.key);
        let part = |&addr| ibv_sge { addr, length, lkey };
        buffers.iter().map(part).collect()
    }

    fn request(&self, request: &Request, parts: &mut [ibv_sge]) -> ibv_send_wr {
        let flag = |on, flag| if on { flag } else { 0 };
        let mut it = ibv_send_wr {
            sg_list: parts.as_mut_ptr(),
            num_sge: parts.len() as i32,
            send_flags: flag(request.signal, IBV_SEND_SIGNALED)
                | flag(request.solicited, IBV_SEND_SOLICITED)
                | flag(request.fence, IBV_SEND_FENCE)
                | flag(
                    matches!(request.payload, Payload::Inline(_)),
                    IBV_SEND_INLINE,
                ),
            opcode: match (request.verb, request.immediate) {
                (Verb::Send | Verb::Datagram, None) => IBV_WR_SEND,
                (Verb::Send | Verb::Datagram, Some(_)) => IBV_WR_SEND_WITH_IMM,
                (Verb::Write, None) => IBV_WR_RDMA_WRITE,
                (Verb::Write, Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
                (Verb::Read, _) => IBV_WR_RDMA_READ,
                (Verb::CompareSwap { .. }, _) => IBV_WR_ATOMIC_CMP_AND_SWP,
                (Verb::FetchAdd(_), _) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            },
            ..Default::default()
        };
        it.__bindgen_anon_1.imm_data = request.immediate.unwrap_or(0).to_be();
        let mut atomic = |compare_add, swap| {
            it.wr.atomic.remote_addr = TARGET.memory.address;
            it.wr.atomic.rkey = TARGET.memory.key.0;
            (it.wr.atomic.compare_add, it.wr.atomic.swap) = (compare_add, swap);
        };
        match request.verb {
            Verb::Send => {}
            Verb::CompareSwap { compare, swap } => atomic(compare, swap),
            Verb::FetchAdd(add) => atomic(add, 0),
            Verb::Write | Verb::Read => aim_rdma(&mut it, &TARGET),
            Verb::Datagram => {
                it.wr.ud.ah = self.address;
                aim_datagram(&mut it, &TARGET);
            }
        }
        it
    }
}

impl Side for Peer {
    type Buffer = u64;
    type Qp = *mut ibv_qp;

    fn open(path: &AddressVector) -> Result<(Self, Card)> {
        // SAFETY: every pointer is checked before it is used, and nothing is freed or unmapped.
        unsafe {
            let context = made(ibv_open_device(device()?), "context")?;
            let pd = made(ibv_alloc_pd(context), "protection domain")?;
            let cq = ibv_create_cq(context, DEPTH as i32, null_mut(), null_mut(), 0);
            let card = Card::new(kernel::PAGE.load(Relaxed), Region::latest());
            let peer = Self {
                pd,
                cq: made(cq, "completion queue")?,
                address: made(ibv_create_ah(pd, &mut route(path)), "address")?,
                key: 0,
                lists: Box::default(),
            };
            Ok((peer, card))
        }
    }

    fn create_qp(&mut self, service: Service, capacity: QpCapacity) -> Result<Queues<Self::Qp>> {
        let mut attributes = ibv_qp_init_attr {
            send_cq: self.cq,
            recv_cq: self.cq,
            cap: ibv_qp_cap {
                max_send_wr: capacity.sends,
                max_recv_wr: capacity.receives,
                max_send_sge: capacity.gather.into(),
                max_recv_sge: capacity.scatter.into(),
                max_inline_data: capacity.inline.into(),
            },
            qp_type: match service {
                Service::Rc => IBV_QPT_RC,
                Service::Uc => IBV_QPT_UC,
                Service::Ud => IBV_QPT_UD,
            },
            ..Default::default()
        };
        // SAFETY: the domain and the queue are live, and the answer is checked.
        unsafe {
            let qp = made(ibv_create_qp(self.pd, &mut attributes), "queue pair")?;
            let (number, memory) = ((*qp).qp_num, Region::latest());
            Ok(Queues { qp, number, memory })
        }
    }

    fn create_buffers(&mut self, count: usize) -> Result<Vec<u64>> {
        let first = vec![0_u64; count * BYTES / 8].leak().as_mut_ptr();
        let access = IBV_ACCESS_LOCAL_WRITE as i32;
        // SAFETY: the domain is live, and the memory was leaked.
        let region = unsafe { ibv_reg_mr(self.pd, first.cast(), count * BYTES, access) };
        made(region, "region")?;
        self.key = Region::latest().key;
        self.lists.link(self.address, self.key);
        Ok((first as u64..).step_by(BYTES).take(count).collect())
    }

    #[inline(always)]
    fn send(&mut self, qp: Self::Qp, buffer: u64, length: usize, tag: u64) -> Option<()> {
        self.lists.aim(0, buffer, length);
        self.lists.send.wr_id = tag;
        post_send(qp, &mut self.lists.send)
    }

    #[inline(always)]
    fn send_inline(&mut self, qp: Self::Qp, bytes: &[u8], tag: u64) -> Option<()> {
        self.lists.aim(0, bytes.as_ptr() as u64, bytes.len());
        self.lists.inline.wr_id = tag;
        post_send(qp, &mut self.lists.inline)
    }

    #[inline(always)]
    fn write(&mut self, qp: Self::Qp, message: Message<'_, Self>, tag: u64) -> Option<()> {
        self.lists.aim(0, message.buffer, message.length);
        self.lists.write.wr_id = tag;
        aim_rdma(&mut self.lists.write, message.to);
        post_send(qp, &mut self.lists.write)
    }

    #[inline(always)]
    fn datagram(&mut self, qp: Self::Qp, message: Message<'_, Self>, tag: u64) -> Option<()> {
        self.lists.aim(0, message.buffer, message.length);
        self.lists.datagram.wr_id = tag;
        aim_datagram(&mut self.lists.datagram, message.to);
        post_send(qp, &mut self.lists.datagram)
    }

    #[inline(always)]
    fn receive(&mut self, qp: Self::Qp, buffer: u64, tag: u64) -> Option<()> {
        (self.lists.parts[0].addr, self.lists.receive.wr_id) = (buffer, tag);
        post_receive(qp, &mut self.lists.receive)
    }

    #[inline(always)]
    fn send_all(&mut self, qp: Self::Qp, batch: impl Batch<Self>, length: usize) -> Option<()> {
        for (index, (tag, buffer)) in (0..BATCH).zip(batch) {
            self.lists.aim(index, buffer, length);
            self.lists.sends[index].wr_id = tag;
        }
        post_send(qp, self.lists.sends.as_mut_ptr())
    }

    #[inline(always)]
    fn receive_all(&mut self, qp: Self::Qp, batch: impl Batch<Self>) -> Option<()> {
        for (index, (tag, buffer)) in (0..BATCH).zip(batch) {
            self.lists.parts[index].addr = buffer;
            self.lists.receives[index].wr_id = tag;
        }
        post_receive(qp, self.lists.receives.as_mut_ptr())
    }

    #[inline(always)]
    fn poll(&mut self, each: impl FnOnce(Done<u64>)) -> Option<usize> {
        let completion = &mut self.lists.completions[0];
        let count = call!(self.cq, poll_cq, 1, completion);
        if count > 0 {
            each(done(completion)?);
        }
        count.try_into().ok()
    }

    #[inline(always)]
    fn poll_all(&mut self, mut each: impl FnMut(Done<u64>)) -> Option<usize> {
        let list = &mut self.lists.completions;
        let count = call!(self.cq, poll_cq, BATCH as i32, list.as_mut_ptr());
        for completion in list.get(..count as usize)? {
            each(done(completion)?);
        }
        Some(count as usize)
    }

    fn post(&mut self, qp: Self::Qp, requests: Vec<(Request, Vec<u64>)>) -> Option<()> {
        let parts = |(request, buffers): &(Request, Vec<u64>)| match request.payload {
            Payload::Buffers { length, .. } => self.parts(buffers, length),
            Payload::Inline(bytes) => self.parts(&[bytes.as_ptr() as u64], bytes.len()),
        };
        let mut parts: Vec<_> = requests.iter().map(parts).collect();
        let mut list: Vec<_> = (requests.iter().zip(&mut parts))
            .map(|((request, _), parts)| self.request(request, parts))
            .collect();
        let first = list.iter_mut().rev().fold(null_mut(), |next, request| {
            request.next = next;
            ptr::from_mut(request)
        });
        post_send(qp, first)
    }

    fn receive_scattered(&mut self, qp: Self::Qp, buffers: Vec<u64>) -> Option<()> {
        let mut parts = self.parts(&buffers, BYTES);
        let mut request = ibv_recv_wr {
            sg_list: parts.as_mut_ptr(),
            num_sge: parts.len() as i32,
            ..Default::default()
        };
        post_receive(qp, &mut request)
    }

    fn drain(&mut self, _: Self::Qp) {}
}
