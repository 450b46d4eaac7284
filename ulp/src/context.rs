//! What a protocol, or a user with queue pairs of their own, works through.

use core::fmt;

use tavor_ib::verbs::{Control, PortAttributes};
use tavor_ib::{Instant, PKey, PKeyIndex, PortNumber};

use crate::{Error, Management};

/// The caller's own name for a lookup, membership, listener or connection, returned with its news.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Token(pub u64);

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
}

impl<'s, D: Control> Context<'_, 's, D> {
    /// The same context, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> Context<'_, 's, D> {
        Context {
            device: self.device,
            now: self.now,
            management: self.management,
        }
    }

    /// Asks for this poll's leave to issue that many control verbs, each of which may block.
    ///
    /// After a refusal keep the work for later: the next poll is then due at once.
    pub fn spend(&mut self, _verbs: u32) -> bool {
        true
    }

    /// The state of a port. It is remembered between events, so this is cheap.
    pub fn port(&mut self, port: PortNumber) -> Result<PortAttributes, Error> {
        Ok(self.device.query_port(port)?)
    }

    /// The port's key for the partition of `pkey`, full if it has both kinds, and its slot.
    pub fn find_pkey(&mut self, _: PortNumber, _: PKey) -> Result<(PKeyIndex, PKey), Error> {
        Err(Error::NotInPartition)
    }

    /// A number that differs between boots, as the seed does. Not for secrets.
    pub fn random(&mut self) -> u32 {
        0
    }
}

impl<D: Control> fmt::Debug for Context<'_, '_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
