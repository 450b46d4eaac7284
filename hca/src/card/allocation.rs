//! Memory from the platform.

use core::alloc::Layout;
use core::ptr::NonNull;

use super::firmware::Firmware;
use crate::error::Error;
use crate::platform::{Mapping, PAGE_SIZE, Platform, Usage, whole_pages};

impl<P: Platform> Firmware<P> {
    /// Allocates at least one byte. What the card can reach is zeroed, so nothing stale is sent.
    #[inline(always)]
    pub(super) fn allocate(&mut self, bytes: usize, usage: Usage) -> Result<NonNull<u8>, Error> {
        let memory = allocate(&mut self.platform, bytes, usage).ok_or(Error::OutOfMemory)?;
        if usage != Usage::Records {
            // SAFETY: the memory is new, and of this size.
            unsafe {
                self.registers
                    .bus()
                    .sync_for_card(memory, whole_pages(bytes))
            };
        }
        Ok(memory)
    }
}

/// Allocates at least one byte. Only records have arbitrary contents.
pub(super) fn allocate(
    platform: &mut impl Platform,
    bytes: usize,
    usage: Usage,
) -> Option<NonNull<u8>> {
    let layout = layout(bytes, usage)?;
    match usage {
        Usage::Records => platform.allocate(layout, usage),
        Usage::Streaming | Usage::Interleaved => platform.allocate_zeroed(layout, usage),
    }
}

/// # Safety
///
/// `memory` was allocated with these arguments, and nothing will touch it again.
pub(super) unsafe fn free(
    platform: &mut impl Platform,
    memory: NonNull<u8>,
    bytes: usize,
    usage: Usage,
) {
    if let Some(layout) = layout(bytes, usage) {
        // SAFETY: passed on to the caller.
        unsafe { platform.free(memory, layout, usage) };
    }
}

fn layout(bytes: usize, usage: Usage) -> Option<Layout> {
    let align = match usage {
        Usage::Records => crate::records::ALIGN,
        Usage::Streaming | Usage::Interleaved => PAGE_SIZE,
    };
    Some(
        Layout::from_size_align(bytes.max(1), align)
            .ok()?
            .pad_to_align(),
    )
}
