//! One fabric used from several hosts or threads.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use tavor_ib::Duration;

use super::Fabric;

/// A cloneable handle to a fabric.
#[derive(Clone, Debug)]
pub struct SharedFabric(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    fabric: Mutex<Fabric>,
    /// Threads that found the fabric locked. The background thread lets them in between steps.
    waiting: AtomicUsize,
    /// Whether a background thread waits on `changed`. Written only under the lock.
    asleep: AtomicBool,
    changed: Condvar,
}

impl From<Fabric> for SharedFabric {
    fn from(fabric: Fabric) -> Self {
        Self(Arc::new(Shared {
            fabric: Mutex::new(fabric),
            waiting: AtomicUsize::new(0),
            asleep: AtomicBool::new(false),
            changed: Condvar::new(),
        }))
    }
}

impl SharedFabric {
    /// Locks the fabric. A driver's register accesses lock it too, so hold no guard across them.
    #[inline]
    pub fn lock(&self) -> FabricGuard<'_> {
        let shared = &*self.0;
        let fabric = shared
            .fabric
            .try_lock()
            .unwrap_or_else(|_| shared.wait_for_lock());
        FabricGuard { shared, fabric }
    }

    /// Lets `span` pass while the fabric runs. On the wall clock it is unlocked between steps.
    pub fn delay(&self, span: Duration) {
        let mut fabric = self.lock();
        if fabric.clock.is_virtual() {
            return fabric.run_for(span);
        }
        let end = fabric.now() + span;
        loop {
            fabric.step();
            let left = end - fabric.now();
            if left.is_zero() {
                return;
            }
            let nap = fabric.timeout().map_or(left, |timeout| timeout.min(left));
            drop(fabric);
            thread::sleep(nap);
            fabric = self.lock();
        }
    }

    /// Puts the fabric on the wall clock and steps it on a thread of its own, which sleeps while
    /// there is nothing to do, until the result is dropped.
    pub fn run_in_background(&self) -> Background {
        self.lock().use_wall_clock();
        let stop = Arc::new(AtomicBool::new(false));
        let (shared, stopped) = (self.0.clone(), stop.clone());
        let thread = Some(thread::spawn(move || shared.run(&stopped)));
        Background {
            fabric: self.clone(),
            stop,
            thread,
        }
    }
}

impl Shared {
    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, Fabric> {
        self.waiting.fetch_add(1, Relaxed);
        // A test that failed while holding the lock must still be able to tear its hosts down.
        let fabric = self.fabric.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        fabric
    }

    fn run(&self, stop: &AtomicBool) {
        loop {
            let mut fabric = self.wait_for_lock();
            if stop.load(Relaxed) {
                return;
            }
            if fabric.step() {
                drop(fabric);
            } else {
                let timeout = fabric.timeout().unwrap_or(Duration::MAX);
                self.asleep.store(true, Relaxed);
                drop(self.changed.wait_timeout(fabric, timeout));
            }
            if self.waiting.load(Relaxed) > 0 {
                thread::yield_now();
            }
        }
    }
}

/// Sole use of a [`SharedFabric`].
#[derive(Debug)]
pub struct FabricGuard<'a> {
    shared: &'a Shared,
    fabric: MutexGuard<'a, Fabric>,
}

impl Deref for FabricGuard<'_> {
    type Target = Fabric;

    #[inline]
    fn deref(&self) -> &Fabric {
        &self.fabric
    }
}

impl DerefMut for FabricGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Fabric {
        &mut self.fabric
    }
}

impl Drop for FabricGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        // The holder may have queued work or set a timer.
        if self.shared.asleep.load(Relaxed) {
            self.shared.asleep.store(false, Relaxed);
            self.shared.changed.notify_all();
        }
    }
}

/// The thread of [`SharedFabric::run_in_background`]. Dropping this stops it, and passes on its
/// panic if it had one.
#[derive(Debug)]
#[must_use = "the thread stops when this is dropped"]
pub struct Background {
    fabric: SharedFabric,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Background {
    fn drop(&mut self) {
        let guard = self.fabric.lock();
        self.stop.store(true, Relaxed);
        drop(guard);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}
