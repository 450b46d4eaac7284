//! The ways to peers, as the card holds them.

use tavor_ib::PortNumber;
use tavor_ib::verbs::AddressVector;

use super::{Brand, CardLimits, Group};
use crate::error::{Error, ensure};
use crate::hw::queue::AddressVectorEntry;
use crate::platform::Mapping;

/// The way to a datagram's receiver, for one [`Group`] (`ibv_ah`).
///
/// It is a plain value that each send copies, so there is nothing to destroy and no limit on how
/// many there are.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(4))]
pub struct Address {
    pub(super) vector: AddressVectorEntry,
    pub(super) brand: Brand,
}

impl<M: Mapping> Group<M> {
    /// Makes an address handle (`ibv_create_ah`).
    pub fn create_address(&self, path: &AddressVector) -> Result<Address, Error> {
        let card = &self.card;
        ensure(card.has_path(path), Error::InvalidArgument)?;
        Ok(Address {
            vector: AddressVectorEntry::new(path, self.brand().domain().0, card.gids),
            brand: self.brand(),
        })
    }
}

impl CardLimits {
    pub(crate) fn has_port(&self, port: PortNumber) -> bool {
        (1..=self.limits.ports).contains(&port.0)
    }

    pub(crate) fn has_path(&self, path: &AddressVector) -> bool {
        let has_source = path
            .global
            .as_ref()
            .is_none_or(|it| it.source_index < self.gids);
        self.has_port(path.port) && path.path_bits < 0x80 && has_source
    }
}
