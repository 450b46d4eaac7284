//! Appending to a ring.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::packet::{Contents, Seal};
use super::ring::{Cursor, DROPS, EAGER_HEAD, EAGER_TAIL, ENABLED, HEAD, TAIL};
use super::{Faults, Kind, Packet, Ring, RingError, Word};

/// What a ring could not take. Recovery is for the protocol above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Dropped {
    /// The packet, as the reader has disabled the ring.
    #[error("the ring is disabled")]
    Disabled,
    /// The packet, as no slot is free.
    #[error("the ring is full")]
    Full,
    /// The payload, as no eager buffer is free. The header went, with [`Faults::OVERFLOW`].
    #[error("every eager buffer is in use")]
    Overflow,
    /// What did not fit. A header that did went, with [`Faults::TOO_LONG`].
    #[error("the packet is too long for the ring")]
    TooLong,
    /// The packet, as the reader's position is impossible.
    #[error("the ring is corrupt")]
    Corrupt,
}

/// How often each kind of [`Dropped`] has happened to a ring. The counts wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Drops {
    /// [`Dropped::Disabled`].
    pub disabled: u32,
    /// [`Dropped::Full`].
    pub full: u32,
    /// [`Dropped::Overflow`].
    pub overflow: u32,
    /// [`Dropped::TooLong`].
    pub too_long: u32,
    /// [`Dropped::Corrupt`].
    pub corrupt: u32,
}

impl Drops {
    pub(super) fn from_fn(count: impl Fn(Dropped) -> u32) -> Self {
        Self {
            disabled: count(Dropped::Disabled),
            full: count(Dropped::Full),
            overflow: count(Dropped::Overflow),
            too_long: count(Dropped::TooLong),
            corrupt: count(Dropped::Corrupt),
        }
    }

    fn of(&mut self, dropped: Dropped) -> &mut u32 {
        match dropped {
            Dropped::Disabled => &mut self.disabled,
            Dropped::Full => &mut self.full,
            Dropped::Overflow => &mut self.overflow,
            Dropped::TooLong => &mut self.too_long,
            Dropped::Corrupt => &mut self.corrupt,
        }
    }
}

/// The side of a ring that appends. It never waits, and keeps its own position and counts, so a
/// reader that stalls or scribbles harms only itself.
#[derive(Debug)]
pub struct Writer<'m, W = AtomicU32> {
    ring: Ring<'m, W>,
    tail: Cursor,
    eager_tail: u16,
    drops: Drops,
}

impl<'m, W: Word> Writer<'m, W> {
    /// Carries on from where the ring's last writer stopped.
    pub fn new(ring: Ring<'m, W>) -> Result<Self, RingError> {
        Ok(Self {
            tail: ring.load_cursor(TAIL).ok_or(RingError::Corrupt)?,
            eager_tail: ring.load_buffer(EAGER_TAIL).ok_or(RingError::Corrupt)?,
            drops: ring.drops(),
            ring,
        })
    }

    /// What has been dropped.
    pub fn drops(&self) -> Drops {
        self.drops
    }

    /// Copies a packet into the ring, or counts and says what of it was dropped.
    #[inline]
    pub fn append(&mut self, packet: &Packet<'_>) -> Result<(), Dropped> {
        self.place(packet).inspect_err(|&dropped| {
            let count = self.drops.of(dropped);
            *count = count.wrapping_add(1);
            self.ring.store(DROPS + dropped as usize, *count, Relaxed);
        })
    }

    #[inline]
    fn place(&mut self, packet: &Packet<'_>) -> Result<(), Dropped> {
        let (ring, layout) = (&self.ring, &self.ring.layout);
        if ring.load(ENABLED, Relaxed) == 0 {
            return Err(Dropped::Disabled);
        }
        if packet.header.len() > layout.header_bytes.into() {
            return Err(Dropped::TooLong);
        }
        let next = self.tail.next(layout);
        if next.slot == ring.load_cursor(HEAD).ok_or(Dropped::Corrupt)?.slot {
            return Err(Dropped::Full);
        }

        let (payload, mut faults, mut outcome) = (packet.payload, packet.faults, Ok(()));
        let mut contents = Contents::new()
            .with_kind(packet.kind)
            .with_length(layout.header_bytes / 4)
            .with_buffer(self.eager_tail);
        if packet.kind == Kind::Eager && !payload.is_empty() {
            let next_buffer = layout.buffer_after(self.eager_tail);
            if payload.len() > layout.buffer_bytes.into() {
                (faults, outcome) = (faults | Faults::TOO_LONG, Err(Dropped::TooLong));
            } else if next_buffer == ring.load_buffer(EAGER_HEAD).ok_or(Dropped::Corrupt)? {
                (faults, outcome) = (faults | Faults::OVERFLOW, Err(Dropped::Overflow));
            } else {
                let words = payload.len().div_ceil(4);
                ring.copy_in(layout.buffer_at(self.eager_tail), words, payload);
                contents = contents
                    .with_uses_buffer(true)
                    .with_length((layout.header_words() + words) as u16)
                    .with_pad(payload.len().wrapping_neg() as u16);
                self.eager_tail = next_buffer;
                ring.store(EAGER_TAIL, next_buffer.into(), Release);
            }
        }

        let (slot, header_words) = (layout.slot_at(self.tail.slot), layout.header_words());
        let seal = Seal::new()
            .with_sequence(self.tail.sequence)
            .with_faults(faults.bits());
        ring.copy_in(slot, header_words, packet.header);
        ring.store(slot + header_words, contents.into_bits(), Relaxed);
        ring.store(slot + header_words + 1, seal.into_bits(), Release);
        ring.store_cursor(TAIL, next);
        self.tail = next;
        outcome
    }
}
