//! An engine's exchanges, each with the state of the protocol that it serves.
//!
//! The states lie beside the engine's table, not in it, so that the engine's code exists once.

use core::ops::{Deref, DerefMut};

use super::engine::{Engine, Exchange};
use crate::context::Client;
use crate::tools::{Entry, Heap, Key, Slot, Store};
use crate::{Error, Token};

pub(crate) struct Exchanges<'s, T> {
    engine: Engine<'s>,
    states: Store<'s, Entry<T>>,
}

impl<'s, T> Exchanges<'s, T> {
    pub(crate) fn new(room: Room<'s, T>) -> Self {
        Self {
            engine: Engine::new(room.slots),
            states: room.states,
        }
    }

    #[inline]
    pub(crate) fn open(&mut self, client: Client, token: Token, state: T) -> Result<Key, Error> {
        let key = self.engine.insert(client, token)?;
        *self.states.get_mut(key.position()).ok_or(Error::Full)? = Entry::Occupied(state);
        Ok(key)
    }

    pub(crate) fn get_mut(&mut self, key: Key) -> Option<(&mut Exchange, &mut T)> {
        let state = self.states.get_mut(key.position())?.get_mut()?;
        Some((self.engine.table.get_mut(key)?, state))
    }

    #[cfg(any(feature = "sa", feature = "cm"))]
    pub(crate) fn state(&self, key: Key) -> Option<&T> {
        self.engine.table.get(key)?;
        self.states.get(key.position())?.get()
    }

    /// As [`Table::find`](crate::tools::Table::find), judging by the state.
    #[cfg(any(feature = "sa", feature = "cm"))]
    pub(crate) fn find(
        &self,
        index: crate::tools::Index,
        name: &impl core::hash::Hash,
        is_it: impl Fn(&T) -> bool,
    ) -> Option<Key> {
        let is_it = |key| self.state(key).is_some_and(&is_it);
        self.engine.table.find_key(index, name, is_it)
    }
}

impl<'s, T> Deref for Exchanges<'s, T> {
    type Target = Engine<'s>;

    #[inline]
    fn deref(&self) -> &Engine<'s> {
        &self.engine
    }
}

impl<'s, T> DerefMut for Exchanges<'s, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine<'s> {
        &mut self.engine
    }
}

/// Room for [`Exchanges`], borrowed or owned.
pub(crate) struct Room<'s, T> {
    slots: Store<'s, Slot<Exchange>>,
    states: Store<'s, Entry<T>>,
}

impl<T> Room<'_, T> {
    pub(crate) fn allocate<H: Heap>(count: usize) -> Self {
        Self {
            slots: H::slots(count),
            states: H::collect((0..count).map(|_| Entry::Vacant)),
        }
    }
}

/// Room for `N` exchanges in one value.
pub(crate) struct Arrays<T, const N: usize>([Slot<Exchange>; N], [Entry<T>; N]);

impl<T, const N: usize> Arrays<T, N> {
    pub(crate) const EMPTY: Self = Self([Slot::EMPTY; N], [const { Entry::Vacant }; N]);

    pub(crate) fn lend(&mut self) -> Room<'_, T> {
        Room {
            slots: Store::Borrowed(&mut self.0),
            states: Store::Borrowed(&mut self.1),
        }
    }
}
