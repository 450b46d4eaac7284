//! The interrupt handler's part of the card.

use core::ops::Range;

use tavor_ib::CqNumber;

use super::event_queue::EventQueue;
use crate::card::Registers;
use crate::hw::control::{EqNumber, Eqe, register};
use crate::platform::Mapping;

/// Who has work after an interrupt: the caller of [`Hca::poll_event`](crate::Hca::poll_event), or
/// that of the completion queue for which [`Group::wake`](crate::Group::wake) gives this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Wake(pub(crate) u16);

impl Wake {
    /// The caller of [`Hca::poll_event`](crate::Hca::poll_event).
    pub const CONTROL: Self = Self(0);

    /// A number from 0 to the profile's count of completion queues, to index a table with.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// All that an interrupt handler needs, from [`Hca::take_interrupts`](crate::Hca::take_interrupts).
///
/// It has a doorbell page and an event queue of its own, so it needs no lock that other code holds.
#[derive(Debug)]
pub struct Interrupts<M> {
    pub(super) queue: EventQueue<M>,
    pub(super) registers: Registers<M>,
    pub(super) control: EqNumber,
    pub(super) pin: u8,
    /// The numbers of the card's completion queues.
    pub(super) cqs: Range<u32>,
}

impl<M: Mapping> Interrupts<M> {
    /// Handles the INTx line, telling `wake` who has work. Says whether the card had raised it, for
    /// a line that is shared.
    pub fn handle_line(&mut self, mut wake: impl FnMut(Wake)) -> bool {
        // Lowering the line first means that a later event raises it again.
        let (offset, bit) = register::bit(register::CLEAR_INTERRUPT, self.pin);
        self.registers.write(offset, bit);
        let (offset, completion) = register::bit(register::ECR, self.queue.number.0);
        let (clear, control) = register::bit(register::CLEAR_ECR, self.control.0);
        let causes = self.registers.read(offset);
        if causes == u32::MAX {
            // The card has vanished, which the control path will find.
            wake(Wake::CONTROL);
            return false;
        }
        let causes = causes & (completion | control);
        if causes != 0 {
            self.registers.write(clear, causes);
        }
        if causes & control != 0 {
            wake(Wake::CONTROL);
        }
        if causes & completion != 0 {
            self.wake_completions(&mut wake);
        }
        causes != 0
    }

    /// Handles the MSI-X completion message, telling `wake` who has work. The control message needs
    /// no handling: it just means [`Wake::CONTROL`].
    ///
    /// The work is bounded. If events keep coming, the card interrupts again.
    pub fn handle_completions(&mut self, mut wake: impl FnMut(Wake)) {
        self.wake_completions(&mut wake);
    }

    fn wake_completions(&mut self, wake: &mut dyn FnMut(Wake)) {
        for _ in 0..self.queue.size() {
            match self.queue.take() {
                Some(Eqe::Completion(cq)) if self.cqs.contains(&cq.get()) => {
                    self.queue.disarm(cq);
                    wake(Wake((cq.get() - self.cqs.start) as u16));
                }
                // Events were lost, so any queue may have fired.
                Some(_) => {
                    for cq in self.cqs.start + 1..self.cqs.end {
                        self.queue.disarm(CqNumber::new(cq));
                        wake(Wake((cq - self.cqs.start) as u16));
                    }
                    break;
                }
                None => break,
            }
        }
        self.queue.rearm();
    }
}
