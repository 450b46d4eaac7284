//! Waking tasks from an interrupt handler.
//!
//! The `atomic-waker` crate does the same, but links a panic into the image.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::AcqRel;
use core::task::Waker;

use super::Wake;
use crate::Error;

/// A waker for each [`Wake`], for a card with fewer than `N` completion queues. Put it in a
/// `static`, register before arming, and pass [`Wakers::wake`] to the handler.
#[derive(Debug)]
pub struct Wakers<const N: usize>([Place<AtomicBool>; N]);

/// Nobody waits for a place. Whoever finds it busy makes sure of a wake-up some other way.
#[derive(Debug)]
struct Place<F> {
    busy: F,
    /// A wake-up may have found the place busy.
    missed: F,
    waker: UnsafeCell<Option<Waker>>,
}

/// An atomic flag, for which tests put loom's.
trait Flag {
    /// Sets it and gives what it was. As every access is both, each sees all that came before.
    fn replace(&self, value: bool) -> bool;
}

impl Flag for AtomicBool {
    #[inline]
    fn replace(&self, value: bool) -> bool {
        self.swap(value, AcqRel)
    }
}

// SAFETY: only the holder of `busy` touches the waker.
unsafe impl<F: Sync> Sync for Place<F> {}

impl<F: Flag> Place<F> {
    const fn new(busy: F, missed: F) -> Self {
        let waker = UnsafeCell::new(None);
        Self {
            busy,
            missed,
            waker,
        }
    }

    /// Exchanges the waker for `new` and gives the old one, unless the place is busy.
    fn exchange(&self, new: Option<Waker>) -> Option<Option<Waker>> {
        if self.busy.replace(true) {
            return None;
        }
        if new.is_none() {
            self.missed.replace(false);
        }
        // SAFETY: this holds `busy`.
        let old = unsafe { self.waker.get().replace(new) };
        self.busy.replace(false);
        Some(old)
    }

    fn register(&self, waker: &Waker) {
        if self.exchange(Some(waker.clone())).is_none() || self.missed.replace(false) {
            waker.wake_by_ref();
        }
    }

    fn wake(&self) {
        self.missed.replace(true);
        if let Some(waker) = self.exchange(None).flatten() {
            waker.wake();
        }
    }
}

impl<const N: usize> Wakers<N> {
    /// None registered.
    pub const fn new() -> Self {
        Self([const { Place::new(AtomicBool::new(false), AtomicBool::new(false)) }; N])
    }

    /// Has `waker` woken at the next `wake`, in place of any other. It may be woken sooner.
    pub fn register(&self, wake: Wake, waker: &Waker) -> Result<(), Error> {
        let place = self.0.get(wake.index()).ok_or(Error::TooLarge)?;
        place.register(waker);
        Ok(())
    }

    /// Wakes the task that is registered for `wake`, if one is. This never waits.
    pub fn wake(&self, wake: Wake) {
        if let Some(place) = self.0.get(wake.index()) {
            place.wake();
        }
    }
}

impl<const N: usize> Default for Wakers<N> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod tests {
    extern crate std;

    use core::sync::atomic::Ordering::Relaxed;
    use std::sync::Arc;

    use loom::sync::atomic::{AtomicBool, AtomicU8};

    use super::{AcqRel, Flag, Place, Waker};

    impl Flag for AtomicBool {
        fn replace(&self, value: bool) -> bool {
            self.swap(value, AcqRel)
        }
    }

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl std::task::Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.replace(true);
        }
    }

    #[test]
    fn a_task_never_sleeps_on_work_that_two_handlers_have_announced() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let place = Place::new(AtomicBool::default(), AtomicBool::default());
            let (shared, woken) = (Arc::new((place, AtomicU8::new(0))), Arc::<Woken>::default());
            let handlers = [shared.clone(), shared.clone()].map(|shared| {
                loom::thread::spawn(move || {
                    shared.1.fetch_add(1, Relaxed);
                    shared.0.wake();
                })
            });
            let mut seen = 0;
            for _ in 0..2 {
                woken.0.replace(false);
                shared.0.register(&Waker::from(woken.clone()));
                seen = shared.1.load(Relaxed);
            }
            for handler in handlers {
                handler.join().unwrap();
            }
            assert!(seen == 2 || woken.0.replace(false));
        });
    }
}
