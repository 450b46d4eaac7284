//! Posting to receive queues, shared or not.

use core::fmt;

use heapless::VecView;
use tavor_ib::verbs::{Part, ReceiveQueue, Tag};

use super::chain::HEADER;
use super::payload::{Place, SEGMENT};
use super::qp::Gate;
use super::ring::{Ring, receive_link};
use super::slot::{Kind, Note, SlotRef, State, Wqe};
use super::{Brand, DoorbellPage, Group, Qp, Srq};
use crate::Buffer;
use crate::error::{Error, Refused, ensure};
use crate::hw::queue::{DataSegment, Doorbell, Link, WqeAddress, WqeFlags, WqeHeader, WqeSize};
use crate::platform::Mapping;

/// Receives for one queue (`ibv_post_recv`). It rings once for each 256, and when it is dropped.
///
/// If it is forgotten, its queue stays full until it is reset.
pub struct Receives<'a, M: Mapping> {
    ring: &'a mut Ring,
    page: &'a DoorbellPage<M>,
    brand: Brand,
    number: u32,
    shared: bool,
    head: SlotRef,
    last: Wqe,
    /// The first of the `count` WQEs that no doorbell covers yet.
    first: (WqeAddress, WqeSize),
    count: u32,
}

impl<M: Mapping> Group<M> {
    /// Starts a batch on a queue pair that has left the reset state and has its own receive queue.
    #[inline]
    pub fn receives(&mut self, qp: Qp) -> Result<Receives<'_, M>, Error> {
        let qp = self.qps.enter(qp, Gate::Receive)?;
        let brand = self.id.brand;
        Ok(Receives::new(
            &mut qp.receive,
            &self.page,
            brand,
            qp.number,
            false,
        ))
    }

    /// Starts a batch on a shared receive queue (`ibv_post_srq_recv`).
    #[inline(always)]
    pub fn shared_receives(&mut self, srq: Srq) -> Result<Receives<'_, M>, Error> {
        let number = self.srqs.number(srq.0)?;
        let ring = &mut self.srqs.get(srq.0)?.ring;
        Ok(Receives::new(ring, &self.page, self.id.brand, number, true))
    }

    /// Posts what `next` gives as one batch, until the queue is full, and says how many. On 32-bit
    /// targets, where code is dearer, all callers share one function.
    #[inline(always)]
    pub(crate) fn refill(
        &mut self,
        queue: ReceiveQueue<Qp, Srq>,
        mut next: impl FnMut() -> Option<(Part<Buffer>, Tag)>,
    ) -> Result<usize, Refused<Option<Buffer>>> {
        match cfg!(target_pointer_width = "64") {
            true => self.refill_from(queue, next),
            false => self.refill_from(queue, &mut next as &mut dyn FnMut() -> _),
        }
    }

    #[cfg_attr(target_pointer_width = "64", inline(always))]
    fn refill_from(
        &mut self,
        queue: ReceiveQueue<Qp, Srq>,
        mut next: impl FnMut() -> Option<(Part<Buffer>, Tag)>,
    ) -> Result<usize, Refused<Option<Buffer>>> {
        let receives = match queue {
            ReceiveQueue::Own(qp) => self.receives(qp),
            ReceiveQueue::Shared(srq) => self.shared_receives(srq),
        };
        let mut receives = receives.map_err(|error| error.returning(None))?;
        let mut count = 0;
        while receives.has_room()
            && let Some((part, tag)) = next()
        {
            let posted = receives.post_part(part, tag);
            posted.map_err(|refused| refused.error.returning(Some(refused.returned)))?;
            count += 1;
        }
        Ok(count)
    }
}

/// Writes what never changes in a new receive queue's WQEs. The card needs a valid link in each,
/// the last posted included.
pub(super) fn prepare(ring: &Ring, signal: bool, bus: &impl Mapping) {
    let flags = WqeFlags {
        signal,
        solicited: false,
    };
    for slot in ring.slots() {
        let header = WqeHeader {
            link: receive_link(slot.next.get()).encode(),
            flags: flags.encode_receive(),
            ..WqeHeader::default()
        };
        // SAFETY: every WQE has a header.
        unsafe {
            slot.wqe.put(0, header);
            slot.wqe.publish(HEADER, bus);
        }
    }
}

impl<'a, M: Mapping> Receives<'a, M> {
    #[inline(always)]
    fn new(
        ring: &'a mut Ring,
        page: &'a DoorbellPage<M>,
        brand: Brand,
        number: u32,
        shared: bool,
    ) -> Self {
        Self {
            head: ring.head,
            last: ring.last,
            ring,
            page,
            brand,
            number,
            shared,
            first: Default::default(),
            count: 0,
        }
    }

    /// Whether the queue can take another.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.head.state() == State::Free
    }

    /// Posts a whole buffer. A datagram needs 40 bytes before its data, for a global route header.
    #[inline(always)]
    pub fn post(&mut self, buffer: Buffer, tag: Tag) -> Result<(), Refused<Buffer>> {
        let length = buffer.len();
        // SAFETY: no buffer is empty.
        unsafe { core::hint::assert_unchecked(length != 0) };
        self.post_part(Part::prefix(buffer, length), tag)
    }

    /// Posts part of a buffer. The completion's length counts from the start of that part.
    #[inline]
    pub fn post_part(&mut self, part: Part<Buffer>, tag: Tag) -> Result<(), Refused<Buffer>> {
        let posted = self.push(part, tag);
        posted.map_err(|refused| refused.error.returning(refused.returned.buffer))
    }

    /// Posts parts of buffers that one message fills in order, emptying `parts`. The completion
    /// returns the first buffer, and [`Group::drain`] then returns the others.
    pub fn post_scattered(
        &mut self,
        parts: &mut VecView<Part<Buffer>>,
        tag: Tag,
    ) -> Result<(), Error> {
        self.push(parts, tag).map_err(|refused| refused.error)
    }

    #[inline(always)]
    fn push<T: Place>(&mut self, parts: T, tag: Tag) -> Result<(), Refused<T>> {
        let (slot, bus) = (self.head, self.page.bus());
        let checked = ensure(self.has_room(), Error::QueueFull)
            .and_then(|()| parts.measure(self.ring, self.brand));
        let extent = match checked {
            Ok(extent) => extent,
            Err(error) => return Err(error.returning(parts)),
        };
        let (wqe, bytes, stride) = (slot.wqe, HEADER + extent.segments, self.ring.shape.stride());
        // A shared queue's WQEs all have the size in its context, and its links give none.
        let size = match self.shared {
            true => WqeSize::NONE,
            false => WqeSize::new((bytes / WqeSize::UNIT) as u32),
        };
        let link = |size, doorbell| {
            let [_, extent] = Link {
                size,
                doorbell,
                ..Link::default()
            }
            .encode();
            extent
        };
        // SAFETY: the parts were measured, and the end mark is written only where it fits.
        unsafe {
            wqe.put(4, link(WqeSize::NONE, !self.shared));
            parts.place(self.ring, slot, wqe, HEADER, Kind::Receive, bus);
            if self.shared && bytes + SEGMENT <= stride {
                wqe.put(bytes, DataSegment::END);
            }
            wqe.publish(stride, bus);
        }
        slot.tag.set(tag);
        slot.length.set(extent.length);
        slot.note
            .set(Note::posted(Kind::Receive, true, extent.extras, true));
        if self.count == 0 {
            self.first = (slot.address(), size);
        }
        self.head = slot.next.get();
        self.last.open_link(link(size, true), bus);
        self.last = wqe;
        self.count += 1;
        if self.count == Doorbell::MAX_RECEIVES {
            core::hint::cold_path();
            self.ring_doorbell();
        }
        Ok(())
    }

    #[inline]
    fn ring_doorbell(&mut self) {
        self.ring.head = self.head;
        self.ring.last = self.last;
        self.page.ring(Doorbell::Receive {
            queue: self.number,
            address: self.first.0,
            size: self.first.1,
            count: core::mem::take(&mut self.count),
        });
    }
}

impl<M: Mapping> Drop for Receives<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.count != 0 {
            self.ring_doorbell();
        }
    }
}

impl<M: Mapping> fmt::Debug for Receives<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Receives({:#08x})", self.number)
    }
}
