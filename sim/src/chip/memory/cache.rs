//! Recent translations. They last until DDR changes, so nothing can tell that they are kept.

use super::Access;
use super::region::Page;

const SLOTS: usize = 256;
const PAGE_SHIFT: u32 = 12;

#[derive(Clone, Copy, Default)]
struct Slot {
    access: u64,
    /// Of DDR, when the tables were read.
    version: u64,
    page: Page,
}

pub(super) struct Cache(Box<[Slot; SLOTS]>);

impl Default for Cache {
    fn default() -> Self {
        Self(Box::new([Slot::default(); SLOTS]))
    }
}

#[inline(always)]
fn tag(access: Access) -> u64 {
    u64::from(access.pd.0) << 40 | (access.right as u64) << 32 | u64::from(access.key)
}

#[inline(always)]
fn index(access: Access, address: u64) -> usize {
    // Many regions may start at one address, and a buffer is both read and written.
    let (page, right) = ((address >> PAGE_SHIFT) as u32, access.right as u32);
    page.wrapping_add(access.key.wrapping_mul(37))
        .wrapping_add(right * 131) as usize
        % SLOTS
}

impl Cache {
    /// A page that is open to `access`, and may or may not be the one with `address`.
    #[inline(always)]
    pub(super) fn page(&self, version: u64, access: Access, address: u64) -> Option<&Page> {
        let slot = &self.0[index(access, address)];
        (slot.access == tag(access) && slot.version == version).then_some(&slot.page)
    }

    #[inline]
    pub(super) fn keep(&mut self, version: u64, access: Access, address: u64, page: Page) {
        self.0[index(access, address)] = Slot {
            access: tag(access),
            version,
            page,
        };
    }
}
