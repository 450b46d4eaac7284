//! Owned libibverbs objects. Each keeps alive what it was made from, and a failure panics.

mod card;
mod cq;
mod memory;
mod qp;
mod work;

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

pub use card::{Address, Card};
pub use cq::Cq;
pub use memory::{EVERY_RIGHT, Memory, pattern};
pub use qp::{Qp, Srq};
pub use work::Send;

/// How long anything that should happen may take, on a starved emulator.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long to watch for something that should not happen.
const QUIET: Duration = Duration::from_millis(50);

#[track_caller]
fn made<T>(object: *mut T) -> *mut T {
    assert!(!object.is_null(), "{}", io::Error::last_os_error());
    object
}

#[track_caller]
fn done(code: i32) {
    assert!(code == 0, "{}", io::Error::from_raw_os_error(code));
}

fn readable(fd: BorrowedFd<'_>, wait: Duration) -> bool {
    let wait = wait.try_into().unwrap();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&wait)).unwrap() > 0
}
