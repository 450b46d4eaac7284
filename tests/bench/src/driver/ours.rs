//! Our driver, through its safe interface.

use anyhow::Result;
use tavor_hca::{Address, Buffer, Cq, Device, Post, Profile, Qp, Sends};
use tavor_ib::verbs::{
    AddressVector, Completion, Destination, Part, Pool, QpAttributes, QpCapacity, QpConfig,
    Service, Status, Tag,
};

use crate::card::{Card, Region};
use crate::firmware::{Memory, Registers};
use crate::side::{
    BATCH, BYTES, Batch, DEPTH, Done, Message, Payload, Queues, Request, Side, TARGET, Target, Verb,
};

type Parts = heapless::Vec<Part<Buffer>, 8>;

pub struct Ours {
    device: Device<Memory>,
    cq: Cq,
    path: AddressVector,
    address: Address,
}

impl Side for Ours {
    type Buffer = Buffer;
    type Qp = Qp;

    fn open(path: &AddressVector) -> Result<(Self, Card)> {
        let platform = Memory::new();
        let page = platform.doorbells.as_ptr();
        let mut device = Device::bring_up(platform, &Profile::DEFAULT).map_err(|it| it.error)?;
        let cq = device.group.create_cq(&mut device.hca, DEPTH as u32)?;
        // SAFETY: the platform frees nothing.
        let card = unsafe { Card::new(page, Region::latest()) };
        let ours = Self {
            address: device.group.create_address(path)?,
            path: *path,
            device,
            cq,
        };
        Ok((ours, card))
    }

    fn create_qp(&mut self, service: Service, capacity: QpCapacity) -> Result<Queues<Qp>> {
        let Device { hca, group } = &mut self.device;
        let (qp, qpn) = group.create_qp(hca, &QpConfig::new(service, self.cq, capacity))?;
        let attributes = QpAttributes {
            path: Some(self.path),
            remote_qpn: Some(TARGET.qpn),
            qkey: Some(TARGET.qkey),
            ..QpAttributes::default()
        };
        group.make_ready(hca, qp, &attributes)?;
        let (number, memory) = (qpn.get(), Region::latest());
        Ok(Queues { qp, number, memory })
    }

    fn create_buffers(&mut self, count: usize) -> Result<Vec<Buffer>> {
        let Device { hca, group } = &mut self.device;
        let mut pool = group.create_pool(hca, BYTES, count)?;
        Ok(std::iter::from_fn(|| pool.take()).collect())
    }

    #[inline(always)]
    fn send(&mut self, qp: Qp, buffer: Buffer, length: usize, tag: u64) -> Option<()> {
        let mut sends = self.device.group.sends(qp).ok()?;
        sends.send(Part::prefix(buffer, length), Tag(tag)).ok()
    }

    #[inline(always)]
    fn send_inline(&mut self, qp: Qp, bytes: &[u8], tag: u64) -> Option<()> {
        self.device.group.sends(qp).ok()?.send(bytes, Tag(tag)).ok()
    }

    #[inline(always)]
    fn write(&mut self, qp: Qp, message: Message<'_, Self>, tag: u64) -> Option<()> {
        let mut sends = self.device.group.sends(qp).ok()?;
        let part = Part::prefix(message.buffer, message.length);
        sends.write(part, message.to.memory, Tag(tag)).ok()
    }

    #[inline(always)]
    fn datagram(&mut self, qp: Qp, message: Message<'_, Self>, tag: u64) -> Option<()> {
        let mut sends = self.device.group.datagrams(qp).ok()?;
        let to = destination(&self.address, message.to);
        let part = Part::prefix(message.buffer, message.length);
        sends.send(to, part, Tag(tag)).ok()
    }

    #[inline(always)]
    fn receive(&mut self, qp: Qp, buffer: Buffer, tag: u64) -> Option<()> {
        let mut receives = self.device.group.receives(qp).ok()?;
        receives.post(buffer, Tag(tag)).ok()
    }

    #[inline(always)]
    fn send_all(&mut self, qp: Qp, batch: impl Batch<Self>, length: usize) -> Option<()> {
        let mut sends = self.device.group.sends(qp).ok()?;
        for (tag, buffer) in batch {
            sends.send(Part::prefix(buffer, length), Tag(tag)).ok()?;
        }
        Some(())
    }

    #[inline(always)]
    fn receive_all(&mut self, qp: Qp, batch: impl Batch<Self>) -> Option<()> {
        let mut receives = self.device.group.receives(qp).ok()?;
        for (tag, buffer) in batch {
            receives.post(buffer, Tag(tag)).ok()?;
        }
        Some(())
    }

    #[inline(always)]
    fn poll(&mut self, each: impl FnOnce(Done<Buffer>)) -> Option<usize> {
        let Some(completion) = self.device.group.poll(self.cq).ok()? else {
            return Some(0);
        };
        each(done(completion)?);
        Some(1)
    }

    #[inline(always)]
    fn poll_all(&mut self, mut each: impl FnMut(Done<Buffer>)) -> Option<usize> {
        let mut failed = false;
        let count = self.device.group.poll_each(self.cq, BATCH, |completion| {
            done(completion).map_or_else(|| failed = true, &mut each)
        });
        count.ok().filter(|_| !failed)
    }

    fn post(&mut self, qp: Qp, requests: Vec<(Request, Vec<Buffer>)>) -> Option<()> {
        let group = &mut self.device.group;
        if requests.first()?.0.verb != Verb::Datagram {
            let mut sends = group.sends(qp).ok()?;
            return (requests.into_iter())
                .try_for_each(|(request, buffers)| post_connected(&mut sends, request, buffers));
        }
        let mut sends = group.datagrams(qp).ok()?;
        requests.into_iter().try_for_each(|(request, buffers)| {
            let (to, post) = (destination(&self.address, &TARGET), options(&request));
            match request.payload {
                Payload::Inline(bytes) => sends.send(to, bytes, post).ok(),
                Payload::Buffers { count: 1, length } => {
                    sends.send(to, parts(buffers, length).pop()?, post).ok()
                }
                Payload::Buffers { length, .. } => {
                    let mut parts = parts(buffers, length);
                    sends.send(to, parts.as_mut_view(), post).ok()
                }
            }
        })
    }

    fn receive_scattered(&mut self, qp: Qp, buffers: Vec<Buffer>) -> Option<()> {
        let mut receives = self.device.group.receives(qp).ok()?;
        (receives.post_scattered(&mut parts(buffers, BYTES), Tag(0))).ok()
    }

    fn drain(&mut self, qp: Qp) {
        while self.device.group.drain(qp).is_some() {}
    }
}

#[inline(always)]
fn done(completion: Completion<Buffer>) -> Option<Done<Buffer>> {
    (completion.status == Status::Success).then_some(Done {
        tag: completion.tag.0,
        length: completion.length,
        buffer: completion.buffer,
    })
}

#[inline(always)]
fn destination<'a>(address: &'a Address, to: &Target) -> Destination<'a, Address> {
    let (qpn, qkey) = (to.qpn, to.qkey);
    Destination { address, qpn, qkey }
}

fn parts(buffers: Vec<Buffer>, length: usize) -> Parts {
    let part = |buffer| Part::prefix(buffer, length);
    buffers.into_iter().map(part).collect()
}

fn options(request: &Request) -> Post {
    Post {
        tag: Tag(0),
        signal: request.signal,
        solicited: request.solicited,
        fence: request.fence,
        immediate: request.immediate,
    }
}

fn post_connected(
    sends: &mut Sends<'_, Registers>,
    request: Request,
    buffers: Vec<Buffer>,
) -> Option<()> {
    let (at, post) = (TARGET.memory, options(&request));
    let mut parts = match (request.payload, request.verb) {
        (Payload::Inline(bytes), Verb::Write) => return sends.write(bytes, at, post).ok(),
        (Payload::Inline(bytes), _) => return sends.send(bytes, post).ok(),
        (Payload::Buffers { length, .. }, _) => parts(buffers, length),
    };
    // One part and a list of them take different code.
    match (request.verb, parts.len()) {
        (Verb::Send | Verb::Datagram, 1) => sends.send(parts.pop()?, post).ok(),
        (Verb::Send | Verb::Datagram, _) => sends.send(parts.as_mut_view(), post).ok(),
        (Verb::Write, 1) => sends.write(parts.pop()?, at, post).ok(),
        (Verb::Write, _) => sends.write(parts.as_mut_view(), at, post).ok(),
        (Verb::Read, 1) => sends.read(parts.pop()?, at, post).ok(),
        (Verb::Read, _) => sends.read(parts.as_mut_view(), at, post).ok(),
        (Verb::FetchAdd(add), _) => sends.fetch_add(parts.pop()?, at, add, post).ok(),
        (Verb::CompareSwap { compare, swap }, _) => {
            (sends.compare_swap(parts.pop()?, at, compare, swap, post)).ok()
        }
    }
}
