//! Management datagrams that wait for the caller.

use tavor_ib::mad;
use tavor_ib::verbs::MadAddress;

use crate::records::{Carver, Records};

struct Letter {
    /// Unless its place is empty.
    from: Option<MadAddress>,
    mad: [u8; mad::SIZE],
}

/// A bounded queue. When it is full, new datagrams are counted and lost, as they may be on the wire.
#[derive(Debug)]
pub(super) struct Inbox {
    letters: Records<Letter>,
    oldest: usize,
    next: usize,
    /// How many it has had no room for.
    pub(super) lost: u32,
}

impl Inbox {
    pub(super) fn bytes(capacity: usize) -> usize {
        Records::<Letter>::bytes(capacity)
    }

    pub(super) fn new(carver: &mut Carver, capacity: usize) -> Self {
        Self {
            letters: carver.take(capacity, |_| {
                const {
                    Letter {
                        from: None,
                        mad: [0; _],
                    }
                }
            }),
            oldest: 0,
            next: 0,
            lost: 0,
        }
    }

    pub(super) fn push(&mut self, from: &MadAddress, mad: &[u8; mad::SIZE]) {
        if let Some(place @ Letter { from: None, .. }) = self.letters.get_mut(self.next) {
            place.from = Some(*from);
            place.mad = *mad;
            self.next = self.after(self.next);
        } else {
            self.lost = self.lost.wrapping_add(1);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self, into: &mut [u8; mad::SIZE]) -> Option<MadAddress> {
        let place = self.letters.get_mut(self.oldest)?;
        let from = place.from.take()?;
        *into = place.mad;
        self.oldest = self.after(self.oldest);
        Some(from)
    }

    fn after(&self, index: usize) -> usize {
        if index + 1 == self.letters.len() {
            0
        } else {
            index + 1
        }
    }
}
