//! The event loop.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::alarm::Alarm;
use super::caller::Caller;
use super::listener::Listener;
use super::machines::Machines;
use super::spinner::Spinner;
use super::{Event, control};
use crate::chip::ChipConfig;
use crate::fabric::{FabricError, NodeId, SharedFabric};
use crate::qemu::Plug;

/// Requests take an instant, so with more connections than this the oldest is a stalled one.
const CALLER_LIMIT: usize = 64;

/// Runs a fabric on the wall clock, with the HCAs of the virtual machines that are plugged into it.
///
/// It never blocks on a client, and sleeps while there is nothing to do. Other threads may use the
/// fabric meanwhile. Dropping it unplugs every machine and removes its socket.
pub struct Server {
    fabric: SharedFabric,
    machines: Machines,
    listener: Option<Listener>,
    callers: VecDeque<Caller>,
    alarm: Arc<Alarm>,
    spinner: Spinner,
}

impl Server {
    /// Puts `fabric` on the wall clock. `observer` is told what happens to each machine, by the
    /// name of its node, while the fabric is locked.
    pub fn new(
        fabric: SharedFabric,
        observer: impl Fn(&str, Event<'_>) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        fabric.lock().use_wall_clock();
        Ok(Self {
            fabric,
            machines: Machines::new(Arc::new(observer)),
            listener: None,
            callers: VecDeque::new(),
            alarm: Arc::new(Alarm::new()?),
            spinner: Spinner::default(),
        })
    }

    /// Sets whether the chips of machines that join from now on report [`Event::Trace`].
    pub fn set_trace(&mut self, trace: bool) {
        self.machines.trace = trace;
    }

    /// Lets `configure` change the card that each machine gets from now on.
    pub fn configure_chips(&mut self, configure: impl FnMut(&mut ChipConfig) + Send + 'static) {
        self.machines.configure = Box::new(configure);
    }

    /// Takes [`join`](super::join) and [`ask`](super::ask) at this socket.
    pub fn listen(&mut self, listener: Listener) {
        self.listener = Some(listener);
    }

    /// Puts a machine's HCA in the place with this name, or else the first free one.
    pub fn attach(&mut self, plug: Plug, place: Option<&str>) -> Result<NodeId, FabricError> {
        self.machines.admit(&mut self.fabric.lock(), plug, place)
    }

    /// How many machines are plugged in.
    pub fn machines(&self) -> usize {
        self.machines.len()
    }

    /// Sleeps until there is something to do, and does a bounded amount of it. The sleep also ends
    /// after `timeout`, or when one of `watched` is readable. Returns whether one is.
    pub fn turn(
        &mut self,
        timeout: Option<Duration>,
        watched: &[BorrowedFd<'_>],
    ) -> io::Result<bool> {
        let ready = self.sleep(timeout, watched)?;
        let is_ready = |socket: BorrowedFd<'_>| ready.contains(&socket.as_raw_fd());
        if is_ready(self.alarm.as_fd()) {
            self.alarm.silence();
        }

        let mut fabric = self.fabric.lock();
        self.machines.serve(&mut fabric, &ready);
        self.callers.retain_mut(|caller| {
            let serve = |words: &[&str], sockets| {
                control::serve(&mut fabric, &mut self.machines, words, sockets)
            };
            !is_ready(caller.awaited().as_fd()) || caller.advance(serve).unwrap_or(false)
        });
        fabric.step();
        self.machines.flush(&mut fabric);
        drop(fabric);

        if self
            .listener
            .as_ref()
            .is_some_and(|listener| is_ready(listener.as_fd()))
        {
            self.accept();
        }
        Ok(watched.iter().copied().any(is_ready))
    }

    /// Returns the descriptors that ended the sleep.
    fn sleep(
        &mut self,
        timeout: Option<Duration>,
        watched: &[BorrowedFd<'_>],
    ) -> io::Result<Vec<RawFd>> {
        let mut fabric = self.fabric.lock();
        // Someone else may have stepped the fabric since the last turn.
        let before = self.machines.len();
        self.machines.flush(&mut fabric);
        let report_leaving = (self.machines.len() != before).then_some(Duration::ZERO);
        let timeout = [
            timeout,
            fabric.timeout(),
            self.machines.timeout(),
            report_leaving,
        ]
        .into_iter()
        .flatten()
        .min();
        self.alarm.set(timeout != Some(Duration::ZERO));
        fabric.unlock_until_changed(&Waker::from(self.alarm.clone()));

        let readable = watched
            .iter()
            .copied()
            .chain([self.alarm.as_fd()])
            .chain(self.listener.as_ref().map(AsFd::as_fd))
            .chain(self.machines.awaited())
            .map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN));
        let mut awaited: Vec<_> = readable
            .chain(self.callers.iter().map(Caller::awaited))
            .collect();
        let mut polled = Ok(0);
        let look = || {
            polled = poll(&mut awaited, Some(&Timespec::default()));
            polled != Ok(0)
        };
        if !self.spinner.spin(timeout, look) {
            let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
            polled = poll(&mut awaited, timeout.as_ref());
        }
        self.alarm.set(false);
        if polled != Err(Errno::INTR) {
            polled?;
        }
        let ready = awaited.iter().filter(|socket| !socket.revents().is_empty());
        Ok(ready.map(|socket| socket.as_fd().as_raw_fd()).collect())
    }

    fn accept(&mut self) {
        match self.listener.as_ref().map_or(Ok(None), Listener::accept) {
            Ok(socket) => self.callers.extend(socket.map(Caller::new)),
            // Out of descriptors. The connection stays queued, so do not spin on it.
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
        if self.callers.len() > CALLER_LIMIT {
            self.callers.pop_front();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.machines.clear(&mut self.fabric.lock());
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("machines", &self.machines())
            .finish_non_exhaustive()
    }
}
