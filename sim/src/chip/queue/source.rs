//! Fetching a WQE, and noticing if it changes while the card owns it.

use tavor_hca::hw::control::Pd;
use tavor_hca::hw::queue::{Link, WqeAddress, WqeHeader, WqeSize};
use zerocopy::FromBytes;

use crate::chip::checker::Log;
use crate::chip::engine::Engine;
use crate::chip::memory::{Access, Memory, Right};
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
    pub(super) digest: u32,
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

    #[inline(always)]
    fn read(
        &self,
        memory: &mut Memory,
        log: &mut Log,
        wqe: WqeAddress,
        into: &mut [u8],
    ) -> Option<()> {
        let (access, address) = self.place(wqe);
        let result = memory.read(access, address, into);
        (result.map_err(|denied| log.queue_denied(self.object, address, denied))).ok()
    }

    #[inline]
    pub(crate) fn link_of(&self, engine: &mut Engine, wqe: WqeAddress) -> Option<Link> {
        let mut bytes = [0; 8];
        self.read(&mut engine.memory, &mut engine.log, wqe, &mut bytes)?;
        Some(Link::decode(zerocopy::transmute!(bytes)))
    }

    /// Reads a WQE of the length of `bytes`, and returns its digest.
    #[inline(always)]
    pub(super) fn fetch(
        &self,
        memory: &mut Memory,
        log: &mut Log,
        address: WqeAddress,
        bytes: &mut [u8],
    ) -> Option<u32> {
        if bytes.is_empty() {
            log.violate(self.object, Rule::BrokenChain(address.get()));
            return None;
        }
        self.read(memory, log, address, bytes)?;
        let mut words = bytes.get(self.mutable.into()..)?;
        let mut digest = 0u64;
        while let Some((word, rest)) = words.split_first_chunk() {
            digest = (digest.rotate_left(29) ^ u64::from_le_bytes(*word))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            words = rest;
        }
        Some((digest >> 32) as u32)
    }

    /// Takes note of a WQE as its doorbell rings, and returns its link too, if it can be read.
    #[inline(always)]
    pub(crate) fn record(
        &self,
        engine: &mut Engine,
        address: WqeAddress,
        size: WqeSize,
    ) -> (Posted, Option<Link>) {
        let bytes = &mut engine.scratch[..size.bytes()];
        let digest = self.fetch(&mut engine.memory, &mut engine.log, address, bytes);
        let header = digest.and_then(|_| WqeHeader::ref_from_prefix(bytes).ok());
        let posted = Posted {
            address,
            size,
            digest: digest.unwrap_or(0),
        };
        (posted, header.map(|(header, _)| Link::decode(header.link)))
    }
}
