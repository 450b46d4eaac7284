//! A packet read where it lies.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use super::{
    Aeth, AtomicEth, Bth, CRC_LEN, Deth, Grh, Headers, Lrh, MAX_PAYLOAD_LEN, Malformed, Operation,
    Reth,
};
use crate::verbs::Service;

/// A whole packet whose lengths have been checked. Unlike [`Headers`], it copies nothing.
///
/// Exactly the extensions that the opcode calls for are present.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The local route.
    pub lrh: &'a Lrh,
    /// The global route.
    pub grh: Option<&'a Grh>,
    /// The base transport header.
    pub bth: &'a Bth,
    /// What the packet does, unless its opcode is unknown.
    pub operation: Option<Operation>,
    /// The payload, without its padding.
    pub payload: &'a [u8],
    extensions: &'a [u8],
}

impl<'a> View<'a> {
    /// Splits a whole packet, LRH through VCRC, checking every length.
    ///
    /// An unknown opcode is no error, since a responder must refuse it with a NAK: all that follows
    /// its BTH counts as payload.
    #[inline(always)]
    pub fn parse(packet: &'a [u8]) -> Result<Self, Malformed> {
        let mut rest = packet;
        let lrh: &Lrh = take(&mut rest)?;
        if lrh.wire_len() != packet.len() {
            return Err(Malformed::Length);
        }
        let grh = match lrh.next_header() {
            Lrh::NEXT_BTH => None,
            Lrh::NEXT_GRH => Some(take::<Grh>(&mut rest)?),
            _ => return Err(Malformed::Raw),
        };
        if grh.is_some_and(|grh| !grh.frames(rest.len())) {
            return Err(Malformed::GlobalRoute);
        }
        let bth: &Bth = take(&mut rest)?;
        if lrh.version() | bth.version() != 0 {
            return Err(Malformed::Version);
        }

        let (operation, extensions) = bth.opcode().shape();
        let (extensions, rest) = (rest.split_at_checked(extensions)).ok_or(Malformed::Truncated)?;
        let length = rest.len().checked_sub(bth.pad() + CRC_LEN);
        let payload = length.and_then(|length| rest.get(..length));
        let payload = payload.ok_or(Malformed::Truncated)?;
        if payload.len() > MAX_PAYLOAD_LEN {
            return Err(Malformed::Oversized);
        }
        Ok(Self {
            lrh,
            grh,
            bth,
            operation,
            payload,
            extensions,
        })
    }

    /// On datagrams.
    #[inline]
    pub fn deth(&self) -> Option<Deth> {
        self.first(|_| self.bth.opcode().service() == Some(Service::Ud))
    }

    /// On a read request and the first packet of a write.
    #[inline]
    pub fn reth(&self) -> Option<Reth> {
        self.first(Operation::has_reth)
    }

    /// On an atomic request.
    #[inline]
    pub fn atomic(&self) -> Option<AtomicEth> {
        self.first(Operation::is_atomic)
    }

    /// On every response but the middle of a read.
    #[inline]
    pub fn aeth(&self) -> Option<Aeth> {
        self.first(Operation::has_aeth)
    }

    /// On an atomic's response: the word as it was before.
    #[inline]
    pub fn original(&self) -> Option<u64> {
        self.last(|it| it == Operation::AtomicAcknowledge)
            .map(U64::get)
    }

    /// Immediate data, read as a big-endian number.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.last(Operation::has_immediate).map(U32::get)
    }

    /// A copy of all its headers.
    #[inline]
    pub fn headers(&self) -> Headers {
        Headers {
            lrh: *self.lrh,
            grh: self.grh.copied(),
            bth: *self.bth,
            deth: self.deth(),
            reth: self.reth(),
            atomic: self.atomic(),
            aeth: self.aeth(),
            original: self.original(),
            immediate: self.immediate(),
        }
    }

    /// No packet has more than two extensions, and each kind is always the first or the last.
    #[inline(always)]
    fn first<T: FromBytes>(&self, is_on: impl FnOnce(Operation) -> bool) -> Option<T> {
        self.operation.filter(|&operation| is_on(operation))?;
        Some(T::read_from_prefix(self.extensions).ok()?.0)
    }

    #[inline(always)]
    fn last<T: FromBytes>(&self, is_on: impl FnOnce(Operation) -> bool) -> Option<T> {
        self.operation.filter(|&operation| is_on(operation))?;
        Some(T::read_from_suffix(self.extensions).ok()?.1)
    }
}

#[inline(always)]
fn take<'a, T>(bytes: &mut &'a [u8]) -> Result<&'a T, Malformed>
where
    T: FromBytes + KnownLayout + Immutable + Unaligned,
{
    let (header, rest) = T::ref_from_prefix(bytes).map_err(|_| Malformed::Truncated)?;
    *bytes = rest;
    Ok(header)
}
