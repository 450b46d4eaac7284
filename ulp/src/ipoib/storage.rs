//! Room for an interface's tables, in a `static` or on a heap.

use core::fmt;

use tavor_ib::verbs::Control;

use super::config::within;
use super::connected::Connection;
use super::groups::Group;
use super::neighbours::Neighbour;
use super::paths::Route;
use super::pending::Outgoing;
use super::{Config, Error, Mode};
use crate::tools::{Heap, Slot, Store};

/// How much [`Storage`] holds: at most 65535 of each. A full table evicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Sizes {
    /// IP addresses of neighbours, and as many paths to their ports. At least 1.
    pub neighbours: usize,
    /// Multicast groups. At least 4; the interface takes 3, and one for each IPv6 address.
    pub groups: usize,
    /// Connections, two for each neighbour in touch. At least 2, or 0 in datagram mode.
    pub connections: usize,
    /// Packets that wait for a neighbour, path, group, connection or queue. At least 4.
    pub pending: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            neighbours: 128,
            groups: 32,
            connections: 32,
            pending: 128,
        }
    }
}

/// Room for an interface's tables, borrowed from a [`Memory`] or owned on a [`Heap`].
pub struct Storage<'s, D: Control> {
    pub(super) neighbours: Store<'s, Slot<Neighbour>>,
    pub(super) routes: Store<'s, Slot<Route<D::Address>>>,
    pub(super) groups: Store<'s, Slot<Group<D::Address>>>,
    pub(super) connections: Store<'s, Slot<Connection<D::Qp>>>,
    pub(super) pending: Store<'s, Slot<Outgoing<D::Buffer>>>,
}

impl<D: Control> Storage<'_, D> {
    /// Room on the heap `H`, which is freed with the interface.
    pub fn allocate<H: Heap>(sizes: Sizes) -> Self {
        Self {
            neighbours: H::slots(sizes.neighbours),
            routes: H::slots(sizes.neighbours),
            groups: H::slots(sizes.groups),
            connections: H::slots(sizes.connections),
            pending: H::slots(sizes.pending),
        }
    }

    /// Checks the sizes, and that a device with that many `ports` has the interface's.
    pub(super) fn validate(&self, config: &Config, ports: u8) -> Result<(), Error> {
        let most = u16::MAX.into();
        let connections = if config.mode == Mode::Connected { 2 } else { 0 };
        let ranges = [
            ("neighbours", 1, most),
            ("groups", 4, most),
            ("connections", connections, most),
            ("pending", 4, most),
            ("port", 1, ports.into()),
        ];
        within(
            &ranges,
            &[
                self.neighbours.len(),
                self.groups.len(),
                self.connections.len(),
                self.pending.len(),
                config.port.0.into(),
            ],
        )
    }
}

/// Room for an interface's tables in one value, for a `static`. The counts are those of [`Sizes`].
pub struct Memory<
    D: Control,
    const NEIGHBOURS: usize = 32,
    const GROUPS: usize = 12,
    const CONNECTIONS: usize = 8,
    const PENDING: usize = 32,
> {
    neighbours: [Slot<Neighbour>; NEIGHBOURS],
    routes: [Slot<Route<D::Address>>; NEIGHBOURS],
    groups: [Slot<Group<D::Address>>; GROUPS],
    connections: [Slot<Connection<D::Qp>>; CONNECTIONS],
    pending: [Slot<Outgoing<D::Buffer>>; PENDING],
}

impl<D: Control, const N: usize, const G: usize, const C: usize, const P: usize>
    Memory<D, N, G, C, P>
{
    /// Unused memory. It is all zeros, so a `static` of it takes no room in the image.
    #[expect(clippy::new_without_default, reason = "it is too big for a stack")]
    pub const fn new() -> Self {
        Self {
            neighbours: [Slot::EMPTY; N],
            routes: [Slot::EMPTY; N],
            groups: [Slot::EMPTY; G],
            connections: [Slot::EMPTY; C],
            pending: [Slot::EMPTY; P],
        }
    }

    /// Lends it.
    pub fn storage(&mut self) -> Storage<'_, D> {
        Storage {
            neighbours: Store::Borrowed(&mut self.neighbours),
            routes: Store::Borrowed(&mut self.routes),
            groups: Store::Borrowed(&mut self.groups),
            connections: Store::Borrowed(&mut self.connections),
            pending: Store::Borrowed(&mut self.pending),
        }
    }
}

impl<D: Control> fmt::Debug for Storage<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl<D: Control, const N: usize, const G: usize, const C: usize, const P: usize> fmt::Debug
    for Memory<D, N, G, C, P>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
