//! Where sockets and listeners live. Their buffers are not here: those come from the device.

use core::fmt;

use tavor_ib::verbs::Control;

use super::connection::SocketState;
use super::engine::ListenerState;
use crate::tools::{Heap, Slot, Store};

/// Room for sockets and listeners, from a [`Memory`] or an allocator.
pub struct Storage<'s, D: Control> {
    pub(super) sockets: Store<'s, Slot<SocketState<D>>>,
    pub(super) listeners: Store<'s, Slot<ListenerState>>,
}

impl<D: Control> Storage<'_, D> {
    /// Storage on the heap.
    pub fn allocate<H: Heap>(sizes: Sizes) -> Self {
        Self {
            sockets: H::slots(sizes.sockets),
            listeners: H::slots(sizes.listeners),
        }
    }
}

/// How much [`Storage::allocate`] makes room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Sizes {
    /// Connections, including those not yet accepted and those still closing; 16 by default.
    pub sockets: usize,
    /// Ports listened on; 4 by default.
    pub listeners: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            sockets: 16,
            listeners: 4,
        }
    }
}

/// Storage of a fixed size, to keep in a `static`.
pub struct Memory<D: Control, const SOCKETS: usize = 4, const LISTENERS: usize = 2> {
    sockets: [Slot<SocketState<D>>; SOCKETS],
    listeners: [Slot<ListenerState>; LISTENERS],
}

impl<D: Control, const SOCKETS: usize, const LISTENERS: usize> Memory<D, SOCKETS, LISTENERS> {
    /// Unused storage.
    pub const fn new() -> Self {
        Self {
            sockets: [Slot::EMPTY; SOCKETS],
            listeners: [Slot::EMPTY; LISTENERS],
        }
    }

    /// Lends it.
    pub fn storage(&mut self) -> Storage<'_, D> {
        Storage {
            sockets: Store::Borrowed(&mut self.sockets),
            listeners: Store::Borrowed(&mut self.listeners),
        }
    }
}

impl<D: Control, const S: usize, const L: usize> Default for Memory<D, S, L> {
    fn default() -> Self {
        Self::new()
    }
}

impl<D: Control> fmt::Debug for Storage<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").finish_non_exhaustive()
    }
}

impl<D: Control, const S: usize, const L: usize> fmt::Debug for Memory<D, S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}
