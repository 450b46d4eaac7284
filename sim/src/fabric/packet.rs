//! A packet in a pooled buffer.

use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;

use tavor_ib::packet::{CRC_LEN, Headers, Lrh, MAX_PACKET_LEN, Malformed, View};
use zerocopy::{FromBytes, IntoBytes};

const CACHE_LINE: usize = 64;
/// Where a built packet's payload begins in its buffer: past the longest headers, on a cache line.
const PAYLOAD_AT: usize = 3 * CACHE_LINE - 16;
/// How many idle buffers a thread keeps.
const POOL_LIMIT: u32 = 1024;

#[repr(C, align(64))]
struct Buffer {
    start: u16,
    end: u16,
    /// While it is idle: how many buffers lie under it in the pool, and the first of them.
    depth: u32,
    under: Option<Box<Buffer>>,
    bytes: [u8; PAYLOAD_AT + MAX_PACKET_LEN],
}

thread_local! {
    static POOL: Cell<Option<Box<Buffer>>> = const { Cell::new(None) };
}

/// Fills a place that is empty. Unlike an assignment, this makes no call to drop what was there.
#[inline(always)]
fn refill(place: &Cell<Option<Box<Buffer>>>, buffer: Option<Box<Buffer>>) {
    std::mem::forget(place.replace(buffer));
}

/// One packet, from its LRH through its VCRC. Dropping it returns its buffer to a pool.
///
/// The CRCs are zero until something that can observe them, such as a capture, fills them in.
pub struct Packet(ManuallyDrop<Box<Buffer>>);

impl Packet {
    /// A packet with room for `payload_len` bytes, all of which the caller must then write through
    /// [`Packet::payload_mut`].
    ///
    /// # Panics
    /// If the payload is above the largest MTU.
    #[inline(always)]
    pub fn new(headers: &Headers, payload_len: usize) -> Self {
        let start = PAYLOAD_AT - headers.payload_offset();
        let mut packet = Self::spanning(start, headers.wire_len(payload_len));
        let bytes = &mut packet.0.bytes;
        headers
            .emit(payload_len, &mut bytes[start..])
            .expect("the payload fits the largest MTU");
        bytes[PAYLOAD_AT + payload_len..][..3 + CRC_LEN].fill(0);
        packet
    }

    /// A packet that carries a copy of `payload`.
    ///
    /// # Panics
    /// If the payload is above the largest MTU.
    #[inline(always)]
    pub fn with_payload(headers: &Headers, payload: &[u8]) -> Self {
        let mut packet = Self::new(headers, payload.len());
        packet.payload_mut(payload.len()).copy_from_slice(payload);
        packet
    }

    /// A copy of `bytes`, which need not be well formed. `None` if no link could carry them: they
    /// are shorter than an LRH and the CRCs, or longer than any packet.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (Lrh::LEN + CRC_LEN..=MAX_PACKET_LEN)
            .contains(&bytes.len())
            .then(|| {
                let mut packet = Self::spanning(0, bytes.len());
                packet.bytes_mut().copy_from_slice(bytes);
                packet
            })
    }

    /// The payload of a packet that was built with `len` bytes of it.
    #[inline(always)]
    pub(crate) fn new_payload(&mut self, len: usize) -> &mut [u8] {
        &mut self.0.bytes[PAYLOAD_AT..][..len]
    }

    #[inline(always)]
    fn spanning(start: usize, len: usize) -> Self {
        #[cold]
        fn allocate() -> Box<Buffer> {
            Box::new(Buffer {
                start: 0,
                end: 0,
                depth: 0,
                under: None,
                bytes: [0; _],
            })
        }
        let pooled = POOL.try_with(|pool| {
            let mut top = pool.take()?;
            refill(pool, top.under.take());
            Some(top)
        });
        let mut buffer = pooled.ok().flatten().unwrap_or_else(allocate);
        (buffer.start, buffer.end) = (start as u16, (start + len) as u16);
        Self(ManuallyDrop::new(buffer))
    }

    /// The last `len` bytes of the payload, which are all of it if [`Packet::new`] was given `len`.
    ///
    /// # Panics
    /// If the packet is not that long.
    #[inline]
    pub fn payload_mut(&mut self, len: usize) -> &mut [u8] {
        let bytes = self.bytes_mut();
        let start = bytes.len() - CRC_LEN - len.next_multiple_of(4);
        &mut bytes[start..start + len]
    }

    /// The headers and the payload.
    #[inline]
    pub fn parse(&self) -> Result<(Headers, &[u8]), Malformed> {
        Headers::parse(self.bytes())
    }

    /// The same, read in place.
    #[inline(always)]
    pub fn view(&self) -> Result<View<'_>, Malformed> {
        View::parse(self.bytes())
    }

    /// The local route header, which is all that a switch reads.
    #[inline]
    pub fn lrh(&self) -> Lrh {
        let bytes = &self.0.bytes[self.0.start as usize..];
        Lrh::read_from_prefix(bytes)
            .expect("every packet holds an LRH")
            .0
    }

    /// Replaces the local route header with one derived from [`Packet::lrh`].
    #[inline]
    pub fn set_lrh(&mut self, lrh: Lrh) {
        self.bytes_mut()[..Lrh::LEN].copy_from_slice(lrh.as_bytes());
    }

    /// The length on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        (self.0.end - self.0.start) as usize
    }

    /// The whole packet.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes[self.0.start as usize..self.0.end as usize]
    }

    /// The whole packet, to change in place.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let buffer = &mut **self.0;
        &mut buffer.bytes[buffer.start as usize..buffer.end as usize]
    }
}

impl Clone for Packet {
    fn clone(&self) -> Self {
        let mut copy = Self::spanning(self.0.start as usize, self.wire_len());
        copy.bytes_mut().copy_from_slice(self.bytes());
        copy
    }
}

impl Drop for Packet {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the field is not touched again, since `self` is being dropped.
        let mut buffer = unsafe { ManuallyDrop::take(&mut self.0) };
        // A thread that is ending has no pool, and the closure then frees the buffer.
        let _ = POOL.try_with(|pool| {
            let top = pool.take();
            buffer.depth = top.as_ref().map_or(0, |top| top.depth + 1);
            if buffer.depth == POOL_LIMIT {
                return refill(pool, top);
            }
            refill(Cell::from_mut(&mut buffer.under), top);
            refill(pool, Some(buffer));
        });
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({:02x?})", self.bytes())
    }
}
