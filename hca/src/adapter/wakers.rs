//! Waking tasks from an interrupt handler.
//!
//! The `atomic-waker` crate does the same, but links a panic into the image.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::task::Waker;

use super::Wake;
use crate::Error;

/// A waker for each [`Wake`], for a card with fewer than `N` completion queues. Put it in a
/// `static`, register before arming, and pass [`Wakers::wake`] to the handler.
#[derive(Debug)]
pub struct Wakers<const N: usize>([Place; N]);

/// Nobody waits for a place. Whoever finds it busy makes sure of a wake-up some other way.
#[derive(Debug)]
struct Place {
    busy: AtomicBool,
    /// A wake-up may have found the place busy.
    missed: AtomicBool,
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: only the holder of `busy` touches the waker.
unsafe impl Sync for Place {}

impl Place {
    /// Exchanges the waker for `new` and gives the old one, unless the place is busy.
    fn exchange(&self, new: Option<Waker>) -> Option<Option<Waker>> {
        if self.busy.swap(true, SeqCst) {
            return None;
        }
        if new.is_none() {
            self.missed.store(false, SeqCst);
        }
        // SAFETY: this holds `busy`.
        let old = unsafe { self.waker.get().replace(new) };
        self.busy.store(false, SeqCst);
        Some(old)
    }
}

impl<const N: usize> Wakers<N> {
    /// None registered.
    pub const fn new() -> Self {
        const fn empty() -> Place {
            Place {
                busy: AtomicBool::new(false),
                missed: AtomicBool::new(false),
                waker: UnsafeCell::new(None),
            }
        }
        Self([const { empty() }; N])
    }

    /// Has `waker` woken at the next `wake`, in place of any other. It may be woken sooner.
    pub fn register(&self, wake: Wake, waker: &Waker) -> Result<(), Error> {
        let place = self.0.get(wake.index()).ok_or(Error::TooLarge)?;
        if place.exchange(Some(waker.clone())).is_none() || place.missed.swap(false, SeqCst) {
            waker.wake_by_ref();
        }
        Ok(())
    }

    /// Wakes the task that is registered for `wake`, if one is. This never waits.
    pub fn wake(&self, wake: Wake) {
        if let Some(place) = self.0.get(wake.index()) {
            place.missed.store(true, SeqCst);
            if let Some(waker) = place.exchange(None).flatten() {
                waker.wake();
            }
        }
    }
}

impl<const N: usize> Default for Wakers<N> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::sync::Arc;

    use super::*;

    struct Flag(AtomicBool);

    impl std::task::Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    #[test]
    fn a_wake_up_that_interrupts_a_registration_is_not_lost() {
        let (wakers, flag) = (Wakers::<1>::new(), Arc::new(Flag(AtomicBool::new(false))));
        let waker = Waker::from(flag.clone());
        wakers.0[0].busy.store(true, SeqCst);
        wakers.wake(Wake::CONTROL);
        wakers.0[0].busy.store(false, SeqCst);
        for expected in [true, false] {
            wakers.register(Wake::CONTROL, &waker).unwrap();
            assert_eq!(flag.0.swap(false, SeqCst), expected);
        }
    }
}
