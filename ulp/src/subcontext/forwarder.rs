//! Polling the shared queue on everybody's behalf.

use core::fmt;
use core::ops::ControlFlow;
use core::sync::atomic::AtomicU32;

use super::{Packet, Word, Writer};
use crate::tools::Store;

/// The most packets that one poll takes, so that nobody holds the queue for long.
const PACKETS_PER_POLL: usize = 64;

/// One of those who share a queue: the position of its ring among a [`Forwarder`]'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Subcontext(pub u8);

/// A receive queue that subcontexts can share.
pub trait Source {
    /// Why it cannot go on.
    type Error;

    /// Passes `each` the waiting packets in order, until none is left or it breaks. The packet at
    /// which it breaks is consumed too.
    fn poll(&mut self, each: impl FnMut(&Packet<'_>) -> ControlFlow<()>)
    -> Result<(), Self::Error>;
}

/// A receive queue, a function that steers its packets, and the rings that they go to.
///
/// Between cores, keep it under any lock that has a `try_lock`; that makes each ring single-writer.
pub struct Forwarder<'m, S, F, W = AtomicU32> {
    /// The queue.
    pub source: S,
    steer: F,
    writers: Store<'m, Writer<'m, W>>,
    unsteered: u32,
}

impl<'m, S: Source, F, W: Word> Forwarder<'m, S, F, W>
where
    F: FnMut(&Packet<'_>) -> Option<Subcontext>,
{
    /// Forwards from `source` to `writers`, the first of which is subcontext 0's.
    pub fn new(source: S, writers: impl Into<Store<'m, Writer<'m, W>>>, steer: F) -> Self {
        Self {
            source,
            steer,
            writers: writers.into(),
            unsteered: 0,
        }
    }

    /// The writer of each ring, which counts that ring's drops.
    pub fn writers(&self) -> &[Writer<'m, W>] {
        &self.writers
    }

    /// How many packets were dropped because they were steered to no ring. The count wraps.
    pub fn unsteered(&self) -> u32 {
        self.unsteered
    }

    /// Takes up to 64 packets. Those of `own`, which needs no ring if it alone polls, go straight
    /// to `handle`; gives their number. A drop ends the poll, so that the ring's reader has time to
    /// catch up while later packets wait in the queue.
    pub fn poll(
        &mut self,
        own: Option<Subcontext>,
        mut handle: impl FnMut(&Packet<'_>),
    ) -> Result<usize, S::Error> {
        let (mut taken, mut handled) = (0, 0);
        self.source.poll(|packet| {
            let to = (self.steer)(packet);
            if to.is_some() && to == own {
                handle(packet);
                handled += 1;
            } else if let Some(writer) = to.and_then(|to| self.writers.get_mut(usize::from(to.0))) {
                if writer.append(packet).is_err() {
                    return ControlFlow::Break(());
                }
            } else {
                self.unsteered = self.unsteered.wrapping_add(1);
            }
            taken += 1;
            match taken {
                PACKETS_PER_POLL.. => ControlFlow::Break(()),
                _ => ControlFlow::Continue(()),
            }
        })?;
        Ok(handled)
    }
}

impl<S, F, W> fmt::Debug for Forwarder<'_, S, F, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forwarder").finish_non_exhaustive()
    }
}
