//! Reading a ring.

use core::ops::DerefMut;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::packet::{Contents, Seal};
use super::ring::{Cursor, EAGER_HEAD, ENABLED, HEAD, TAIL};
use super::{Faults, Forwarder, Mode, Packet, Ring, RingError, Source, Subcontext, Word};

/// How many entries are read between two reports to the writer, unless the ring is smaller.
const PUBLISH_INTERVAL: u16 = 16;

/// The side of a ring that reads. It copies each packet out before showing it, so the writer
/// cannot change one under the caller's eyes.
#[derive(Debug)]
pub struct Reader<'m, W = AtomicU32> {
    ring: Ring<'m, W>,
    scratch: &'m mut [u8],
    head: Cursor,
    eager_head: u16,
    corrupt: u32,
}

impl<'m, W: Word> Reader<'m, W> {
    /// Carries on from where the ring's last reader stopped. `scratch` is private memory of
    /// [`Layout::scratch_bytes`](super::Layout::scratch_bytes).
    pub fn new(ring: Ring<'m, W>, scratch: &'m mut [u8]) -> Result<Self, RingError> {
        let scratch = scratch.get_mut(..ring.layout.scratch_bytes());
        Ok(Self {
            scratch: scratch.ok_or(RingError::TooSmall)?,
            head: ring.load_cursor(HEAD).ok_or(RingError::Corrupt)?,
            eager_head: ring.load_buffer(EAGER_HEAD).ok_or(RingError::Corrupt)?,
            corrupt: 0,
            ring,
        })
    }

    /// The ring, whose [`drops`](Ring::drops) are what this reader has missed.
    pub fn ring(&self) -> &Ring<'m, W> {
        &self.ring
    }

    /// How often it has skipped an impossible entry or met an impossible tail. The count wraps.
    pub fn corrupt(&self) -> u32 {
        self.corrupt
    }

    /// Has the writer drop every packet, as when this subcontext shuts down, or no longer.
    pub fn set_enabled(&mut self, enabled: bool) {
        self.ring.store(ENABLED, enabled.into(), Relaxed);
    }

    /// Passes `handle` the waiting packets in order, at most one ring's worth, and counts them.
    #[inline]
    pub fn read(&mut self, mut handle: impl FnMut(&Packet<'_>)) -> usize {
        let layout = self.ring.layout;
        let interval = PUBLISH_INTERVAL.min(layout.slots.min(layout.buffers).saturating_sub(1));
        let (mut handled, mut unpublished) = (0, 0);
        for _ in 0..layout.slots {
            let Some(seal) = self.ready() else { break };
            match self.copy_entry(seal) {
                Some(packet) => {
                    handle(&packet);
                    handled += 1;
                }
                None => self.corrupt = self.corrupt.wrapping_add(1),
            }
            self.head = self.head.next(&layout);
            unpublished += 1;
            if unpublished >= interval {
                self.publish();
                unpublished = 0;
            }
        }
        if unpublished > 0 {
            self.publish();
        }
        handled
    }

    /// Reads this ring, which is that of `own`; and if that leaves it empty and `try_lock` yields
    /// the forwarder, polls the shared queue. `handle` sees each of `own`'s packets in the order in
    /// which the queue received them, some while the lock is held. Gives their number.
    pub fn take_turn<'w, S, F, G>(
        &mut self,
        own: Subcontext,
        try_lock: impl FnOnce() -> Option<G>,
        mut handle: impl FnMut(&Packet<'_>),
    ) -> Result<usize, S::Error>
    where
        S: Source,
        F: FnMut(&Packet<'_>) -> Option<Subcontext>,
        G: DerefMut<Target = Forwarder<'w, S, F, W>>,
        W: 'w,
    {
        let handled = self.read(&mut handle);
        // The last holder may have forwarded an older packet just before letting go.
        match try_lock() {
            Some(mut forwarder) if self.ready().is_none() => {
                Ok(handled + forwarder.poll(Some(own), handle)?)
            }
            _ => Ok(handled),
        }
    }

    /// The last word of the entry at the head, if the writer has finished one there.
    #[inline]
    fn ready(&mut self) -> Option<Seal> {
        let (ring, layout) = (&self.ring, &self.ring.layout);
        let at = layout.slot_at(self.head.slot) + layout.header_words() + 1;
        let seal = || Seal::from_bits(ring.load(at, Acquire));
        match layout.mode {
            Mode::Sequence => Some(seal()).filter(|seal| seal.sequence() == self.head.sequence),
            Mode::Tail => {
                let tail = ring.load_cursor(TAIL);
                self.corrupt = self.corrupt.wrapping_add(tail.is_none().into());
                (tail?.slot != self.head.slot).then(seal)
            }
        }
    }

    /// Copies out the entry at the head, unless it is impossible.
    #[inline]
    fn copy_entry(&mut self, seal: Seal) -> Option<Packet<'_>> {
        let (ring, layout) = (&self.ring, &self.ring.layout);
        let slot = layout.slot_at(self.head.slot);
        let contents = Contents::from_bits(ring.load(slot + layout.header_words(), Relaxed));
        let buffer = Some(contents.buffer()).filter(|&buffer| buffer < layout.buffers)?;
        let (header, room) = self
            .scratch
            .split_at_mut_checked(layout.header_bytes.into())?;
        ring.copy_out(slot, header);

        // Every entry says where the writer's eager tail stood, and all before that has been read.
        // So even after a skipped entry the eager ring cannot stay full.
        self.eager_head = buffer;
        let mut payload: &[u8] = &[];
        if contents.uses_buffer() {
            self.eager_head = layout.buffer_after(buffer);
            let words = usize::from(contents.length()).checked_sub(layout.header_words())?;
            let padded = room.get_mut(..words * 4)?;
            ring.copy_out(layout.buffer_at(buffer), padded);
            payload = padded.get(..padded.len().checked_sub(contents.pad().into())?)?;
        }
        Some(Packet {
            kind: contents.kind(),
            faults: Faults::from_bits_retain(seal.faults()),
            header,
            payload,
        })
    }

    #[inline]
    fn publish(&self) {
        self.ring.store(EAGER_HEAD, self.eager_head.into(), Release);
        self.ring.store_cursor(HEAD, self.head);
    }
}
