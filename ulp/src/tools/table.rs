//! Values in the caller's slots, named by keys that go stale.

use core::{fmt, iter, mem};

use super::cells::{At, Cell, Cells, Totals};
use super::{Key, Store};

/// An `Option` whose empty form is zero, which keeps a `static` of slots out of the image.
#[repr(u8)]
pub(crate) enum Entry<T> {
    Vacant,
    Occupied(T),
}

impl<T> Entry<T> {
    #[inline]
    pub(crate) const fn get(&self) -> Option<&T> {
        match self {
            Self::Occupied(value) => Some(value),
            Self::Vacant => None,
        }
    }

    #[inline]
    pub(crate) const fn get_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Occupied(value) => Some(value),
            Self::Vacant => None,
        }
    }
}

/// Room for one value of a [`Table`]: `[Slot::EMPTY; N]` is room for N.
pub struct Slot<T> {
    cell: Cell,
    entry: Entry<T>,
}

impl<T> Slot<T> {
    /// A slot that holds nothing.
    pub const EMPTY: Self = Self {
        cell: Cell::EMPTY,
        entry: Entry::Vacant,
    };
}

impl<T> fmt::Debug for Slot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

/// Up to 65,535 values. Each may have a deadline, stand in three [`Queue`](super::Queue)s and be
/// found by three [`Index`](super::Index)es. Nothing but iteration depends on how many there are,
/// save that setting a deadline takes logarithmic time.
///
/// ```
/// use tavor_ib::Instant;
/// use tavor_ulp::tools::{Slot, Table};
///
/// let mut slots = [Slot::EMPTY; 2];
/// let mut table = Table::new(&mut slots[..]);
/// let key = table.insert("query").unwrap();
/// table.set_deadline(key, Some(Instant::from_nanos(5)));
/// assert_eq!(table.pop_expired(Instant::from_nanos(4)), None);
/// assert_eq!(table.pop_expired(Instant::from_nanos(5)), Some(key));
/// assert_eq!(table.remove(key), Some("query"));
/// assert_eq!(table.get(key), None);
/// ```
pub struct Table<'s, T> {
    slots: Store<'s, Slot<T>>,
    pub(super) totals: Totals,
}

impl<T> Cells for Table<'_, T> {
    #[inline]
    fn cell(&self, at: At) -> Option<&Cell> {
        Some(&self.slots.get(usize::from(at.get()) - 1)?.cell)
    }

    #[inline]
    fn cell_mut(&mut self, at: At) -> Option<&mut Cell> {
        Some(&mut self.slots.get_mut(usize::from(at.get()) - 1)?.cell)
    }

    #[inline]
    fn totals(&mut self) -> &mut Totals {
        &mut self.totals
    }
}

impl<'s, T> Table<'s, T> {
    /// An empty table in `slots`.
    #[inline(never)]
    pub fn new(slots: impl Into<Store<'s, Slot<T>>>) -> Self {
        let mut slots = slots.into();
        let (capacity, mut cleared) = (slots.len().try_into().unwrap_or(u16::MAX), 0);
        for slot in slots.iter_mut() {
            slot.entry = Entry::Vacant;
            slot.cell.clear(&mut cleared, capacity);
        }
        let totals = Totals::new(capacity);
        Self { slots, totals }
    }

    /// A table with room for nothing.
    #[cfg(feature = "sdp")]
    pub(crate) fn empty() -> Self {
        Self {
            slots: Store::Borrowed(&mut []),
            totals: Totals::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn cells(&self) -> &dyn Cells {
        self
    }

    #[inline(always)]
    pub(super) fn cells_mut(&mut self) -> &mut dyn Cells {
        self
    }

    /// How many values it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.totals.capacity.into()
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.totals.len.into()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.totals.len == 0
    }

    /// Whether [`Table::insert`] would refuse.
    pub fn is_full(&self) -> bool {
        self.totals.free.is_none()
    }

    /// The key that the next value inserted will get.
    pub fn next_key(&self) -> Option<Key> {
        let at = self.totals.free?;
        let generation = self.cell(at)?.generation | 1;
        Some(Key { at, generation })
    }

    /// Adds a value, or hands it back if there is no room.
    #[inline]
    pub fn insert(&mut self, value: T) -> Result<Key, T> {
        if let Some(key) = self.cells_mut().occupy()
            && let Some(slot) = self.slots.get_mut(key.position())
        {
            slot.entry = Entry::Occupied(value);
            return Ok(key);
        }
        Err(value)
    }

    /// Adds the value that `make` makes of its key, if there is room. A big one is made where it
    /// will lie.
    #[cfg(feature = "ipoib")]
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce(Key) -> T) -> Option<Key> {
        let key = self.cells_mut().occupy()?;
        self.slots.get_mut(key.position())?.entry = Entry::Occupied(make(key));
        Some(key)
    }

    /// Takes a value out, with its deadline and index entries.
    ///
    /// If it still stands in a queue, that queue skips it, and its slot is free only from then on.
    #[inline]
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.cells_mut().vacate(key)?;
        let slot = self.slots.get_mut(key.position())?;
        match mem::replace(&mut slot.entry, Entry::Vacant) {
            Entry::Occupied(value) => Some(value),
            Entry::Vacant => None,
        }
    }

    /// As [`Table::remove`], but drops the value where it lies, so that a big one takes no stack.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn discard(&mut self, key: Key) {
        if self.cells_mut().vacate(key).is_some()
            && let Some(slot) = self.slots.get_mut(key.position())
        {
            slot.entry = Entry::Vacant;
        }
    }

    /// The value that `key` names.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn get(&self, key: Key) -> Option<&T> {
        let slot = self.slots.get(key.position())?;
        slot.entry
            .get()
            .filter(|_| slot.cell.generation == key.generation)
    }

    /// The value that `key` names.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let Slot { cell, entry } = self.slots.get_mut(key.position())?;
        entry
            .get_mut()
            .filter(|_| cell.generation == key.generation)
    }

    /// The key of the value at `position`, for a walk that changes the table as it goes.
    #[inline]
    pub fn key_at(&self, position: usize) -> Option<Key> {
        let at = At::new(u16::try_from(position).ok()?.wrapping_add(1))?;
        self.cells().key(at)
    }

    /// Every value, with its key.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        let mut walk = Walk::START;
        iter::from_fn(move || {
            let key = walk.next(self)?;
            Some((key, self.get(key)?))
        })
    }

    /// Every value.
    #[cfg(feature = "ipoib")]
    #[inline]
    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|slot| slot.entry.get())
    }

    /// Every value.
    #[cfg(feature = "ipoib")]
    #[inline]
    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots
            .iter_mut()
            .filter_map(|slot| slot.entry.get_mut())
    }
}

/// A walk through the keys of a table, which may change between its steps.
#[derive(Clone, Copy)]
pub(crate) struct Walk(u16);

impl Walk {
    pub(crate) const START: Self = Self(0);

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn next<T>(&mut self, table: &Table<'_, T>) -> Option<Key> {
        self.step(table.cells())
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    fn step(&mut self, cells: &dyn Cells) -> Option<Key> {
        loop {
            let at = At::new(self.0.wrapping_add(1))?;
            cells.cell(at)?;
            self.0 = at.get();
            if let Some(key) = cells.key(at) {
                return Some(key);
            }
        }
    }
}

impl<T> fmt::Debug for Table<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} of {})", self.len(), self.capacity())
    }
}
