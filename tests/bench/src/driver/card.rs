//! As much of a card as both drivers' data paths need: it reads what they post, and completes it.
//!
//! It goes by the chip's offsets and not by the driver's codecs, so that those are checked too.

use std::cell::RefCell;

const CQE_BYTES: usize = 32;
const CARD_OWNED: u32 = 0x80;

thread_local! {
    static REGIONS: RefCell<Vec<Region>> = const { RefCell::new(Vec::new()) };
}

/// Memory that a driver has registered. Neither ever frees any.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub key: u32,
    pub domain: u32,
    /// The address of its first byte under its key.
    pub start: u64,
    pub memory: *mut [u8],
}

impl Region {
    /// # Safety
    ///
    /// The memory is aligned to four bytes, and stays allocated.
    pub unsafe fn register(self) {
        REGIONS.with_borrow_mut(|regions| regions.push(self));
    }

    pub fn latest() -> Self {
        REGIONS.with_borrow(|regions| *regions.last().expect("something is registered"))
    }

    pub fn with_key(key: u32) -> Option<Self> {
        REGIONS.with_borrow(|regions| regions.iter().rfind(|it| it.key == key).copied())
    }

    /// The big-endian word at `address`.
    pub fn word(&self, address: u64) -> u32 {
        // SAFETY: the place is within live memory.
        u32::from_be(unsafe { self.place(address).read_volatile() })
    }

    fn place(&self, address: u64) -> *mut u32 {
        let offset = (address - self.start) as usize;
        assert!(offset.is_multiple_of(4) && offset + 4 <= self.memory.len());
        self.memory.cast::<u32>().wrapping_byte_add(offset)
    }
}

/// A doorbell, by its offset in the page. The first two also name a queue pair's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bell {
    Send = 0x10,
    Receive = 0x18,
    Cq = 0x20,
}

/// One driver's doorbell page and completion queue.
pub struct Card {
    page: *mut u8,
    cq: Region,
    produced: usize,
}

impl Card {
    /// # Safety
    ///
    /// `page` is a page that stays mapped.
    pub unsafe fn new(page: *mut u8, cq: Region) -> Self {
        let produced = 0;
        Self { page, cq, produced }
    }

    /// The two words last written to a doorbell, unless it has not been rung since the last call.
    pub fn take(&mut self, bell: Bell) -> Option<[u32; 2]> {
        let place = self.page.wrapping_add(bell as usize).cast::<[u32; 2]>();
        // SAFETY: every doorbell is within the page.
        let words = unsafe { place.replace([0; 2]) };
        (words != [0; 2]).then(|| words.map(u32::from_be))
    }

    /// Reports that a queue has sent or received `length` bytes with the WQE at `address`.
    pub fn complete(&mut self, qpn: u32, queue: Bell, address: u32, length: u32) {
        let offset = self.produced * CQE_BYTES % self.cq.memory.len();
        let entry = self.cq.start + offset as u64;
        assert!(self.cq.word(entry + 28) & CARD_OWNED != 0, "CQ overrun");
        let last = match queue {
            Bell::Send => 0x0a80_0000,
            _ => 0x0400_0000,
        };
        let words = [qpn, 0, 0, 0, 0, length, address, last];
        for (address, word) in (entry..).step_by(4).zip(words) {
            // SAFETY: the place is within live memory, and the entry is the card's.
            unsafe { self.cq.place(address).write_volatile(word.to_be()) };
        }
        self.produced += 1;
    }
}

/// The WQE that a doorbell's first word, or a link's, names.
pub fn wqe_address(word: u32) -> u32 {
    word & !0x3f
}
