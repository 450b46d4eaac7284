//! The machine as its card sees it: DMA and interrupts.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, fence};
use std::sync::{Arc, Mutex};

use super::page_table::PageTable;
use super::{Activity, Quirks, lock};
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
    pub activity: Activity,
}

impl Wires {
    pub(super) fn new(quirks: Quirks, activity: Activity) -> Self {
        Self {
            pages: PageTable::new(quirks.dma_above_4_gib),
            line: AtomicBool::new(false),
            messages: Mutex::default(),
            activity,
        }
    }
}

/// The card's end of the [`Wires`]. It is used with the fabric locked, and pages are unmapped under
/// the same lock, so a page that translates stays allocated until the transfer ends.
pub(super) struct Slot(pub Arc<Wires>);

/// # Safety
///
/// `memory` lies in a live allocation for the length of `into`.
#[inline(always)]
unsafe fn load(memory: *mut u8, into: &mut [u8]) {
    // SAFETY: the caller promises that, and `into` is the model's own memory.
    unsafe { memory.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    fence(Acquire);
}

/// Stores the last byte last.
///
/// # Safety
///
/// `memory` lies in a live allocation for the length of `from`.
#[inline(always)]
unsafe fn store(memory: *mut u8, from: &[u8]) {
    if let Some((&last, body)) = from.split_last() {
        // SAFETY: the caller promises that, and `from` is the model's own memory.
        unsafe {
            memory.copy_from_nonoverlapping(body.as_ptr(), body.len());
            AtomicU8::from_ptr(memory.add(body.len())).store(last, Release);
        }
    }
}

impl Bus for Slot {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), BusFault> {
        let memory = self.0.pages.span(address, into.len()).ok_or(BusFault)?;
        // SAFETY: a span is of one live allocation.
        unsafe { load(memory, into) };
        Ok(())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), BusFault> {
        self.0.activity.raise();
        let memory = self.0.pages.span(address, from.len()).ok_or(BusFault)?;
        // SAFETY: a span is of one live allocation.
        unsafe { store(memory, from) };
        Ok(())
    }

    fn read_parts(&mut self, address: u64, parts: &mut [&mut [u8]]) -> Result<(), BusFault> {
        let length = parts.iter().map(|part| part.len()).sum();
        let mut memory = self.0.pages.span(address, length).ok_or(BusFault)?;
        for part in parts {
            // SAFETY: the span has room for every part.
            unsafe { load(memory, part) };
            memory = memory.wrapping_add(part.len());
        }
        Ok(())
    }

    fn write_parts(&mut self, address: u64, parts: &[&[u8]]) -> Result<(), BusFault> {
        self.0.activity.raise();
        let length = parts.iter().map(|part| part.len()).sum();
        let mut memory = self.0.pages.span(address, length).ok_or(BusFault)?;
        for part in parts {
            // SAFETY: the span has room for every part.
            unsafe { store(memory, part) };
            memory = memory.wrapping_add(part.len());
        }
        Ok(())
    }

    fn message(&mut self, address: u64, data: u32) {
        self.0.activity.raise();
        let (message, mut pending) = (Message { address, data }, lock(&self.0.messages));
        if !pending.contains(&message) {
            pending.push(message);
        }
    }

    fn set_line(&mut self, raised: bool) {
        self.0.activity.raise();
        self.0.line.store(raised, Relaxed);
    }
}
