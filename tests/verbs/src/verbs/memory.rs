//! Registered memory.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use super::{Card, done, made};
use crate::sys::*;

pub const EVERY_RIGHT: u32 = IBV_ACCESS_LOCAL_WRITE
    | IBV_ACCESS_REMOTE_WRITE
    | IBV_ACCESS_REMOTE_READ
    | IBV_ACCESS_REMOTE_ATOMIC;

/// Bytes that differ with `seed` and do not repeat at any packet or page size.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let byte = |index: usize| ((index + (seed << 24) + 1).wrapping_mul(0x9e37_79b1) >> 19) as u8;
    (0..length).map(byte).collect()
}

/// A region that starts as zeros. The card may write it at any time, so it is only ever copied.
pub struct Memory {
    region: *mut ibv_mr,
    bytes: Box<[Cell<u8>]>,
    _card: Rc<Card>,
}

impl Memory {
    pub fn new(card: &Rc<Card>, length: usize, access: u32) -> Self {
        let bytes = vec![Cell::new(0); length].into_boxed_slice();
        let start = bytes.as_ptr().cast_mut().cast();
        Self {
            // SAFETY: the bytes stay where they are until the region is gone.
            region: made(unsafe { ibv_reg_mr(card.pd, start, length, access as i32) }),
            bytes,
            _card: card.clone(),
        }
    }

    /// The entry for a range, which may lie outside. Its key is the remote key too.
    pub fn part(&self, range: Range<usize>) -> ibv_sge {
        ibv_sge {
            addr: (self.bytes.as_ptr().addr() + range.start) as u64,
            length: range.len() as u32,
            // SAFETY: the region is live.
            lkey: unsafe { (*self.region).lkey },
        }
    }

    /// Stores `bytes` at `offset`, and returns their entry.
    pub fn put(&self, offset: usize, bytes: &[u8]) -> ibv_sge {
        let range = offset..offset + bytes.len();
        for (cell, byte) in self.bytes[range.clone()].iter().zip(bytes) {
            cell.set(*byte);
        }
        self.part(range)
    }

    pub fn get(&self, range: Range<usize>) -> Vec<u8> {
        self.bytes[range].iter().map(Cell::get).collect()
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.get(offset..offset + 8).try_into().unwrap())
    }

    #[track_caller]
    pub fn expect(&self, offset: usize, bytes: &[u8]) {
        let found = self.get(offset..offset + bytes.len());
        let wrong = found
            .iter()
            .zip(bytes)
            .position(|(found, wanted)| found != wanted);
        assert_eq!(
            wrong,
            None,
            "the first wrong byte of {} at {offset}",
            bytes.len()
        );
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was registered, and is deregistered once, before its bytes are freed.
        done(unsafe { ibv_dereg_mr(self.region) });
    }
}
