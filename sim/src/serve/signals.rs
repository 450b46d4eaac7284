//! Signals as something that an event loop can wait for.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::{fs, io};

use rustix::process::Signal;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

const ENDING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];

/// Readable once a signal has asked the program to end, so that it can tidy up first.
#[derive(Debug)]
pub struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    /// Catches `SIGINT`, `SIGTERM` and `SIGHUP` unless they are being ignored, as under `nohup`,
    /// and catches `others` in any case.
    pub fn catch(others: &[Signal]) -> io::Result<Self> {
        let ignored = ignored()?;
        let ending = ENDING
            .iter()
            .filter(|signal| ignored & 1 << (signal.as_raw() - 1) == 0);
        let numbers: Vec<c_int> = ending.chain(others).map(|signal| signal.as_raw()).collect();
        let (read, write) = UnixStream::pair()?;
        SignalDelivery::with_pipe(read, write, SignalOnly, numbers).map(Self)
    }

    /// The signals that have come since the last call.
    pub fn take(&mut self) -> impl Iterator<Item = Signal> + use<> {
        self.0.pending().filter_map(Signal::from_named_raw)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

/// The signals that this process ignores, with signal 1 in the lowest bit.
fn ignored() -> io::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    u64::from_str_radix(mask.unwrap_or_default().trim(), 16).map_err(io::Error::other)
}
