//! Packets of one length, built one after another in one buffer.

use std::cell::RefCell;

use tavor_ib::packet::{Bth, CRC_LEN, Headers, Lrh};
use zerocopy::{FromBytes, IntoBytes};

use super::Packet;

const CACHE_LINE: usize = 64;
/// How many idle buffers a thread keeps.
const POOL_LIMIT: usize = 8;

thread_local! {
    static POOL: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// Whole packets, each with its own headers, that share an LRH. They cost less to queue than as
/// many [`Packet`]s, which they become wherever they must go one at a time.
pub(crate) struct Train {
    buffer: Box<[u8]>,
    /// Where the first packet starts, and the distance to the next.
    start: u8,
    stride: u16,
    headers_len: u8,
    payload_len: u16,
    count: u8,
}

impl Train {
    /// A packet for each of `bths`, with the routes of `headers`, which has no extensions. Each has
    /// room for an MTU of payload, which the caller must then write through [`Train::payloads`].
    #[inline(always)]
    pub(crate) fn new(
        headers: &Headers,
        mtu: usize,
        bths: impl ExactSizeIterator<Item = Bth>,
    ) -> Self {
        let mut front = [0; CACHE_LINE];
        let headers_len = headers
            .emit(mtu, &mut front)
            .expect("the headers are only routes and a BTH");
        let (count, stride) = (
            bths.len(),
            mtu + (headers_len + CRC_LEN).next_multiple_of(CACHE_LINE),
        );
        let size = CACHE_LINE + count * stride;
        let pooled = POOL.with_borrow_mut(Vec::pop).filter(|it| it.len() >= size);
        let mut buffer = pooled.unwrap_or_else(|| vec![0; size.next_power_of_two()].into());
        // Each payload starts on a cache line.
        let start = (buffer.as_ptr().addr() + headers_len).wrapping_neg() % CACHE_LINE;
        for (car, bth) in buffer[start..].chunks_exact_mut(stride).zip(bths) {
            car[..CACHE_LINE].copy_from_slice(&front);
            car[headers_len - Bth::LEN..][..Bth::LEN].copy_from_slice(bth.as_bytes());
            car[headers_len + mtu..][..CRC_LEN].fill(0);
        }
        Self {
            buffer,
            start: start as u8,
            stride: stride as u16,
            headers_len: headers_len as u8,
            payload_len: mtu as u16,
            count: count
                .try_into()
                .expect("a train has fewer than 256 packets"),
        }
    }

    #[inline(always)]
    pub(crate) fn payloads(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (start, length) = (self.headers_len.into(), self.payload_len.into());
        let cars = self.buffer[self.start as usize..].chunks_exact_mut(self.stride.into());
        cars.take(self.count.into())
            .map(move |car| &mut car[start..][..length])
    }

    #[inline(always)]
    fn wire_len(&self) -> usize {
        usize::from(self.headers_len) + usize::from(self.payload_len) + CRC_LEN
    }
}

impl Drop for Train {
    fn drop(&mut self) {
        // A thread that is ending has no pool.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() < POOL_LIMIT {
                pool.push(std::mem::take(&mut self.buffer));
            }
        });
    }
}

/// What a node sends at once.
pub(crate) enum Cargo {
    Packet(Packet),
    Train(Train),
}

impl Cargo {
    /// The LRH of each packet.
    #[inline(always)]
    pub(crate) fn lrh(&self) -> Lrh {
        match self {
            Self::Packet(packet) => packet.lrh(),
            Self::Train(train) => {
                let first = Lrh::read_from_prefix(&train.buffer[train.start as usize..]);
                first.expect("a train has a packet").0
            }
        }
    }

    /// How many packets there are, and the length of each.
    #[inline(always)]
    pub(crate) fn size(&self) -> (usize, usize) {
        match self {
            Self::Packet(packet) => (1, packet.wire_len()),
            Self::Train(train) => (train.count.into(), train.wire_len()),
        }
    }

    /// The bytes of each packet.
    #[inline(always)]
    pub(super) fn cars(&self) -> Cars<'_> {
        let (count, length) = self.size();
        let (bytes, stride) = match self {
            Self::Packet(packet) => (packet.bytes(), length),
            Self::Train(train) => {
                let stride = usize::from(train.stride);
                (
                    &train.buffer[train.start as usize..][..count * stride],
                    stride,
                )
            }
        };
        Cars {
            bytes,
            stride,
            length,
        }
    }

    /// Hands each packet to `take`.
    #[inline]
    pub(crate) fn split(self, mut take: impl FnMut(Packet)) {
        match self {
            Self::Packet(packet) => take(packet),
            train => train.cars().filter_map(Packet::from_bytes).for_each(take),
        }
    }
}

/// What is left of a [`Cargo`].
#[derive(Clone, Copy, Default)]
pub(super) struct Cars<'a> {
    bytes: &'a [u8],
    stride: usize,
    length: usize,
}

impl Cars<'_> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }
}

impl<'a> Iterator for Cars<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.is_empty() {
            return None;
        }
        self.bytes.split_off(..self.stride)?.get(..self.length)
    }
}
