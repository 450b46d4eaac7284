//! All of a packet's headers together: reading them and writing them.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{Immutable, IntoBytes};

use super::{Aeth, AtomicEth, Bth, Deth, Grh, Lrh, Reth, View};
use crate::Mtu;

/// The bytes that end every packet: four of ICRC and two of VCRC.
pub const CRC_LEN: usize = 6;
/// The largest payload at any MTU.
pub const MAX_PAYLOAD_LEN: usize = Mtu::Bytes4096.bytes();
/// No packet is longer than this, from the LRH through the VCRC.
pub const MAX_PACKET_LEN: usize =
    Lrh::LEN + Grh::LEN + Bth::LEN + AtomicEth::LEN + MAX_PAYLOAD_LEN + CRC_LEN;

/// Why some bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Malformed {
    /// It ends before its headers, padding and CRCs do.
    #[error("the packet is too short for its headers")]
    Truncated,
    /// Its length is not the one in its LRH.
    #[error("the packet's length is not the one in its LRH")]
    Length,
    /// Its payload is above the largest MTU.
    #[error("the payload is longer than any MTU")]
    Oversized,
    /// Its LRH or BTH has a version other than 0.
    #[error("unknown link or transport version")]
    Version,
    /// It is a raw packet, with no BTH.
    #[error("a raw packet, with no transport header")]
    Raw,
    /// Its GRH has the wrong version, next header or length.
    #[error("the GRH has the wrong version, next header or length")]
    GlobalRoute,
}

/// Everything before a packet's payload.
///
/// After [`Headers::parse`], exactly the extensions that the opcode calls for are present.
/// [`Headers::emit`] writes those that are present, whatever the opcode, so a test can build a
/// faulty packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Headers {
    /// The local route.
    pub lrh: Lrh,
    /// The global route.
    pub grh: Option<Grh>,
    /// The base transport header.
    pub bth: Bth,
    /// On datagrams.
    pub deth: Option<Deth>,
    /// On a read request and the first packet of a write.
    pub reth: Option<Reth>,
    /// On an atomic request.
    pub atomic: Option<AtomicEth>,
    /// On every response but the middle of a read.
    pub aeth: Option<Aeth>,
    /// On an atomic's response: the word as it was before.
    pub original: Option<u64>,
    /// Immediate data, read as a big-endian number.
    pub immediate: Option<u32>,
}

impl Headers {
    /// The two headers that every packet has.
    #[inline]
    pub const fn new(lrh: Lrh, bth: Bth) -> Self {
        Self {
            lrh,
            grh: None,
            bth,
            deth: None,
            reth: None,
            atomic: None,
            aeth: None,
            original: None,
            immediate: None,
        }
    }

    /// Splits a whole packet into headers and payload, with the checks of [`View::parse`].
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        View::parse(packet).map(|view| (view.headers(), view.payload))
    }

    /// How many bytes come before the payload.
    #[inline(always)]
    pub const fn payload_offset(&self) -> usize {
        Lrh::LEN
            + Bth::LEN
            + len_of(&self.grh)
            + len_of(&self.deth)
            + len_of(&self.reth)
            + len_of(&self.atomic)
            + len_of(&self.aeth)
            + len_of(&self.original)
            + len_of(&self.immediate)
    }

    /// The length of the whole packet, through the VCRC, with `payload_len` bytes of payload.
    #[inline(always)]
    pub const fn wire_len(&self, payload_len: usize) -> usize {
        (payload_len.saturating_add(3) & !3).saturating_add(self.payload_offset() + CRC_LEN)
    }

    /// Writes the headers to the front of `out` and returns their length. The LRH's next header,
    /// the lengths and the pad count are filled in for `payload_len` bytes of payload.
    ///
    /// Returns `None` if `out` is too short for the headers, or the packet would be longer than any.
    #[inline(always)]
    pub fn emit(&self, payload_len: usize, out: &mut [u8]) -> Option<usize> {
        let wire_len = self.wire_len(payload_len);
        if payload_len > MAX_PAYLOAD_LEN || wire_len > MAX_PACKET_LEN {
            return None;
        }
        let out = put(Some(self.lrh.framing(self.grh.is_some(), wire_len)), out)?;
        let out = put(self.grh.map(|grh| grh.framing(wire_len)), out)?;
        let out = put(Some(self.bth.framing(payload_len)), out)?;
        let out = put(self.deth, out)?;
        let out = put(self.reth, out)?;
        let out = put(self.atomic, out)?;
        let out = put(self.aeth, out)?;
        let out = put(self.original.map(U64::new), out)?;
        put(self.immediate.map(U32::new), out)?;
        Some(self.payload_offset())
    }
}

#[inline(always)]
const fn len_of<T>(header: &Option<T>) -> usize {
    if header.is_some() { size_of::<T>() } else { 0 }
}

/// Writes `header`, if there is one, and returns the space after it.
#[inline(always)]
fn put<T: IntoBytes + Immutable>(header: Option<T>, out: &mut [u8]) -> Option<&mut [u8]> {
    let Some(header) = header else {
        return Some(out);
    };
    let (place, rest) = out.split_at_mut_checked(size_of::<T>())?;
    header.write_to(place).ok()?;
    Some(rest)
}
