//! The machine as its card sees it: DMA and interrupts.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Mutex};

use super::page_table::PageTable;
use super::{Quirks, lock};
use crate::chip::{Bus, BusFault};

/// An MSI-X message, as the driver programmed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// Where it was written.
    pub address: u64,
    /// What was written.
    pub data: u32,
}

/// What a card and its machine share.
pub(super) struct Wires {
    pub pages: PageTable,
    pub line: AtomicBool,
    pub messages: Mutex<Vec<Message>>,
    activity: AtomicBool,
}

impl Wires {
    pub(super) fn new(quirks: Quirks) -> Self {
        Self {
            pages: PageTable::new(quirks.dma_above_4_gib),
            line: AtomicBool::new(false),
            messages: Mutex::default(),
            activity: AtomicBool::new(false),
        }
    }

    /// Call with the fabric locked, so that the card cannot act between the load and the store.
    #[inline]
    pub(super) fn take_activity(&self) -> bool {
        let active = self.activity.load(Relaxed);
        self.activity.store(false, Relaxed);
        active
    }
}

/// The card's end of the [`Wires`]. It is used with the fabric locked, and pages are unmapped under
/// the same lock, so a page that translates stays allocated until the transfer ends.
pub(super) struct Slot(pub Arc<Wires>);

impl Bus for Slot {
    fn read(&mut self, mut address: u64, mut into: &mut [u8]) -> Result<(), BusFault> {
        while !into.is_empty() {
            let (memory, room) = self.0.pages.translate(address).ok_or(BusFault)?;
            let (run, rest) = into.split_at_mut(room.min(into.len()));
            // SAFETY: the run lies within a live page, and `into` is the model's own memory.
            unsafe {
                memory
                    .as_ptr()
                    .copy_to_nonoverlapping(run.as_mut_ptr(), run.len())
            };
            (address, into) = (address + room as u64, rest);
        }
        fence(Acquire);
        Ok(())
    }

    fn write(&mut self, mut address: u64, mut from: &[u8]) -> Result<(), BusFault> {
        self.0.activity.store(true, Relaxed);
        while let Some((&last, body)) = from.split_last() {
            let (memory, room) = self.0.pages.translate(address).ok_or(BusFault)?;
            let (memory, length) = (memory.as_ptr(), room.min(body.len()));
            // SAFETY: `length` bytes lie within a live page, and `from` is the model's own memory.
            unsafe { memory.copy_from_nonoverlapping(body.as_ptr(), length) };
            if length < room {
                // SAFETY: the byte after them lies within that page too.
                unsafe { AtomicU8::from_ptr(memory.add(length)) }.store(last, Release);
                break;
            }
            (address, from) = (address + room as u64, &from[room..]);
        }
        Ok(())
    }

    fn message(&mut self, address: u64, data: u32) {
        self.0.activity.store(true, Relaxed);
        let (message, mut pending) = (Message { address, data }, lock(&self.0.messages));
        if !pending.contains(&message) {
            pending.push(message);
        }
    }

    fn set_line(&mut self, raised: bool) {
        self.0.activity.store(true, Relaxed);
        self.0.line.store(raised, Relaxed);
    }
}
