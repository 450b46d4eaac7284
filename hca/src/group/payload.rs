//! What a work request carries.

use heapless::VecView;
use tavor_ib::verbs::Part;

use super::Brand;
use super::ring::Ring;
use super::slot::{Kind, SlotRef, Wqe};
use crate::Buffer;
use crate::error::{Error, ensure};
use crate::hw::queue::{DataSegment, InlineHeader};
use crate::platform::Mapping;

pub(super) const SEGMENT: usize = size_of::<DataSegment>();

/// What a send or RDMA write carries. Each type has its own straight-line code.
///
/// | type | carries |
/// | --- | --- |
/// | `Part<Buffer>` | part of one buffer |
/// | `&mut VecView<Part<Buffer>>` | parts of several, in order; posting empties the list |
/// | `&[u8]` | a copy, up to the queue pair's inline capacity |
/// | `()` | nothing |
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Payload: Place {}

/// What the card can write into: one [`Part`], or a list of them.
pub trait Scatter: Payload {}

impl Payload for Part<Buffer> {}
impl Payload for &mut VecView<Part<Buffer>> {}
impl Payload for &[u8] {}
impl Payload for () {}
impl Scatter for Part<Buffer> {}
impl Scatter for &mut VecView<Part<Buffer>> {}

/// The size of a payload that has been checked.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    /// The bytes that its segments take in the WQE.
    pub(super) segments: usize,
    /// The bytes of the message.
    pub(super) length: u32,
    /// Its buffers after the first.
    pub(super) extras: u8,
}

pub(super) trait Place {
    /// Checks it against the group and the ring.
    fn measure(&self, ring: &Ring, brand: Brand) -> Result<Extent, Error>;

    /// Writes its segments from `offset` in `wqe`, and moves its buffers to `slot`, whose WQE that
    /// is and which holds none.
    ///
    /// # Safety
    ///
    /// It was measured against `ring`, whose stride allows for what lies before `offset`.
    unsafe fn place(
        self,
        ring: &Ring,
        slot: SlotRef,
        wqe: Wqe,
        offset: usize,
        kind: Kind,
        bus: &impl Mapping,
    );
}

/// Any payload in one form: parts, then bytes to copy. Placing it copies the parts' tokens, so their
/// owner must then give them up.
#[derive(Clone, Copy)]
pub(super) struct Lent<'a> {
    pub(super) parts: &'a [Part<Buffer>],
    pub(super) bytes: &'a [u8],
}

/// A payload that can take that form.
pub(super) trait Lend: Place + Sized {
    fn lend(&self) -> Lent<'_>;

    /// Gives up its buffers, which have been placed.
    fn give_up(self) {}
}

impl Lend for Part<Buffer> {
    fn lend(&self) -> Lent<'_> {
        let parts = core::slice::from_ref(self);
        Lent { parts, bytes: &[] }
    }
}

impl Lend for &mut VecView<Part<Buffer>> {
    #[inline]
    fn lend(&self) -> Lent<'_> {
        let parts = self;
        Lent { parts, bytes: &[] }
    }

    #[inline]
    fn give_up(self) {
        self.clear();
    }
}

impl Lend for &[u8] {
    fn lend(&self) -> Lent<'_> {
        let bytes = self;
        Lent { parts: &[], bytes }
    }
}

/// Readies a part for the card. All of a buffer that it will write is invalidated afterwards, so
/// all of that must be written out now.
#[inline(always)]
fn hand_over(part: &Part<Buffer>, kind: Kind, bus: &impl Mapping) {
    let whole = 0..usize::MAX;
    let range = if kind.is_inbound() {
        whole
    } else {
        part.range.clone()
    };
    part.buffer.sync_for_card(range, bus);
}

impl Place for Part<Buffer> {
    #[inline(always)]
    fn measure(&self, _: &Ring, brand: Brand) -> Result<Extent, Error> {
        let length = self.buffer.check(&self.range, brand)?;
        // To the card, a segment of length 0 means 2 GiB.
        if length == 0 {
            core::hint::cold_path();
            return Ok(Extent::default());
        }
        Ok(Extent {
            segments: SEGMENT,
            length,
            extras: 0,
        })
    }

    #[inline(always)]
    unsafe fn place(
        self,
        _: &Ring,
        slot: SlotRef,
        wqe: Wqe,
        offset: usize,
        kind: Kind,
        bus: &impl Mapping,
    ) {
        hand_over(&self, kind, bus);
        // SAFETY: every ring has room for one segment.
        unsafe { wqe.put(offset, self.buffer.segment(&self.range)) };
        slot.buffer.set(Some(self.buffer));
    }
}

impl Place for Lent<'_> {
    #[inline(always)]
    fn measure(&self, ring: &Ring, brand: Brand) -> Result<Extent, Error> {
        let count = self.parts.len();
        ensure(count <= ring.shape.segments.into(), Error::TooLarge)?;
        let mut whole = self.bytes.measure(ring, brand)?;
        for part in self.parts {
            let extent = part.measure(ring, brand)?;
            whole.segments += extent.segments;
            whole.length = whole.length.saturating_add(extent.length);
        }
        ensure(whole.length <= 1 << 31, Error::TooLarge)?;
        whole.extras = count.saturating_sub(1) as u8;
        Ok(whole)
    }

    #[inline(always)]
    unsafe fn place(
        self,
        ring: &Ring,
        slot: SlotRef,
        wqe: Wqe,
        mut offset: usize,
        kind: Kind,
        bus: &impl Mapping,
    ) {
        let (mut cell, mut left) = (Some(&slot.buffer), self.parts.len());
        for part in self.parts {
            hand_over(part, kind, bus);
            if !part.range.is_empty() {
                // SAFETY: there are no more parts than the ring has room for.
                unsafe { wqe.put(offset, part.buffer.segment(&part.range)) };
                offset += SEGMENT;
            }
            if let Some(cell) = cell {
                // SAFETY: the token's owner gives it up.
                cell.set(Some(unsafe { core::ptr::read(&part.buffer) }));
            }
            left -= 1;
            cell = left.checked_sub(1).and_then(|it| ring.extra(slot, it));
        }
        if !self.bytes.is_empty() {
            // SAFETY: whoever lends both parts and bytes vouches that they fit together.
            unsafe { self.bytes.place(ring, slot, wqe, offset, kind, bus) };
        }
    }
}

impl Place for &mut VecView<Part<Buffer>> {
    fn measure(&self, ring: &Ring, brand: Brand) -> Result<Extent, Error> {
        self.lend().measure(ring, brand)
    }

    unsafe fn place(
        self,
        ring: &Ring,
        slot: SlotRef,
        wqe: Wqe,
        offset: usize,
        kind: Kind,
        bus: &impl Mapping,
    ) {
        // SAFETY: passed on to the caller.
        unsafe { self.lend().place(ring, slot, wqe, offset, kind, bus) };
        self.give_up();
    }
}

impl Place for &[u8] {
    #[inline(always)]
    fn measure(&self, ring: &Ring, _: Brand) -> Result<Extent, Error> {
        ensure(self.len() <= ring.shape.inline.into(), Error::TooLarge)?;
        if self.is_empty() {
            core::hint::cold_path();
            return Ok(Extent::default());
        }
        let length = self.len() as u16;
        Ok(Extent {
            segments: InlineHeader { length }.segment_bytes(),
            length: length.into(),
            extras: 0,
        })
    }

    #[inline(always)]
    unsafe fn place(
        self,
        _: &Ring,
        _: SlotRef,
        wqe: Wqe,
        offset: usize,
        _: Kind,
        _: &impl Mapping,
    ) {
        let length = self.len() as u16;
        // SAFETY: the bytes are within the ring's inline capacity.
        unsafe {
            wqe.put(offset, InlineHeader { length }.encode());
            let data = wqe.0.add(offset + InlineHeader::SIZE).as_ptr();
            data.copy_from_nonoverlapping(self.as_ptr(), self.len());
        }
    }
}

impl Place for () {
    #[inline(always)]
    fn measure(&self, _: &Ring, _: Brand) -> Result<Extent, Error> {
        Ok(Extent::default())
    }

    #[inline(always)]
    unsafe fn place(self, _: &Ring, _: SlotRef, _: Wqe, _: usize, _: Kind, _: &impl Mapping) {}
}
