//! Wakes a sleeping server from another thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use rustix::event::{EventfdFlags, eventfd};

/// Becomes readable when woken while it is set. At other times waking costs no system call.
#[derive(Debug)]
pub(super) struct Alarm {
    bell: OwnedFd,
    set: AtomicBool,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            set: AtomicBool::new(false),
        })
    }

    pub(super) fn set(&self, set: bool) {
        self.set.store(set, Ordering::SeqCst);
    }

    /// Makes it unreadable again.
    pub(super) fn silence(&self) {
        rustix::io::read(&self.bell, &mut [0; 8]).ok();
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if self.set.swap(false, Ordering::SeqCst) {
            // An eventfd refuses a write only when it is readable already.
            rustix::io::write(&self.bell, &1u64.to_ne_bytes()).ok();
        }
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
