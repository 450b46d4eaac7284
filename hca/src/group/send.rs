//! Posting to send queues.

use core::fmt;
use core::ops::Range;

use tavor_ib::verbs::{Destination, Part, RemoteAccess, RemoteMemory, Service, Tag};
use zerocopy::big_endian::U32;

use super::payload::{Extent, Packet, Place};
use super::qp::{Gate, QpRecord};
use super::slot::{Kind, Note, SlotRef, State, Wqe};
use super::{Address, Brand, DoorbellPage, Group, Payload, Qp, Scatter};
use crate::error::{Error, Refused, ensure};
use crate::hw::queue::{
    AtomicSegment, BindSegment, DatagramSegment, Doorbell, Link, MlxControl, RemoteSegment,
    SendOpcode, WqeFlags, WqeHeader, WqeSize,
};
use crate::platform::Mapping;
use crate::{Buffer, Region, Window};

pub(super) const HEADER: usize = size_of::<WqeHeader>();
pub(super) const REMOTE: usize = HEADER + size_of::<RemoteSegment>();
pub(super) const DATAGRAM: usize = HEADER + size_of::<DatagramSegment>();

/// How a request is posted. A bare [`Tag`] converts to the usual way: signalled, and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Post {
    /// Comes back with its completion.
    pub tag: Tag,
    /// Whether success gives a completion. If not, the request keeps its place in the queue until
    /// a later one completes and, if it has buffers, [`Group::drain`] has returned them.
    pub signal: bool,
    /// Wakes a receiver that waits only for solicited messages.
    pub solicited: bool,
    /// Waits for earlier reads and atomics to finish.
    pub fence: bool,
    /// A value for the receiver's completion. Only sends and writes carry one.
    pub immediate: Option<u32>,
}

impl From<Tag> for Post {
    #[inline(always)]
    fn from(tag: Tag) -> Self {
        Self {
            tag,
            signal: true,
            solicited: false,
            fence: false,
            immediate: None,
        }
    }
}

/// The requests that take any payload, with what each needs besides.
pub(crate) enum Transfer<'a> {
    Send,
    Datagram(Destination<'a, Address>),
    Write(RemoteMemory),
    Read(RemoteMemory),
}

/// Requests for a connected queue pair (`ibv_post_send`). Dropping it rings once for them all.
///
/// A refused request hands its payload back and leaves those before it posted.
#[derive(Debug)]
pub struct Sends<'a, M: Mapping>(Chain<'a, M>);

/// The same, for a datagram queue pair.
#[derive(Debug)]
pub struct Datagrams<'a, M: Mapping>(Chain<'a, M>);

/// WQEs that share a doorbell. If it is forgotten, its queue stays full until it is reset.
struct Chain<'a, M: Mapping> {
    qp: &'a mut QpRecord,
    page: &'a DoorbellPage<M>,
    brand: Brand,
    head: SlotRef,
    last: Wqe,
    is_empty: bool,
    /// The link to the first WQE, which the doorbell repeats.
    first: Link,
}

impl<M: Mapping> Group<M> {
    /// Starts a batch on an RC or UC queue pair that is ready to send, drained or failed.
    #[inline(always)]
    pub fn sends(&mut self, qp: Qp) -> Result<Sends<'_, M>, Error> {
        self.chain(qp, Gate::Connected).map(Sends)
    }

    /// Starts a batch on a UD queue pair that is ready to send, drained or failed.
    #[inline(always)]
    pub fn datagrams(&mut self, qp: Qp) -> Result<Datagrams<'_, M>, Error> {
        self.chain(qp, Gate::Datagram).map(Datagrams)
    }

    /// Posts a batch of one. A read's payload is one that the card can write into.
    #[inline(always)]
    pub(crate) fn post_one<T: Payload>(
        &mut self,
        qp: Qp,
        transfer: &Transfer<'_>,
        payload: T,
        post: &Post,
    ) -> Result<(), Refused<T>> {
        let gate = match transfer {
            Transfer::Datagram(_) => Gate::Datagram,
            _ => Gate::Connected,
        };
        match self.chain(qp, gate) {
            Ok(mut chain) => chain.transfer(transfer, payload, post),
            Err(error) => Err(error.returning(payload)),
        }
    }

    /// Sends `packet` as it stands, from QP0 or QP1.
    pub(crate) fn send_packet(
        &mut self,
        qp: Qp,
        control: MlxControl,
        packet: Part<Buffer>,
        tag: Tag,
    ) -> Result<(), Refused<Buffer>> {
        let mut chain = match self.chain(qp, Gate::Datagram) {
            Ok(chain) => chain,
            Err(error) => return Err(error.returning(packet.buffer)),
        };
        // SAFETY: every WQE has a header.
        let fill = |wqe: Wqe| unsafe { wqe.put(0, control.encode()) };
        chain
            .push(
                Ok(()),
                Kind::Send,
                Packet(packet),
                &tag.into(),
                HEADER,
                fill,
            )
            .map_err(|refused| refused.error.returning(refused.returned.0.buffer))
    }

    #[inline(always)]
    fn chain(&mut self, qp: Qp, gate: Gate) -> Result<Chain<'_, M>, Error> {
        let qp = self.qps.enter(qp, gate)?;
        Ok(Chain {
            head: qp.send.head,
            last: qp.send.last,
            qp,
            page: &self.page,
            brand: self.charter.id.brand,
            is_empty: true,
            first: Link::default(),
        })
    }
}

impl<M: Mapping> Sends<'_, M> {
    /// Sends a message.
    #[inline(always)]
    pub fn send<T: Payload>(
        &mut self,
        payload: T,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.transfer(&Transfer::Send, payload, &post.into())
    }

    /// Writes the peer's memory.
    #[inline(always)]
    pub fn write<T: Payload>(
        &mut self,
        payload: T,
        to: RemoteMemory,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.transfer(&Transfer::Write(to), payload, &post.into())
    }

    /// Reads the peer's memory. RC only.
    #[inline(always)]
    pub fn read<T: Scatter>(
        &mut self,
        into: T,
        from: RemoteMemory,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0.transfer(&Transfer::Read(from), into, &post.into())
    }

    /// Replaces the peer's aligned 64-bit word `at` with `swap`, if it equals `compare`. The eight
    /// bytes of `old` receive what it was. RC only.
    #[inline]
    pub fn compare_swap(
        &mut self,
        old: Part<Buffer>,
        at: RemoteMemory,
        compare: u64,
        swap: u64,
        post: impl Into<Post>,
    ) -> Result<(), Refused<Part<Buffer>>> {
        self.atomic(Kind::CompareSwap, old, at, [swap, compare], post.into())
    }

    /// Adds to the peer's aligned 64-bit word `at`. The eight bytes of `old` receive what it was.
    /// RC only.
    #[inline]
    pub fn fetch_add(
        &mut self,
        old: Part<Buffer>,
        at: RemoteMemory,
        add: u64,
        post: impl Into<Post>,
    ) -> Result<(), Refused<Part<Buffer>>> {
        self.atomic(Kind::FetchAdd, old, at, [add, 0], post.into())
    }

    /// Points `window` at `range` of a region's bytes under a new key, and gives the name of the
    /// first (`ibv_bind_mw`). Its former key stops working; an empty range only unbinds it.
    pub fn bind(
        &mut self,
        window: &mut Window,
        region: &Region<M>,
        range: Range<usize>,
        access: RemoteAccess,
        post: impl Into<Post>,
    ) -> Result<RemoteMemory, Error> {
        let bind = region.bind(window, range, access, self.0.brand)?;
        // SAFETY: a header and a bind segment fit any WQE.
        let fill = |wqe: Wqe| unsafe { wqe.put(HEADER, bind) };
        let size = HEADER + size_of::<BindSegment>();
        let posted = self
            .0
            .push(Ok(()), Kind::Bind, (), &post.into(), size, fill);
        posted.map_err(|refused| refused.error)?;
        Ok(window.bound(&bind))
    }

    #[inline(always)]
    fn atomic(
        &mut self,
        kind: Kind,
        old: Part<Buffer>,
        at: RemoteMemory,
        [swap_or_add, compare]: [u64; 2],
        post: Post,
    ) -> Result<(), Refused<Part<Buffer>>> {
        let allowed = self.0.qp.service == Service::Rc && old.range.len() == 8;
        let allowed = ensure(allowed, Error::InvalidArgument);
        let operands = AtomicSegment {
            swap_or_add: swap_or_add.into(),
            compare: compare.into(),
        };
        // SAFETY: with one data segment these make 64 bytes, which fit any WQE.
        let fill = |wqe: Wqe| unsafe {
            wqe.put(HEADER, RemoteSegment::new(at));
            wqe.put(REMOTE, operands);
        };
        let size = REMOTE + size_of::<AtomicSegment>();
        self.0.push(allowed, kind, old, &post, size, fill)
    }
}

impl<M: Mapping> Datagrams<'_, M> {
    /// Sends a message of at most one MTU. The address is copied, so it need not be kept.
    #[inline(always)]
    pub fn send<T: Payload>(
        &mut self,
        to: Destination<'_, Address>,
        payload: T,
        post: impl Into<Post>,
    ) -> Result<(), Refused<T>> {
        self.0
            .transfer(&Transfer::Datagram(to), payload, &post.into())
    }
}

impl<M: Mapping> Chain<'_, M> {
    /// `transfer` suits the gate that this chain came through.
    #[inline(always)]
    fn transfer<T: Place>(
        &mut self,
        transfer: &Transfer<'_>,
        payload: T,
        post: &Post,
    ) -> Result<(), Refused<T>> {
        let (allowed, kind, offset) = match transfer {
            Transfer::Send => (Ok(()), Kind::Send, HEADER),
            Transfer::Datagram(to) => {
                let is_ours = to.address.brand == self.brand;
                (ensure(is_ours, Error::InvalidHandle), Kind::Send, DATAGRAM)
            }
            Transfer::Write(_) => (Ok(()), Kind::Write, REMOTE),
            Transfer::Read(_) => {
                let is_rc = self.qp.service == Service::Rc;
                (ensure(is_rc, Error::InvalidArgument), Kind::Read, REMOTE)
            }
        };
        let vector = self.qp.vector_offset.into();
        let fill = |wqe: Wqe| match transfer {
            Transfer::Send => {}
            // SAFETY: a datagram queue pair's WQEs have room for both. The rest of the datagram
            // segment, which points at the vector, was written when the queue was made.
            Transfer::Datagram(to) => unsafe {
                let receiver = [U32::new(to.qpn.get()), U32::new(to.qkey.0)];
                wqe.put(
                    HEADER + core::mem::offset_of!(DatagramSegment, qpn),
                    receiver,
                );
                wqe.put_address(vector, to.address);
            },
            // SAFETY: a connected queue pair's WQEs have room for a remote segment.
            Transfer::Write(at) | Transfer::Read(at) => unsafe { wqe.put(HEADER, RemoteSegment::new(*at));
            },
        };
        self.push(allowed, kind, payload, post, offset, fill)
    }

    /// Adds a WQE, in which `fill` writes what lies between the header and `payload_offset`.
    #[inline(always)]
    fn push<T: Place>(
        &mut self,
        allowed: Result<(), Error>,
        kind: Kind,
        payload: T,
        post: &Post,
        payload_offset: usize,
        fill: impl FnOnce(Wqe),
    ) -> Result<(), Refused<T>> {
        let (slot, ring, bus) = (self.head, &self.qp.send, self.page.bus());
        let checked = allowed
            .and_then(|()| ensure(slot.state() == State::Free, Error::QueueFull))
            .and_then(|()| Ok((opcode(kind, post)?, payload.measure(ring, self.brand)?)));
        let (opcode, mut extent) = match checked {
            Ok(checked) => checked,
            Err(error) => return Err(error.returning(payload)),
        };
        let flags = WqeFlags {
            signal: post.signal,
            solicited: post.solicited,
        };
        let wqe = slot.wqe;
        // SAFETY: the payload was measured, and the queue's stride allows for each kind of request
        // that its service has.
        unsafe {
            wqe.put(0, [0u8; 8]);
            wqe.put(core::mem::offset_of!(WqeHeader, flags), flags.encode_send());
            if let Some(value) = post.immediate {
                wqe.put(core::mem::offset_of!(WqeHeader, immediate), U32::new(value));
            }
            fill(wqe);
            payload.place(ring, slot, wqe, payload_offset, kind, bus);
        }
        extent.segments += payload_offset;
        self.append(wqe, kind, opcode, extent, post);
        Ok(())
    }

    /// Records the request at the head, whose `wqe` is written, and links it to the one before.
    /// Where size matters more than speed, every kind of request shares this.
    #[inline]
    fn append(&mut self, wqe: Wqe, kind: Kind, opcode: SendOpcode, extent: Extent, post: &Post) {
        let (slot, bus) = (self.head, self.page.bus());
        let link = Link {
            address: slot.address(),
            opcode: opcode.code(),
            size: WqeSize::new((extent.segments / WqeSize::UNIT) as u32),
            fence: post.fence,
            doorbell: self.is_empty,
        };
        // SAFETY: that is the whole of its place.
        unsafe { wqe.publish(self.qp.send.shape.stride(), bus) };
        slot.tag.set(post.tag);
        slot.length.set(extent.length);
        slot.note.set(Note::posted(
            kind,
            post.signal,
            extent.extras,
            link.doorbell,
        ));
        self.head = slot.next.get();
        let [target, size] = link.encode();
        self.last.aim_link(target, bus);
        self.last.open_link(size, bus);
        self.last = wqe;
        if self.is_empty {
            // In a loop this should be a branch; outside one it is resolved when compiling.
            core::hint::cold_path();
            (self.is_empty, self.first) = (false, link);
        }
    }
}

#[inline(always)]
fn opcode(kind: Kind, post: &Post) -> Result<SendOpcode, Error> {
    Ok(match (kind, post.immediate) {
        (Kind::Send, None) => SendOpcode::Send,
        (Kind::Send, Some(_)) => SendOpcode::SendImmediate,
        (Kind::Write, None) => SendOpcode::Write,
        (Kind::Write, Some(_)) => SendOpcode::WriteImmediate,
        (Kind::Read, None) => SendOpcode::Read,
        (Kind::CompareSwap, None) => SendOpcode::CompareSwap,
        (Kind::FetchAdd, None) => SendOpcode::FetchAdd,
        (Kind::Bind, None) => SendOpcode::Bind,
        _ => return Err(Error::InvalidArgument),
    })
}

impl<M: Mapping> Drop for Chain<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_empty {
            let link = self.first;
            self.qp.send.head = self.head;
            self.qp.send.last = self.last;
            self.page.ring(Doorbell::Send {
                queue: self.qp.number,
                address: link.address,
                opcode: link.opcode,
                size: link.size,
                fence: link.fence,
            });
        }
    }
}

impl<M: Mapping> fmt::Debug for Chain<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QP {:#08x}", self.qp.number)
    }
}
