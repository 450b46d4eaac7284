//! Bookkeeping that the protocols share, in storage that the caller provides.

mod cells;
mod index;
mod queue;
mod table;
mod timers;
#[cfg(feature = "mad")]
mod waker;

pub use cells::Key;
pub use index::Index;
pub use queue::Queue;
#[cfg(feature = "mad")]
pub(crate) use table::Entry;
#[cfg(any(feature = "sa", feature = "cm"))]
pub(crate) use table::Walk;
pub use table::{Slot, Table};
pub(crate) use timers::NEVER;
#[cfg(feature = "mad")]
pub(crate) use waker::WakerSlot;

/// A run of items that is borrowed (from `&mut [T]`) or owned (from a `Vec`).
pub type Store<'s, T> = managed::ManagedSlice<'s, T>;

/// An allocator, for storage that is sized at run time and freed with its owner.
///
/// This crate links none. With the `alloc` feature of the `managed` crate (and of smoltcp, if that
/// is in the build), one is:
///
/// ```
/// # use tavor_ulp::tools::{Heap, Store};
/// struct Global;
///
/// impl Heap for Global {
///     fn collect<'s, T>(items: impl Iterator<Item = T>) -> Store<'s, T> {
///         items.collect::<Vec<T>>().into()
///     }
/// }
/// ```
pub trait Heap {
    /// Moves `items` to the heap.
    fn collect<'s, T>(items: impl Iterator<Item = T>) -> Store<'s, T>;

    /// Room for a [`Table`] of `count` values.
    fn slots<'s, T>(count: usize) -> Store<'s, Slot<T>> {
        Self::collect((0..count).map(|_| Slot::EMPTY))
    }
}

/// Copies as much as fits, and says how much.
#[cfg(feature = "cm")]
#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let from = from.get(..to.len()).unwrap_or(from);
    // Unlike `copy_from_slice`, this links no panic however it is optimised.
    zerocopy::IntoBytes::write_to_prefix(from, to).map_or(0, |()| from.len())
}
