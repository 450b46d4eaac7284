//! Room for the tables of a `Management` or a `Stack`, in a `static` or on a heap.

use core::fmt;
use core::marker::PhantomData;

use tavor_ib::verbs::Control;

use crate::mad::{Answered, Arrays, Room};
use crate::tools::Heap;
#[cfg(feature = "cm")]
use crate::tools::{Slot, Store};

/// How much [`Storage`] holds. A count for a feature that is off costs nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Sizes {
    /// Connections: SDP's, IPoIB's and the caller's own together.
    pub connections: usize,
    /// Services that are listened for. An IPoIB interface in connected mode takes two.
    pub listeners: usize,
    /// Multicast memberships and unfinished path lookups.
    pub queries: usize,
    /// The caller's own unfinished management requests.
    pub requests: usize,
    /// IPoIB interfaces. A `Stack` takes up to 16.
    pub interfaces: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            connections: 256,
            listeners: 32,
            queries: 256,
            requests: 8,
            interfaces: 4,
        }
    }
}

/// Room for the tables, borrowed from a [`Memory`] or owned on a [`Heap`].
pub struct Storage<'s, D: Control> {
    pub(crate) requests: Room<'s, Answered>,
    #[cfg(feature = "sa")]
    pub(crate) queries: Room<'s, crate::sa::Query>,
    #[cfg(feature = "cm")]
    pub(crate) connections: Room<'s, crate::cm::Record<D::Qp>>,
    #[cfg(feature = "cm")]
    pub(crate) listeners: Store<'s, Slot<crate::cm::Offer>>,
    #[cfg(feature = "ipoib")]
    pub(crate) interfaces: Store<'s, Slot<crate::ipoib::Interface<'s, D>>>,
    device: PhantomData<fn(D)>,
}

impl<D: Control> Storage<'_, D> {
    /// Room on the heap `H`, which is freed with whatever it is given to.
    pub fn allocate<H: Heap>(sizes: Sizes) -> Self {
        Self {
            requests: Room::allocate::<H>(sizes.requests),
            #[cfg(feature = "sa")]
            queries: Room::allocate::<H>(sizes.queries),
            #[cfg(feature = "cm")]
            connections: Room::allocate::<H>(sizes.connections),
            #[cfg(feature = "cm")]
            listeners: H::slots(sizes.listeners),
            #[cfg(feature = "ipoib")]
            interfaces: H::slots(sizes.interfaces),
            device: PhantomData,
        }
    }
}

/// Room for the tables in one value, for a `static`. The counts are those of [`Sizes`].
pub struct Memory<
    's,
    D: Control,
    const CONNECTIONS: usize = 32,
    const LISTENERS: usize = 8,
    const QUERIES: usize = 48,
    const REQUESTS: usize = 2,
    const INTERFACES: usize = 1,
> {
    requests: Arrays<Answered, REQUESTS>,
    #[cfg(feature = "sa")]
    queries: Arrays<crate::sa::Query, QUERIES>,
    #[cfg(feature = "cm")]
    connections: Arrays<crate::cm::Record<D::Qp>, CONNECTIONS>,
    #[cfg(feature = "cm")]
    listeners: [Slot<crate::cm::Offer>; LISTENERS],
    #[cfg(feature = "ipoib")]
    interfaces: [Slot<crate::ipoib::Interface<'s, D>>; INTERFACES],
    device: PhantomData<fn(&'s (), D)>,
}

impl<'s, D: Control, const C: usize, const L: usize, const Q: usize, const R: usize, const I: usize>
    Memory<'s, D, C, L, Q, R, I>
{
    /// Unused memory. It is all zeros, so a `static` of it takes no room in the image.
    #[expect(clippy::new_without_default, reason = "it is too big for a stack")]
    pub const fn new() -> Self {
        Self {
            requests: Arrays::EMPTY,
            #[cfg(feature = "sa")]
            queries: Arrays::EMPTY,
            #[cfg(feature = "cm")]
            connections: Arrays::EMPTY,
            #[cfg(feature = "cm")]
            listeners: [Slot::EMPTY; L],
            #[cfg(feature = "ipoib")]
            interfaces: [Slot::EMPTY; I],
            device: PhantomData,
        }
    }

    /// Lends it.
    pub fn storage(&'s mut self) -> Storage<'s, D> {
        Storage {
            requests: self.requests.lend(),
            #[cfg(feature = "sa")]
            queries: self.queries.lend(),
            #[cfg(feature = "cm")]
            connections: self.connections.lend(),
            #[cfg(feature = "cm")]
            listeners: Store::Borrowed(&mut self.listeners),
            #[cfg(feature = "ipoib")]
            interfaces: Store::Borrowed(&mut self.interfaces),
            device: PhantomData,
        }
    }
}

impl<D: Control> fmt::Debug for Storage<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl<D: Control, const C: usize, const L: usize, const Q: usize, const R: usize, const I: usize>
    fmt::Debug for Memory<'_, D, C, L, Q, R, I>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
