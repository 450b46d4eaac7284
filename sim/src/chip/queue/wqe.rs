//! Moving data through a WQE's gather or scatter list.

use tavor_hca::hw::queue::{DataSegment, InlineHeader, WqeSize};
use tavor_ib::verbs::Status;
use zerocopy::FromBytes;

use super::{Posted, WqeSource};
use crate::chip::Rule;
use crate::chip::engine::Engine;
use crate::chip::memory::{Access, Extent, Right};

/// A run of a list.
#[derive(Clone, Copy, Default)]
struct Piece {
    /// `None` if the data is inline, and `address` is its offset in the WQE.
    key: Option<u32>,
    address: u64,
    length: u32,
}

/// A copy of the WQE being worked on, with a position in its list.
#[derive(Default)]
pub(crate) struct Wqe {
    bytes: Vec<u8>,
    /// What is left of the current segment, and the offset of the next.
    rest: Piece,
    next: usize,
}

impl Wqe {
    #[inline]
    pub(crate) fn load(
        &mut self,
        engine: &mut Engine,
        source: &WqeSource,
        posted: Posted,
    ) -> Result<(), Status> {
        self.bytes.resize(posted.size.bytes(), 0);
        let digest = source.fetch(
            &mut engine.memory,
            &mut engine.log,
            posted.address,
            &mut self.bytes,
        );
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
        (self.next, self.rest.length) = (offset, 0);
        let mut total = 0;
        while offset < self.bytes.len() {
            let (piece, size) = self.piece_at(offset);
            total += u64::from(piece.length);
            offset += size;
        }
        (offset == self.bytes.len())
            .then_some(total)
            .ok_or(Status::LocalQpOperation)
    }

    /// Starts on the scatter list at `offset`, and returns its room.
    #[inline]
    pub(crate) fn open_scatter(&mut self, offset: usize) -> Result<u64, Status> {
        (self.next, self.rest.length) = (offset, 0);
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

    /// The data of the segment at `offset`, and the segment's own size.
    #[inline(always)]
    fn piece_at(&self, offset: usize) -> (Piece, usize) {
        let segment: DataSegment = self.get(offset);
        if let Some(inline) = InlineHeader::decode(segment.length) {
            let piece = Piece {
                key: None,
                address: (offset + InlineHeader::SIZE) as u64,
                length: inline.length.into(),
            };
            return (piece, inline.segment_bytes());
        }
        let piece = Piece {
            key: Some(segment.key.get()),
            address: segment.address.get(),
            length: segment.bytes(),
        };
        (piece, WqeSize::UNIT)
    }

    /// Moves over the next run of at most `wanted` bytes, and returns it.
    #[inline(always)]
    fn next_piece(&mut self, wanted: usize) -> Piece {
        if self.rest.length == 0 {
            let (piece, size) = self.piece_at(self.next);
            (self.rest, self.next) = (piece, self.next + size);
        }
        let length = wanted.min(self.rest.length as usize) as u32;
        let piece = Piece {
            length,
            ..self.rest
        };
        self.rest.address = piece.address.wrapping_add(length.into());
        self.rest.length -= length;
        piece
    }

    #[inline]
    pub(crate) fn skip(&mut self, mut bytes: usize) {
        while bytes > 0 {
            bytes -= self.next_piece(bytes).length as usize;
        }
    }

    /// Where up to `wanted` more bytes of the list are. It does not move over them.
    #[inline]
    pub(crate) fn ahead(
        &mut self,
        engine: &mut Engine,
        source: &WqeSource,
        right: Right,
        wanted: usize,
    ) -> Extent {
        let (pd, Piece { key, address, .. }) = (source.pd, self.next_piece(0));
        let wanted = wanted.min(self.rest.length as usize);
        key.map_or_else(Extent::default, |key| {
            engine
                .memory
                .extent(Access { key, pd, right }, address, wanted)
        })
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
            let Piece {
                key,
                address,
                length,
            } = self.next_piece(into.len());
            let (part, rest) = into.split_at_mut(length as usize);
            if let Some(key) = key {
                let (pd, right) = (source.pd, Right::LocalRead);
                let result = engine.memory.read(Access { key, pd, right }, address, part);
                (engine.log.transfer(source.object, result)).ok_or(Status::LocalProtection)?;
            } else {
                part.copy_from_slice(&self.bytes[address as usize..][..part.len()]);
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
            let Piece {
                key,
                address,
                length,
            } = self.next_piece(from.len());
            let (part, rest) = from.split_at(length as usize);
            let (key, pd, right) = (
                key.ok_or(Status::LocalQpOperation)?,
                source.pd,
                Right::LocalWrite,
            );
            let result = engine
                .memory
                .write(Access { key, pd, right }, address, part);
            (engine.log.transfer(source.object, result)).ok_or(Status::LocalProtection)?;
            from = rest;
        }
        Ok(())
    }
}
