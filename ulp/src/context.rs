//! What a protocol, or a user with queue pairs of their own, works through.

use core::fmt;

use tavor_ib::mad::TransactionId;
use tavor_ib::verbs::{self, Control, PortAttributes};
use tavor_ib::{Instant, PKey, PKeyIndex, PortNumber};

use crate::management::VERBS_PER_POLL;
use crate::{Error, Management};

/// The caller's own name for a lookup, membership, listener or connection, returned with its news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Token(pub u64);

/// Whose news is whose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Client(pub(crate) u8);

impl Client {
    pub(crate) const INTERFACES: usize = 16;
    pub(crate) const COUNT: usize = Self::FIRST_INTERFACE.position() + Self::INTERFACES;
    /// Holds what its owner gave up before it was finished.
    pub(crate) const NOBODY: Self = Self(0);
    pub(crate) const USER: Self = Self(1);
    #[cfg(feature = "sdp")]
    pub(crate) const SDP: Self = Self(2);
    pub(crate) const FIRST_INTERFACE: Self = Self(3);

    #[inline]
    pub(crate) const fn position(self) -> usize {
        self.0 as usize
    }
}

/// One client's view of the device, the time, the subnet administrator and the connection manager.
///
/// Calls here only start things. [`Management::poll`] sends the datagrams and runs the timers, and
/// each client then takes its own news, and nobody else's.
pub struct Context<'a, 's, D: Control> {
    /// The device.
    pub device: &'a mut D,
    /// The time of the latest poll. Outside a poll it may be long past.
    pub now: Instant,
    pub(crate) management: &'a mut Management<'s, D>,
    pub(crate) client: Client,
}

impl<'s, D: Control> Context<'_, 's, D> {
    /// The same context, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Context<'_, 's, D> {
        self.on_behalf_of(self.client)
    }

    #[inline]
    pub(crate) fn on_behalf_of(&mut self, client: Client) -> Context<'_, 's, D> {
        Context {
            device: self.device,
            now: self.now,
            management: self.management,
            client,
        }
    }

    /// Passes to another client's turn, with a new budget.
    #[inline]
    pub(crate) fn turn_to(&mut self, client: Client) -> &mut Self {
        (self.client, self.management.budget) = (client, VERBS_PER_POLL);
        self
    }

    /// Asks for this poll's leave to issue that many control verbs, each of which may block.
    ///
    /// After a refusal keep the work for later: the next poll is then due at once.
    #[inline]
    pub fn spend(&mut self, verbs: u32) -> bool {
        let left = self.management.budget;
        self.management.budget = left.saturating_sub(verbs);
        if left == 0 {
            self.request_poll();
        }
        left > 0
    }

    /// Makes the next poll due at once, and wakes the task that polls.
    #[inline]
    pub fn request_poll(&mut self) {
        self.management.poll_requested = true;
        self.management.poller.wake();
    }

    /// The state of a port. It is remembered between events, so this is cheap.
    pub fn port(&mut self, port: PortNumber) -> Result<PortAttributes, Error> {
        Ok(*self.known_port(port)?)
    }

    #[inline(never)]
    pub(crate) fn known_port(&mut self, port: PortNumber) -> Result<&PortAttributes, verbs::Error> {
        self.management.ports.get(self.device, self.now, port)
    }

    /// The port's key for the partition of `pkey`, full if it has both kinds, and its slot.
    pub fn find_pkey(&mut self, port: PortNumber, pkey: PKey) -> Result<(PKeyIndex, PKey), Error> {
        let mut limited = Err(Error::NotInPartition);
        for index in (0..self.known_port(port)?.pkeys).map(PKeyIndex::new) {
            let held = self.device.query_pkey(port, index)?;
            if held.is_valid() && held.partition() == pkey.partition() {
                if held.is_full() {
                    return Ok((index, held));
                }
                limited = limited.or(Ok((index, held)));
            }
        }
        limited
    }

    /// A number that differs between boots, as the seed does. Not for secrets.
    pub fn random(&mut self) -> u32 {
        self.management.random.u32(..)
    }

    pub(crate) fn new_transaction(&mut self) -> TransactionId {
        TransactionId(self.management.random.u64(..))
    }
}

impl<D: Control> fmt::Debug for Context<'_, '_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
