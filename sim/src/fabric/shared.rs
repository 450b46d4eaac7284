//! One fabric used from several hosts or threads.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};

use tavor_ib::Duration;

use super::Fabric;

/// A cloneable handle to a fabric.
#[derive(Clone, Debug)]
pub struct SharedFabric(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: Mutex<State>,
    /// Threads that found the fabric locked. The background thread lets them in between steps.
    waiting: AtomicUsize,
}

#[derive(Debug)]
struct State {
    fabric: Fabric,
    sleepers: Vec<Waker>,
}

impl From<Fabric> for SharedFabric {
    fn from(fabric: Fabric) -> Self {
        let state = Mutex::new(State {
            fabric,
            sleepers: Vec::new(),
        });
        Self(Arc::new(Shared {
            state,
            waiting: AtomicUsize::new(0),
        }))
    }
}

impl SharedFabric {
    /// Locks the fabric. A driver's register accesses lock it too, so hold no guard across them.
    #[inline]
    pub fn lock(&self) -> FabricGuard<'_> {
        let shared = &*self.0;
        let state = shared
            .state
            .try_lock()
            .unwrap_or_else(|_| shared.wait_for_lock());
        FabricGuard { state, wakes: true }
    }

    /// Lets `span` pass while the fabric runs. On the wall clock it is unlocked between steps.
    pub fn delay(&self, span: Duration) {
        let mut fabric = self.lock();
        if fabric.has_virtual_time() {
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
        let (shared, stopped) = (self.clone(), stop.clone());
        let thread = Some(thread::spawn(move || shared.run(&stopped)));
        Background { stop, thread }
    }

    fn run(&self, stop: &AtomicBool) {
        while !stop.load(Relaxed) {
            let mut fabric = self.lock();
            if fabric.step() {
                drop(fabric);
                if self.0.waiting.load(Relaxed) > 0 {
                    thread::yield_now();
                }
            } else {
                let timeout = fabric.timeout();
                fabric.sleep(timeout.unwrap_or(Duration::MAX));
            }
        }
    }
}

impl Shared {
    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, State> {
        self.waiting.fetch_add(1, Relaxed);
        // A test that failed while holding the lock must still be able to tear its hosts down.
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.waiting.fetch_sub(1, Relaxed);
        state
    }
}

thread_local! {
    static UNPARK: Waker = Arc::new(Unpark(thread::current())).into();
}

/// Wakes a thread from [`FabricGuard::sleep`].
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Sole use of a [`SharedFabric`].
#[derive(Debug)]
pub struct FabricGuard<'a> {
    state: MutexGuard<'a, State>,
    wakes: bool,
}

impl Deref for FabricGuard<'_> {
    type Target = Fabric;

    #[inline]
    fn deref(&self) -> &Fabric {
        &self.state.fabric
    }
}

impl DerefMut for FabricGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Fabric {
        &mut self.state.fabric
    }
}

impl FabricGuard<'_> {
    /// Unlocks the fabric for a thread that is about to sleep. `waker` is woken once, when anyone
    /// else has next held the lock, since they may have queued work or set a timer. Other
    /// sleepers are woken only if this thread leaves work behind.
    pub fn unlock_until_changed(mut self, waker: &Waker) {
        if self.has_work() {
            self.wake_sleepers();
        }
        let sleepers = &mut self.state.sleepers;
        if !sleepers.iter().any(|sleeper| sleeper.will_wake(waker)) {
            sleepers.push(waker.clone());
        }
        self.wakes = false;
    }

    /// Unlocks the fabric and sleeps until another thread has held it, for at most `timeout`.
    pub fn sleep(self, timeout: Duration) {
        UNPARK.with(|waker| self.unlock_until_changed(waker));
        thread::park_timeout(timeout);
    }

    #[cold]
    fn wake_sleepers(&mut self) {
        self.state.sleepers.drain(..).for_each(Waker::wake);
    }
}

impl Drop for FabricGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.wakes && !self.state.sleepers.is_empty() {
            self.wake_sleepers();
        }
    }
}

/// The thread of [`SharedFabric::run_in_background`]. Dropping this stops it, and passes on its
/// panic if it had one.
#[derive(Debug)]
#[must_use = "the thread stops when this is dropped"]
pub struct Background {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Background {
    fn drop(&mut self) {
        let Some(stepper) = self.thread.take() else {
            return;
        };
        self.stop.store(true, Relaxed);
        stepper.thread().unpark();
        if let Err(panic) = stepper.join()
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}
