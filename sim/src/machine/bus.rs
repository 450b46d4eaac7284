//! The machine as its card sees it: DMA and interrupts.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Mutex};

use tavor_hca::platform::PAGE_SIZE;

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

impl Slot {
    #[cold]
    fn read_pages(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        pages(address, into.len())?.try_for_each(|(at, part)| self.read(at, &mut into[part]))
    }

    #[cold]
    fn write_pages(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        pages(address, from.len())?.try_for_each(|(at, part)| self.write(at, &from[part]))
    }
}

/// Splits a transfer where pages end, into each part's address and its range in the transfer.
/// One that lies in a single page has failed already.
fn pages(
    address: u64,
    length: usize,
) -> Result<impl Iterator<Item = (u64, Range<usize>)>, BusFault> {
    let skew = address as usize % PAGE_SIZE;
    let parts = (0..skew + length).step_by(PAGE_SIZE).map(move |start| {
        let part = start.saturating_sub(skew)..length.min(start + PAGE_SIZE - skew);
        (address.wrapping_add(part.start as u64), part)
    });
    (skew + length > PAGE_SIZE).then_some(parts).ok_or(BusFault)
}

impl Bus for Slot {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        let Some(memory) = self.0.pages.span(address, into.len()) else {
            return self.read_pages(address, into);
        };
        // SAFETY: the bytes lie within a live allocation, and `into` is the model's own memory.
        unsafe { (memory.as_ptr()).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        fence(Acquire);
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        self.0.activity.store(true, Relaxed);
        let Some(memory) = self.0.pages.span(address, from.len()) else {
            return self.write_pages(address, from);
        };
        if let Some((&last, body)) = from.split_last() {
            // SAFETY: the bytes lie within a live allocation, and `from` is the model's own memory.
            unsafe {
                memory
                    .as_ptr()
                    .copy_from_nonoverlapping(body.as_ptr(), body.len());
                AtomicU8::from_ptr(memory.as_ptr().add(body.len())).store(last, Release);
            }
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
