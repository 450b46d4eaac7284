//! A datagram queue pair as the queue that subcontexts share.

use core::ops::ControlFlow;
use core::{fmt, iter};

use heapless::Vec;
use tavor_ib::mad::Be;
use tavor_ib::verbs::{self, Completion, Operation, Part, Queues, ReceiveQueue, Status, Tag};
use tavor_ib::{Gid, Lid, Qpn};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Packet, Source};

/// The room for a global route header at the start of every datagram's buffer.
const ROUTE_BYTES: usize = 40;
/// How many buffers go back to the queue under one doorbell.
const BATCH: usize = 16;

/// The header that a [`DatagramQueue`] gives each packet: who sent it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Origin {
    /// The sender's port, or zero if the packet had no global route header.
    pub gid: Gid,
    /// The sender's port.
    pub lid: Be<Lid>,
    /// The sender's queue pair.
    pub qpn: Be<Qpn>,
    /// The class of service that it used.
    pub service_level: u8,
    /// Which of the local port's LIDs it addressed.
    pub path_bits: u8,
    /// 1 if it carried an immediate value, else 0.
    pub has_immediate: u8,
    /// That value.
    pub immediate: Be<u32>,
    /// The length of the payload, even if a ring has dropped that.
    pub length: Be<u32>,
}

impl Origin {
    /// The [`Layout::header_bytes`](super::Layout::header_bytes) that it needs.
    pub const BYTES: u16 = size_of::<Self>() as u16;

    /// The origin of a packet that came from a [`DatagramQueue`].
    pub fn of<'a>(packet: &Packet<'a>) -> Option<&'a Self> {
        Some(Self::ref_from_prefix(packet.header).ok()?.0)
    }
}

/// Why a [`DatagramQueue`] stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum HaltCause {
    /// A receive failed, or was flushed.
    #[error("a receive failed: {0}")]
    Failed(Status),
    /// The completion was not that of a datagram received on the queue pair.
    #[error("the completion queue is used for other work")]
    Foreign,
    /// The device refused to poll or to post.
    #[error(transparent)]
    Device(verbs::Error),
}

/// A stop, with the buffer that it left in hand.
pub type Halt<B> = verbs::Refused<Option<B>, HaltCause>;

/// A UD queue pair whose buffers are posted again, whole, once their packets have been passed on.
pub struct DatagramQueue<Q: Queues> {
    /// The queues that it is on.
    pub queues: Q,
    qp: Q::Qp,
    qpn: Qpn,
    cq: Q::Cq,
    /// Buffers on their way back to the queue.
    spent: Vec<(Q::Buffer, Tag), BATCH>,
}

impl<Q: Queues> DatagramQueue<Q> {
    /// Shares `qp`, whose receives are posted and complete on `cq`. Nothing else may complete
    /// there.
    pub fn new(queues: Q, qp: Q::Qp, qpn: Qpn, cq: Q::Cq) -> Self {
        Self {
            queues,
            qp,
            qpn,
            cq,
            spent: Vec::new(),
        }
    }

    /// Gives the queues back, and passes `reclaim` any buffer that the device refused to take.
    pub fn into_queues(self, mut reclaim: impl FnMut(Q::Buffer, Tag)) -> Q {
        for (buffer, tag) in self.spent {
            reclaim(buffer, tag);
        }
        self.queues
    }

    fn repost(&mut self) -> Result<(), Halt<Q::Buffer>> {
        if self.spent.is_empty() {
            return Ok(());
        }
        let buffers = iter::from_fn(|| self.spent.pop()).map(|(b, tag)| (Part::whole(b), tag));
        let posted = self.queues.receive(ReceiveQueue::Own(self.qp), buffers);
        posted
            .map(drop)
            .map_err(|refused| halt(HaltCause::Device(refused.error), refused.returned))
    }

    /// Passes on one packet, and breaks if there is none or `each` does.
    fn step(
        &mut self,
        each: &mut impl FnMut(&Packet<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Halt<Q::Buffer>> {
        let polled = self.queues.poll(self.cq);
        let Some(completion) = polled.map_err(|error| halt(HaltCause::Device(error), None))? else {
            return Ok(ControlFlow::Break(()));
        };
        if completion.status != Status::Success {
            let cause = HaltCause::Failed(completion.status);
            return Err(halt(cause, completion.buffer));
        }
        let Some((origin, payload)) = parse(&completion).filter(|_| completion.qpn == self.qpn)
        else {
            return Err(halt(HaltCause::Foreign, completion.buffer));
        };
        let flow = each(&Packet::eager(origin.as_bytes(), payload));
        if let Some(buffer) = completion.buffer
            && let Err((buffer, _)) = self.spent.push((buffer, completion.tag))
        {
            let cause = HaltCause::Device(verbs::Error::QueueFull);
            return Err(halt(cause, Some(buffer)));
        }
        Ok(flow)
    }
}

impl<Q: Queues> Source for DatagramQueue<Q> {
    type Error = Halt<Q::Buffer>;

    fn poll(
        &mut self,
        mut each: impl FnMut(&Packet<'_>) -> ControlFlow<()>,
    ) -> Result<(), Self::Error> {
        loop {
            if self.spent.is_full() {
                self.repost()?;
            }
            if self.step(&mut each)?.is_break() {
                return self.repost();
            }
        }
    }
}

fn halt<B>(error: HaltCause, returned: Option<B>) -> Halt<B> {
    Halt { error, returned }
}

fn parse<B: verbs::Buffer>(completion: &Completion<B>) -> Option<(Origin, &[u8])> {
    let immediate = match completion.operation {
        Operation::Receive => None,
        Operation::ReceiveImmediate(value) => Some(value),
        _ => return None,
    };
    let received = completion.buffer.as_ref()?;
    let received = received.get(..completion.length as usize)?;
    let (route, payload) = received.split_first_chunk::<ROUTE_BYTES>()?;
    let source = &completion.source;
    let (source_gid, _) = Gid::read_from_prefix(route.get(8..)?).ok()?;
    let origin = Origin {
        gid: if source.global { source_gid } else { Gid::ZERO },
        lid: source.lid.into(),
        qpn: source.qpn.into(),
        service_level: source.service_level.get(),
        path_bits: source.path_bits,
        has_immediate: immediate.is_some().into(),
        immediate: immediate.unwrap_or(0).into(),
        length: (payload.len() as u32).into(),
    };
    Some((origin, payload))
}

impl<Q: Queues> fmt::Debug for DatagramQueue<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DatagramQueue").field(&self.qpn).finish()
    }
}
