//! Changing the protection table: giving and taking entries, and binding windows.

use tavor_hca::hw::control::{Mpt, MptFlags, Pd};
use tavor_hca::hw::queue::BindSegment;
use zerocopy::IntoBytes;

use super::Memory;

impl Memory {
    /// Starts using the table at `address`, which is aligned and in DDR.
    pub(crate) fn open(&mut self, address: u64, log_entries: u8) {
        (self.mpts, self.mpt_mask) = (address, (1 << log_entries) - 1);
        self.ddr.version += 1;
    }

    pub(crate) fn close(&mut self) {
        self.open(0, 0);
        self.given.clear();
    }

    #[inline]
    pub(crate) fn mpt_index(&self, key: u32) -> u32 {
        key & self.mpt_mask
    }

    #[inline]
    pub(super) fn mpt_address(&self, key: u32) -> u64 {
        self.mpts + u64::from(self.mpt_index(key)) * size_of::<Mpt>() as u64
    }

    /// The entry in the slot of `key`, if the card was given one.
    pub(crate) fn mpt(&self, key: u32) -> Option<Mpt> {
        let given = self.given.contains(&self.mpt_index(key));
        self.ddr
            .peek(self.mpt_address(key))
            .copied()
            .filter(|_| given)
    }

    fn store(&mut self, slot: u32, mpt: &Mpt) {
        if let Some(offset) = self
            .ddr
            .offset_of(self.mpt_address(slot), size_of::<Mpt>() as u64)
        {
            self.ddr.write(offset, mpt.as_bytes());
        }
    }

    /// Makes `mpt` valid. A window starts unbound.
    pub(crate) fn give(&mut self, mut mpt: Mpt) {
        mpt.flags.set_owner(0);
        mpt.windows.set(0);
        if !mpt.flags.region() {
            mpt.length.set(0);
        }
        self.given.insert(self.mpt_index(mpt.key.get()));
        self.store(mpt.key.get(), &mpt);
    }

    /// Invalidates `mpt`, which is in `slot`, and returns it as software gets it back.
    pub(crate) fn take(&mut self, slot: u32, mut mpt: Mpt) -> Mpt {
        self.unbind(&mpt);
        mpt.flags.set_owner(MptFlags::SOFTWARE);
        self.given.remove(&self.mpt_index(slot));
        self.store(slot, &mpt);
        mpt
    }

    fn unbind(&mut self, window: &Mpt) {
        if !window.flags.region() && window.length.get() != 0 {
            self.count_window(window.parent_key.get(), -1);
        }
    }

    fn count_window(&mut self, key: u32, change: i32) {
        if let Some(mut region) = self.mpt(key) {
            let windows = region.windows.get().saturating_add_signed(change);
            region.windows.set(windows);
            self.store(key, &region);
        }
    }

    /// Runs a bind for a queue pair in `pd`. If it is refused, nothing changes.
    pub(crate) fn bind(&mut self, pd: Pd, bind: &BindSegment) -> Option<()> {
        let (key, parent, rights) = (bind.window_key.get(), bind.region_key.get(), bind.access());
        let old = self.mpt(key)?;
        if old.flags.region() || old.pd.get() != pd {
            return None;
        }
        if bind.length.get() != 0 {
            let region = self.covering(parent, pd, bind.start.get(), bind.length.get())?;
            let writable = region.flags.local_write() || !(rights.write || rights.atomic);
            let rebinding = old.length.get() != 0 && old.parent_key.get() == parent;
            let limit = region.window_limit.get();
            let has_room = limit == 0 || rebinding || region.windows.get() < limit;
            if !(region.flags.region() && region.flags.bind() && writable && has_room) {
                return None;
            }
            self.count_window(parent, 1);
        }
        self.unbind(&old);

        let mut window = old;
        window.flags.set_remote_read(rights.read);
        window.flags.set_remote_write(rights.write);
        window.flags.set_atomic(rights.atomic);
        (window.key, window.parent_key) = (bind.window_key, bind.region_key);
        (window.start, window.length) = (bind.start, bind.length);
        self.store(key, &window);
        Some(())
    }
}
