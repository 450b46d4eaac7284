//! Objects by number.

/// A table of contexts. A number's low bits choose its slot and the rest is a tag, which
/// software may change at every reuse.
pub(super) struct Table<T> {
    /// Grown as slots are used, so an idle chip holds almost nothing.
    slots: Vec<Option<Box<(u32, T)>>>,
    mask: u32,
    reserved: u32,
}

impl<T> Default for Table<T> {
    /// A table with no usable slot.
    fn default() -> Self {
        Self::new(0, 1)
    }
}

impl<T> Table<T> {
    pub(super) fn new(log_slots: u8, reserved: u32) -> Self {
        Self {
            slots: Vec::new(),
            mask: (1 << log_slots) - 1,
            reserved,
        }
    }

    #[inline]
    fn slot(&self, number: u32) -> usize {
        (number & self.mask) as usize
    }

    pub(super) fn is_reserved(&self, number: u32) -> bool {
        number & self.mask < self.reserved
    }

    /// Whether any object has the slot of `number`.
    pub(super) fn is_taken(&self, number: u32) -> bool {
        matches!(self.slots.get(self.slot(number)), Some(Some(_)))
    }

    /// The object with exactly this number.
    #[inline]
    pub(super) fn get(&mut self, number: u32) -> Option<&mut T> {
        let slot = self.slot(number);
        let (own, object) = self.slots.get_mut(slot)?.as_deref_mut()?;
        (*own == number).then_some(object)
    }

    /// The object in the slot of `number`, whatever its tag, which is how commands name one.
    pub(super) fn in_slot(&mut self, number: u32) -> Option<&mut T> {
        let slot = self.slot(number);
        Some(&mut self.slots.get_mut(slot)?.as_mut()?.1)
    }

    pub(super) fn insert(&mut self, number: u32, object: T) {
        let slot = self.slot(number);
        if self.slots.len() <= slot {
            self.slots.resize_with(slot + 1, || None);
        }
        self.slots[slot] = Some(Box::new((number, object)));
    }

    pub(super) fn remove(&mut self, number: u32) -> Option<T> {
        let slot = self.slot(number);
        Some(self.slots.get_mut(slot)?.take()?.1)
    }
}
