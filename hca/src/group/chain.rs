//! Writing send WQEs, and linking them under one doorbell.
//!
//! On 64-bit targets each request is straight-line code. On others, where code is dearer, the
//! compiler chooses which steps they share.

use core::fmt;
use core::mem::offset_of;

use tavor_ib::verbs::{Destination, RemoteMemory, Service};
use zerocopy::big_endian::U32;

use super::payload::{Extent, Place};
use super::qp::{Gate, QpRecord};
use super::slot::{Kind, Note, SlotRef, State, Wqe};
use super::{Address, Brand, DoorbellPage, Group, Post, Qp};
use crate::error::{Error, Refused, ensure};
use crate::hw::queue::{
    AtomicSegment, BindSegment, DatagramSegment, Doorbell, Link, RemoteSegment, SendOpcode,
    WqeFlags, WqeHeader, WqeSize,
};
use crate::platform::Mapping;

pub(super) const HEADER: usize = size_of::<WqeHeader>();
pub(super) const REMOTE: usize = HEADER + size_of::<RemoteSegment>();
pub(super) const DATAGRAM: usize = HEADER + size_of::<DatagramSegment>();

/// A request, with what its WQE holds before the payload.
pub(crate) enum Request<'a> {
    Send,
    Datagram(Destination<'a, Address>),
    /// From QP0 or QP1.
    Packet(&'a WqeHeader),
    Write(RemoteMemory),
    Read(RemoteMemory),
    CompareSwap(&'a (RemoteSegment, AtomicSegment)),
    FetchAdd(&'a (RemoteSegment, AtomicSegment)),
    Bind(&'a BindSegment),
}

impl Request<'_> {
    #[inline(always)]
    fn kind(&self) -> Kind {
        match self {
            Self::Send | Self::Datagram(_) | Self::Packet(_) => Kind::Send,
            Self::Write(_) => Kind::Write,
            Self::Read(_) => Kind::Read,
            Self::CompareSwap(_) => Kind::CompareSwap,
            Self::FetchAdd(_) => Kind::FetchAdd,
            Self::Bind(_) => Kind::Bind,
        }
    }
}

/// WQEs that share a doorbell. If it is forgotten, its queue stays full until it is reset.
pub(super) struct Chain<'a, M: Mapping> {
    qp: &'a mut QpRecord,
    page: &'a DoorbellPage<M>,
    pub(super) brand: Brand,
    head: SlotRef,
    last: Wqe,
    is_empty: bool,
    /// The link to the first WQE, which the doorbell repeats.
    first: Link,
}

impl<M: Mapping> Group<M> {
    #[inline(always)]
    pub(super) fn chain(&mut self, qp: Qp, gate: Gate) -> Result<Chain<'_, M>, Error> {
        let qp = self.qps.enter(qp, gate)?;
        Ok(Chain {
            head: qp.send.head,
            last: qp.send.last,
            qp,
            page: &self.page,
            brand: self.id.brand,
            is_empty: true,
            first: Link::default(),
        })
    }
}

impl<M: Mapping> Chain<'_, M> {
    /// Adds a request that suits the gate that this chain came through.
    #[inline(always)]
    pub(super) fn push<T: Place>(
        &mut self,
        request: &Request<'_>,
        payload: T,
        post: &Post,
    ) -> Result<(), Refused<T>> {
        let (slot, ring) = (self.head, &self.qp.send);
        let checked = self
            .admit(request, post)
            .and_then(|opcode| Ok((opcode, payload.measure(ring, self.brand)?)));
        let (opcode, mut extent) = match checked {
            Ok(checked) => checked,
            Err(error) => return Err(error.returning(payload)),
        };
        let (wqe, kind) = (slot.wqe, request.kind());
        let offset = self.begin(wqe, request, post);
        // SAFETY: the payload was measured, and the queue's stride allows for each kind of request
        // that its service has.
        unsafe { payload.place(ring, slot, wqe, offset, kind, self.page.bus()) };
        extent.segments += offset;
        self.append(wqe, kind, opcode, extent, post);
        Ok(())
    }

    /// Checks all of a request but its payload.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    fn admit(&self, request: &Request<'_>, post: &Post) -> Result<u8, Error> {
        match request {
            Request::Datagram(to) => ensure(to.address.brand == self.brand, Error::InvalidHandle)?,
            Request::Read(_) | Request::CompareSwap(_) | Request::FetchAdd(_) => {
                ensure(self.qp.service == Service::Rc, Error::InvalidArgument)?
            }
            _ => {}
        }
        ensure(self.head.state() == State::Free, Error::QueueFull)?;
        opcode(request, post)
    }

    /// Writes all of an admitted request but its payload, and says where that goes.
    #[cfg_attr(target_pointer_width = "64", inline(always))]
    fn begin(&self, wqe: Wqe, request: &Request<'_>, post: &Post) -> usize {
        let flags = WqeFlags {
            signal: post.signal,
            solicited: post.solicited,
        };
        // SAFETY: the queue's stride allows for each kind of request that its service has. A bind,
        // or an atomic with its data segment, fits any WQE.
        unsafe {
            wqe.put(0, [0u8; 8]);
            wqe.put(offset_of!(WqeHeader, flags), flags.encode_send());
            if let Some(value) = post.immediate {
                wqe.put(offset_of!(WqeHeader, immediate), U32::new(value));
            }
            match request {
                Request::Send => HEADER,
                Request::Datagram(to) => {
                    // The rest of the segment, which points at the vector, never changes.
                    let receiver = [U32::new(to.qpn.get()), U32::new(to.qkey.0)];
                    wqe.put(HEADER + offset_of!(DatagramSegment, qpn), receiver);
                    wqe.copy(self.qp.vector_offset.into(), &to.address.vector);
                    DATAGRAM
                }
                Request::Packet(control) => {
                    wqe.copy(0, *control);
                    HEADER
                }
                Request::Write(at) | Request::Read(at) => {
                    wqe.put(HEADER, RemoteSegment::new(*at));
                    REMOTE
                }
                Request::CompareSwap(segments) | Request::FetchAdd(segments) => {
                    wqe.copy(HEADER, &segments.0);
                    wqe.copy(REMOTE, &segments.1);
                    REMOTE + size_of::<AtomicSegment>()
                }
                Request::Bind(segment) => {
                    wqe.copy(HEADER, *segment);
                    HEADER + size_of::<BindSegment>()
                }
            }
        }
    }

    /// Records the request at the head, whose `wqe` is written, and links it to the one before.
    #[cfg_attr(target_pointer_width = "64", inline)]
    fn append(&mut self, wqe: Wqe, kind: Kind, opcode: u8, extent: Extent, post: &Post) {
        let (slot, bus) = (self.head, self.page.bus());
        let link = Link {
            address: slot.address(),
            opcode,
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

/// The code of its [`SendOpcode`].
#[inline(always)]
fn opcode(request: &Request<'_>, post: &Post) -> Result<u8, Error> {
    let plain = match request {
        Request::Send | Request::Datagram(_) | Request::Packet(_) => SendOpcode::Send,
        Request::Write(_) => SendOpcode::Write,
        Request::Read(_) => SendOpcode::Read,
        Request::CompareSwap(_) => SendOpcode::CompareSwap,
        Request::FetchAdd(_) => SendOpcode::FetchAdd,
        Request::Bind(_) => SendOpcode::Bind,
    };
    // Only sends and writes have a form with immediate data, whose code is the next.
    let is_immediate = post.immediate.is_some();
    let has_form = matches!(plain, SendOpcode::Send | SendOpcode::Write);
    ensure(has_form || !is_immediate, Error::InvalidArgument)?;
    Ok(plain.code() + u8::from(is_immediate))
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
