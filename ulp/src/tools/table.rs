//! Values in the caller's slots, named by keys that go stale.

use core::num::NonZeroU16;
use core::{fmt, mem};

use tavor_ib::Instant;

use super::Store;
use super::index::{Chain, INDEXES};
use super::queue::{LANES, Link};

/// A slot's position, counted from 1 so that unused storage is all zeros.
pub(super) type At = NonZeroU16;

/// Names a value in a [`Table`] until that value is removed, and nothing afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Key {
    pub(super) at: At,
    generation: u32,
}

impl Key {
    /// The key in 48 bits, which leaves the top 16 of a tag or token free.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        (self.generation as u64) << 16 | self.at.get() as u64
    }

    /// The key in the low 48 bits of `bits`.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        let (at, generation) = (At::new(bits as u16)?, (bits >> 16) as u32);
        Some(Self { at, generation })
    }

    /// The slot's position, from 0.
    #[inline]
    pub const fn position(self) -> usize {
        self.at.get() as usize - 1
    }
}

/// What a table keeps about a slot, whatever it holds.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    generation: u32,
    next_free: Option<At>,
    pub(super) deadline: Instant,
    /// Where this slot stands in the heap of deadlines.
    pub(super) rank: Option<At>,
    /// The slot whose rank is this slot's position: the heap itself.
    pub(super) ranked: Option<At>,
    pub(super) links: [Link; LANES],
    pub(super) chains: [Chain; INDEXES],
}

/// Reaches cells without naming the value's type, so that code off the data path exists once.
pub(super) trait Cells {
    fn cell(&mut self, at: At) -> Option<&mut Cell>;
}

impl<T> Cells for Store<'_, Slot<T>> {
    #[inline]
    fn cell(&mut self, at: At) -> Option<&mut Cell> {
        Some(&mut self.get_mut(usize::from(at.get()) - 1)?.cell)
    }
}

/// An `Option` whose empty form is zero, which keeps a `static` of slots out of the image.
#[repr(u8)]
enum Entry<T> {
    Vacant,
    Occupied(T),
}

/// Room for one value of a [`Table`]: `[Slot::EMPTY; N]` is room for N.
pub struct Slot<T> {
    pub(super) cell: Cell,
    entry: Entry<T>,
}

impl<T> Slot<T> {
    /// A slot that holds nothing.
    pub const EMPTY: Self = Self {
        cell: Cell {
            generation: 0,
            next_free: None,
            deadline: Instant::ZERO,
            rank: None,
            ranked: None,
            links: [Link::NONE; LANES],
            chains: [Chain::NONE; INDEXES],
        },
        entry: Entry::Vacant,
    };

    #[inline]
    pub(super) fn occupant(&self, at: At) -> Option<(Key, &T)> {
        let generation = self.cell.generation;
        match &self.entry {
            Entry::Occupied(value) => Some((Key { at, generation }, value)),
            Entry::Vacant => None,
        }
    }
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
    pub(super) slots: Store<'s, Slot<T>>,
    free: Option<At>,
    len: u16,
    /// How many values have a deadline.
    pub(super) timed: u16,
}

impl<'s, T> Table<'s, T> {
    /// An empty table in `slots`.
    pub fn new(slots: impl Into<Store<'s, Slot<T>>>) -> Self {
        let mut slots = slots.into();
        let mut free = None;
        for (position, slot) in (0..u16::MAX).zip(slots.iter_mut()).rev() {
            slot.entry = Entry::Vacant;
            slot.cell = Slot::<()>::EMPTY.cell;
            slot.cell.next_free = mem::replace(&mut free, At::new(position.wrapping_add(1)));
        }
        Self {
            slots,
            free,
            len: 0,
            timed: 0,
        }
    }

    /// How many values it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slots.len().min(u16::MAX.into())
    }

    /// How many values it holds.
    pub fn len(&self) -> usize {
        self.len.into()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether [`Table::insert`] would refuse.
    pub fn is_full(&self) -> bool {
        self.free.is_none()
    }

    /// The key that the next value inserted will get.
    pub fn next_key(&self) -> Option<Key> {
        let at = self.free?;
        let generation = self.slot(at)?.cell.generation;
        Some(Key { at, generation })
    }

    /// Adds a value, or hands it back if there is no room.
    #[inline]
    pub fn insert(&mut self, value: T) -> Result<Key, T> {
        let key = self.next_key();
        let Some((key, slot)) = key.and_then(|k| Some((k, self.slots.get_mut(k.position())?)))
        else {
            return Err(value);
        };
        slot.entry = Entry::Occupied(value);
        self.free = slot.cell.next_free.take();
        self.len = self.len.wrapping_add(1);
        Ok(key)
    }

    /// Takes a value out, with its deadline and index entries.
    ///
    /// If it still stands in a queue, that queue skips it, and its slot is free only from then on.
    pub fn remove(&mut self, key: Key) -> Option<T> {
        self.get(key)?;
        self.set_deadline(key, None);
        self.unindex_all(key);
        let slot = self.slots.get_mut(key.position())?;
        slot.cell.generation = slot.cell.generation.wrapping_add(1);
        let Entry::Occupied(value) = mem::replace(&mut slot.entry, Entry::Vacant) else {
            return None;
        };
        self.len = self.len.wrapping_sub(1);
        self.recycle(key.at);
        Some(value)
    }

    /// Frees a vacant slot, once no queue runs through it.
    pub(super) fn recycle(&mut self, at: At) {
        if let Some(cell) = self.slots.cell(at)
            && !cell.links.iter().any(Link::is_queued)
        {
            cell.next_free = self.free.replace(at);
        }
    }

    #[inline]
    pub(super) fn slot(&self, at: At) -> Option<&Slot<T>> {
        self.slots.get(usize::from(at.get()) - 1)
    }

    /// The value that `key` names.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        let (current, value) = self.slot(key.at)?.occupant(key.at)?;
        (current == key).then_some(value)
    }

    /// The value that `key` names.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        let slot = self.slots.get_mut(key.position())?;
        match &mut slot.entry {
            Entry::Occupied(value) if slot.cell.generation == key.generation => Some(value),
            _ => None,
        }
    }

    /// The key of the value at `position`, for a walk that changes the table as it goes.
    #[inline]
    pub fn key_at(&self, position: usize) -> Option<Key> {
        let at = At::new(u16::try_from(position).ok()?.wrapping_add(1))?;
        Some(self.slot(at)?.occupant(at)?.0)
    }

    /// Every value, with its key.
    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        let slots = (0..u16::MAX).zip(self.slots.iter());
        slots.filter_map(|(position, slot)| slot.occupant(At::new(position.wrapping_add(1))?))
    }
}

impl<T> fmt::Debug for Table<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} of {})", self.len, self.capacity())
    }
}
