//! Fetching a WQE, and moving data through its gather or scatter list.

use tavor_hca::hw::control::Pd;
use tavor_hca::hw::queue::{DataSegment, InlineHeader, Link, WqeAddress, WqeHeader, WqeSize};
use tavor_ib::verbs::Status;
use zerocopy::FromBytes;

use crate::chip::engine::Engine;
use crate::chip::memory::{Access, Right};
use crate::chip::{Object, Rule};

/// Where a queue's WQEs are, and whose they are.
#[derive(Clone, Copy)]
pub(crate) struct WqeSource {
    pub object: Object,
    pub pd: Pd,
    pub key: u32,
    /// Bits 63:32 of every address.
    pub base: u32,
    /// How many bytes at the start of a WQE software may change after posting it.
    pub mutable: u8,
}

/// A WQE that the card owns.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    pub address: WqeAddress,
    pub size: WqeSize,
    /// Of its contents when its doorbell rang.
    digest: u32,
}

impl WqeSource {
    /// A send's link is written when its successor is posted.
    pub(crate) const SEND_MUTABLE: u8 = 8;
    /// Drivers also keep free lists in the header of a receive.
    pub(crate) const RECEIVE_MUTABLE: u8 = 16;

    #[inline]
    fn place(&self, wqe: WqeAddress) -> (Access, u64) {
        let access = Access {
            key: self.key,
            pd: self.pd,
            right: Right::LocalRead,
        };
        (access, u64::from(self.base) << 32 | u64::from(wqe.get()))
    }

    pub(crate) fn holds(&self, engine: &Engine, wqe: WqeAddress) -> bool {
        let (access, address) = self.place(wqe);
        engine.memory.allows(access, address, WqeSize::UNIT as u64)
    }

    #[inline]
    fn read(&self, engine: &mut Engine, wqe: WqeAddress, into: &mut [u8]) -> Option<()> {
        let (access, address) = self.place(wqe);
        let result = engine.memory.read(access, address, into);
        (result.map_err(|denied| engine.log.queue_denied(self.object, address, denied))).ok()
    }

    #[inline]
    pub(crate) fn link_of(&self, engine: &mut Engine, wqe: WqeAddress) -> Option<Link> {
        let mut bytes = [0; 8];
        self.read(engine, wqe, &mut bytes)?;
        Some(Link::decode(zerocopy::transmute!(bytes)))
    }

    /// Reads a WQE into `bytes` and returns its digest.
    #[inline]
    fn fetch(
        &self,
        engine: &mut Engine,
        address: WqeAddress,
        size: WqeSize,
        bytes: &mut Vec<u8>,
    ) -> Option<u32> {
        if size == WqeSize::NONE {
            engine
                .log
                .violate(self.object, Rule::BrokenChain(address.get()));
            return None;
        }
        bytes.resize(size.bytes(), 0);
        self.read(engine, address, bytes)?;
        let words = bytes[self.mutable.into()..].as_chunks().0.iter();
        let digest = words.fold(0u64, |digest, word| {
            (digest.rotate_left(29) ^ u64::from_le_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        Some((digest >> 32) as u32)
    }

    /// Takes note of a WQE as its doorbell rings, and returns its link too, if it can be read.
    #[inline]
    pub(crate) fn record(
        &self,
        engine: &mut Engine,
        address: WqeAddress,
        size: WqeSize,
    ) -> (Posted, Option<Link>) {
        let mut bytes = std::mem::take(&mut engine.scratch);
        let digest = self.fetch(engine, address, size, &mut bytes);
        let header = digest.and_then(|_| WqeHeader::ref_from_prefix(&bytes).ok());
        let link = header.map(|(header, _)| Link::decode(header.link));
        engine.scratch = bytes;
        let posted = Posted {
            address,
            size,
            digest: digest.unwrap_or(0),
        };
        (posted, link)
    }
}

/// A run of a list.
enum Piece {
    Inline(usize),
    Memory { key: u32, address: u64 },
}

/// A copy of the WQE being worked on, with a position in its list.
#[derive(Default)]
pub(crate) struct Wqe {
    bytes: Vec<u8>,
    /// The offset of the current segment, and how much of its data is behind us.
    segment: usize,
    used: u32,
}

impl Wqe {
    #[inline]
    pub(crate) fn load(
        &mut self,
        engine: &mut Engine,
        source: &WqeSource,
        posted: Posted,
    ) -> Result<(), Status> {
        let digest = source.fetch(engine, posted.address, posted.size, &mut self.bytes);
        if digest.ok_or(Status::LocalQpOperation)? != posted.digest {
            let rule = Rule::WqeChanged(posted.address.get());
            engine.log.violate(source.object, rule);
        }
        Ok(())
    }

    /// The segment at `offset`, or zeros if the WQE ends before it does.
    #[inline]
    pub(crate) fn get<T: FromBytes>(&self, offset: usize) -> T {
        let rest = self.bytes.get(offset..).unwrap_or_default();
        T::read_from_prefix(rest).map_or_else(|_| T::new_zeroed(), |(segment, _)| segment)
    }

    /// Starts on the gather list at `offset`, and returns the length of its data.
    #[inline]
    pub(crate) fn open_gather(&mut self, mut offset: usize) -> Result<u64, Status> {
        (self.segment, self.used) = (offset, 0);
        let mut total = 0;
        while offset < self.bytes.len() {
            let (_, length, size) = self.piece_at(offset);
            total += u64::from(length);
            offset += size;
        }
        (offset == self.bytes.len())
            .then_some(total)
            .ok_or(Status::LocalQpOperation)
    }

    /// Starts on the scatter list at `offset`, and returns its room.
    #[inline]
    pub(crate) fn open_scatter(&mut self, offset: usize) -> Result<u64, Status> {
        (self.segment, self.used) = (offset, 0);
        let list = self.bytes.get(offset..).ok_or(Status::LocalQpOperation)?;
        let segments = <[DataSegment]>::ref_from_bytes(list).or(Err(Status::LocalQpOperation))?;
        let mut segments = segments.iter().take_while(|segment| !segment.is_end());
        segments.try_fold(0, |total, segment| {
            match InlineHeader::decode(segment.length) {
                None => Ok(total + u64::from(segment.bytes())),
                Some(_) => Err(Status::LocalQpOperation),
            }
        })
    }

    /// The segment at `offset`: where its data is, how much there is, and its own size.
    #[inline(always)]
    fn piece_at(&self, offset: usize) -> (Piece, u32, usize) {
        let segment: DataSegment = self.get(offset);
        if let Some(inline) = InlineHeader::decode(segment.length) {
            let piece = Piece::Inline(offset + InlineHeader::SIZE);
            return (piece, inline.length.into(), inline.segment_bytes());
        }
        let (key, address) = (segment.key.get(), segment.address.get());
        (
            Piece::Memory { key, address },
            segment.bytes(),
            WqeSize::UNIT,
        )
    }

    /// Moves over the next run of at most `wanted` bytes, and returns it with its length.
    #[inline(always)]
    fn next_piece(&mut self, wanted: usize) -> (Piece, usize) {
        let (piece, length, size) = self.piece_at(self.segment);
        let (used, count) = (self.used, wanted.min((length - self.used) as usize));
        self.used += count as u32;
        if self.used == length {
            (self.segment, self.used) = (self.segment + size, 0);
        }
        let piece = match piece {
            Piece::Inline(offset) => Piece::Inline(offset + used as usize),
            Piece::Memory { key, address } => Piece::Memory {
                key,
                address: address.wrapping_add(used.into()),
            },
        };
        (piece, count)
    }

    #[inline]
    pub(crate) fn skip(&mut self, mut bytes: usize) {
        while bytes > 0 {
            bytes -= self.next_piece(bytes).1;
        }
    }

    /// Fills `into` from the gather list.
    #[inline]
    pub(crate) fn gather(
        &mut self,
        engine: &mut Engine,
        source: &WqeSource,
        mut into: &mut [u8],
    ) -> Result<(), Status> {
        while !into.is_empty() {
            let (piece, count) = self.next_piece(into.len());
            let (part, rest) = into.split_at_mut(count);
            match piece {
                Piece::Inline(offset) => part.copy_from_slice(&self.bytes[offset..][..count]),
                Piece::Memory { key, address } => {
                    let (pd, right) = (source.pd, Right::LocalRead);
                    let result = engine.memory.read(Access { key, pd, right }, address, part);
                    engine
                        .log
                        .transfer(source.object, result)
                        .ok_or(Status::LocalProtection)?;
                }
            }
            into = rest;
        }
        Ok(())
    }

    /// Stores `from` through the scatter list.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        engine: &mut Engine,
        source: &WqeSource,
        mut from: &[u8],
    ) -> Result<(), Status> {
        while !from.is_empty() {
            let (Piece::Memory { key, address }, count) = self.next_piece(from.len()) else {
                return Err(Status::LocalQpOperation);
            };
            let (part, rest) = from.split_at(count);
            let (pd, right) = (source.pd, Right::LocalWrite);
            let result = engine
                .memory
                .write(Access { key, pd, right }, address, part);
            engine
                .log
                .transfer(source.object, result)
                .ok_or(Status::LocalProtection)?;
            from = rest;
        }
        Ok(())
    }
}
