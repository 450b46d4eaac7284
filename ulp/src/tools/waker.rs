//! The task that waits for something.

use core::task::Waker;

/// Holds the waker of the one task that waits for something.
pub(crate) struct WakerSlot(Option<Waker>);

impl WakerSlot {
    /// A slot with nobody waiting.
    pub(crate) const fn new() -> Self {
        Self(None)
    }

    /// Keeps `waker`. Another task that was waiting here is woken, so that it can wait again.
    pub(crate) fn register(&mut self, waker: &Waker) {
        if !self.0.as_ref().is_some_and(|held| held.will_wake(waker)) {
            self.wake();
            self.0 = Some(waker.clone());
        }
    }

    /// Wakes the waiting task, if there is one, once.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn wake(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}
