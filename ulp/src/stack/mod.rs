//! Everything on one device, joined.

mod interfaces;
#[cfg(feature = "sdp")]
mod sockets;

use core::task::Waker;
use core::{fmt, mem};

use tavor_ib::Instant;
use tavor_ib::verbs::{self, Control, Event};

pub use interfaces::InterfaceId;
#[cfg(feature = "sdp")]
pub use sockets::HostMemory;

#[cfg(feature = "sdp")]
use crate::context::Client;
use crate::tools::{NEVER, Store};
use crate::{Context, Management, Storage};
use interfaces::Interfaces;

/// A device with its connection manager, its IPoIB interfaces and SDP.
///
/// `D` is a device, or a `&mut` to one. Nothing happens but in calls. In a loop:
///
/// 1. [`poll`](Self::poll);
/// 2. use sockets, [`link`](Self::link)s and the [`context`](Self::context);
/// 3. if [`arm`](Self::arm) says so, sleep until an interrupt or [`poll_at`](Self::poll_at).
///
/// End with [`shutdown`](Self::shutdown). Dropping a stack leaks what it holds of the device.
pub struct Stack<'s, D: Control> {
    device: D,
    management: Management<'s, D>,
    interfaces: Interfaces<'s, D>,
    #[cfg(feature = "sdp")]
    sdp: crate::sdp::Sdp<'s, D>,
    #[cfg(feature = "sdp")]
    sdp_enabled: bool,
}

/// Why a [`Stack`] could not be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SetupError {
    /// It has 16 interfaces, or as many as [`Sizes::interfaces`](crate::Sizes::interfaces).
    #[error("there is no room for another interface")]
    TooManyInterfaces,
    /// The interface has been removed.
    #[error("there is no such interface")]
    NoSuchInterface,
    /// SDP was enabled before.
    #[cfg(feature = "sdp")]
    #[error("SDP is already enabled")]
    SdpAlreadyEnabled,
    /// IPoIB refused.
    #[error(transparent)]
    Ipoib(#[from] crate::ipoib::Error),
    /// SDP refused.
    #[cfg(feature = "sdp")]
    #[error(transparent)]
    Sdp(#[from] crate::sdp::Error),
    /// The device refused a verb.
    #[error(transparent)]
    Device(#[from] verbs::Error),
}

impl<'s, D: Control> Stack<'s, D> {
    /// A stack with no interface and no room for sockets yet.
    ///
    /// `seed` must differ from boot to boot; [`Management::new`] says why.
    #[inline]
    pub fn new(device: D, mut storage: Storage<'s, D>, seed: u64) -> Self {
        let interfaces = mem::replace(&mut storage.interfaces, Store::Borrowed(&mut []));
        Self {
            interfaces: Interfaces::new(interfaces),
            management: Management::new(&device, storage, seed),
            #[cfg(feature = "sdp")]
            sdp: crate::sdp::Sdp::off(),
            #[cfg(feature = "sdp")]
            sdp_enabled: false,
            device,
        }
    }

    /// Does a bounded amount of whatever is to be done, and says whether there may be news.
    #[inline(never)]
    pub fn poll(&mut self, now: Instant) -> bool {
        let cx = &mut self.management.begin_poll(&mut self.device, now);
        let mut progress = cx.take_input(|cx, event| {
            #[cfg(feature = "sdp")]
            if self.sdp.handle_event(cx.device, event) {
                return true;
            }
            self.interfaces.handle_event(cx, event)
        });
        progress |= self.interfaces.poll(cx);
        #[cfg(feature = "sdp")]
        {
            progress |= self.sdp.poll(cx.turn_to(Client::SDP), &mut self.interfaces);
        }
        cx.transmit();
        progress
    }

    /// When the next poll is due, unless an interrupt comes first. It may be in the past.
    pub fn poll_at(&self) -> Option<Instant> {
        let at = self.management.due_at(&self.device);
        #[cfg(feature = "sdp")]
        let at = at.min(self.sdp.poll_at());
        Some(at.min(self.interfaces.poll_at())).filter(|&at| at != NEVER)
    }

    /// Asks for an interrupt at the next completion, and says whether it is safe to sleep.
    ///
    /// A completion that came just before would raise none, so this polls once more; if that
    /// brings news, the answer is no. Completion queues of the caller's own are not armed.
    pub fn arm(&mut self, now: Instant) -> Result<bool, verbs::Error> {
        self.interfaces.arm(&mut self.device)?;
        #[cfg(feature = "sdp")]
        self.sdp.arm(&mut self.device)?;
        Ok(!self.poll(now))
    }

    /// Names the task to wake, once, when a call makes a poll due sooner than `poll_at` said.
    pub fn register_waker(&mut self, waker: &Waker) {
        self.management.register_waker(waker);
    }

    /// The device.
    pub fn device(&self) -> &D {
        &self.device
    }

    /// The device, for objects of the caller's own. Leave its events and QP1 to the stack.
    pub fn device_mut(&mut self) -> &mut D {
        &mut self.device
    }

    /// The connection manager and the subnet administrator, for queue pairs of the caller's own.
    pub fn context(&mut self) -> Context<'_, 's, D> {
        self.management.context(&mut self.device)
    }

    /// As [`Management::next_event`].
    pub fn next_event(&mut self) -> Option<Event> {
        self.management.next_event()
    }

    /// As [`Management::lost_events`].
    pub fn lost_events(&self) -> u32 {
        self.management.lost_events()
    }

    /// Resets every connection, leaves every group, frees all that the stack took of the device,
    /// and gives the device back, with the first refusal if there was one.
    ///
    /// Peers are told once, without waiting, as far as QP1 has room. To be sure that one has every
    /// byte, close its socket and go on polling first.
    #[inline]
    pub fn shutdown(mut self) -> (D, Result<(), verbs::Error>) {
        let outcome = self.stop();
        (self.device, outcome)
    }

    /// The work of a shutdown, done where the stack lies so that no copy of it is made.
    #[inline(never)]
    fn stop(&mut self) -> Result<(), verbs::Error> {
        let cx = &mut self.management.context(&mut self.device);
        let outcome = Ok(());
        #[cfg(feature = "sdp")]
        let outcome = outcome.and(self.sdp.shutdown(cx.turn_to(Client::SDP)));
        let outcome = outcome.and(self.interfaces.shutdown(cx));
        cx.stop();
        outcome
    }
}

impl<D: Control> fmt::Debug for Stack<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").finish_non_exhaustive()
    }
}
