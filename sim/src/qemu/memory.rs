//! The guest's RAM, mapped into this process for DMA.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering, fence};

use rustix::fs::{self, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::Error;

/// The most RAM that one guest may have.
const RAM_LIMIT: u64 = 1 << 40;

/// A stretch of guest addresses, and where in which file it is kept.
#[derive(Debug)]
pub(super) struct Region {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) offset: u64,
    pub(super) file: OwnedFd,
}

#[derive(Debug)]
struct Mapping {
    address: u64,
    base: NonNull<u8>,
    size: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and only its owner unmaps it.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps `region`, unless its file could shrink: touching the lost part would then kill us.
    fn new(region: &Region) -> Result<Option<Self>, Error> {
        if !fs::fcntl_get_seals(&region.file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Ok(None);
        }
        let file_size = fs::fstat(&region.file)?.st_size as u64;
        let size = usize::try_from(region.size)
            .ok()
            .filter(|_| region.offset.saturating_add(region.size) <= file_size)
            .filter(|_| region.address.checked_add(region.size).is_some())
            .ok_or(Error::Protocol(
                "a RAM region lies beyond its file or the address space",
            ))?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let base = unsafe {
            mm::mmap(
                ptr::null_mut(),
                size,
                access,
                MapFlags::SHARED,
                &region.file,
                region.offset,
            )?
        };
        Ok(NonNull::new(base.cast()).map(|base| Self {
            address: region.address,
            base,
            size,
        }))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that we made, and no pointer into it outlives a copy.
        unsafe { mm::munmap(self.base.as_ptr().cast(), self.size) }.ok();
    }
}

/// The guest addresses that DMA can reach. The guest changes them at any time, so they are only
/// ever copied, never borrowed.
#[derive(Debug, Default)]
pub(super) struct GuestMemory {
    mappings: Vec<Mapping>,
}

impl GuestMemory {
    pub(super) fn map(regions: &[Region]) -> Result<Self, Error> {
        let sizes = regions.iter().map(|region| region.size);
        if sizes.fold(0, u64::saturating_add) > RAM_LIMIT {
            return Err(Error::Protocol("the guest has more than 1 TiB of RAM"));
        }
        let mappings = regions
            .iter()
            .filter_map(|region| Mapping::new(region).transpose());
        Ok(Self {
            mappings: mappings.collect::<Result<_, _>>()?,
        })
    }

    /// Copies out of the guest. `None` means that part of the range is not RAM.
    pub(super) fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.each_piece(address, into.len(), |source, range| {
            let into = &mut into[range];
            if is_word(source, into.len()) {
                // SAFETY: the word is aligned and lies in a live mapping.
                let word = unsafe { AtomicU32::from_ptr(source.cast()) };
                into.copy_from_slice(&word.load(Ordering::Relaxed).to_ne_bytes());
            } else {
                // SAFETY: the piece lies in a live mapping, which no slice of ours overlaps.
                unsafe { source.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
            }
            fence(Ordering::Acquire);
        })
    }

    /// Copies into the guest, after every earlier write and with the last byte last, because
    /// programs poll on it. `None` means that part of the range is not RAM.
    pub(super) fn write(&self, address: u64, from: &[u8]) -> Option<()> {
        self.each_piece(address, from.len(), |target, range| {
            let from = &from[range];
            fence(Ordering::Release);
            // A last word that is aligned goes in one store, so that a counter is never seen torn.
            match (from.split_last_chunk::<4>(), from.split_last()) {
                (Some((body, last)), _) if is_word(target.wrapping_add(body.len()), 4) => {
                    // SAFETY: the piece lies in a live mapping, and its last word is aligned.
                    let word = unsafe { AtomicU32::from_ptr(copy_in(body, target).cast()) };
                    word.store(u32::from_ne_bytes(*last), Ordering::Release);
                }
                (_, Some((last, body))) => {
                    // SAFETY: the piece lies in a live mapping.
                    let byte = unsafe { AtomicU8::from_ptr(copy_in(body, target)) };
                    byte.store(*last, Ordering::Release);
                }
                (_, None) => {}
            }
        })
    }

    /// Calls `copy` with the host address of each part of a range that lies in one mapping.
    fn each_piece(
        &self,
        address: u64,
        length: usize,
        mut copy: impl FnMut(*mut u8, Range<usize>),
    ) -> Option<()> {
        let mut done = 0;
        while done < length {
            let address = address.checked_add(done as u64)?;
            let (mapping, offset) = self.mappings.iter().find_map(|mapping| {
                let offset = address.wrapping_sub(mapping.address);
                (offset < mapping.size as u64).then_some((mapping, offset as usize))
            })?;
            let end = done + (length - done).min(mapping.size - offset);
            copy(mapping.base.as_ptr().wrapping_add(offset), done..end);
            done = end;
        }
        Some(())
    }
}

fn is_word(pointer: *mut u8, length: usize) -> bool {
    length == 4 && pointer.cast::<u32>().is_aligned()
}

/// Copies `bytes` to `target` and returns where they end.
///
/// # Safety
///
/// `target` must be writable for that many bytes, and not overlap them.
unsafe fn copy_in(bytes: &[u8], target: *mut u8) -> *mut u8 {
    // SAFETY: the caller promises just this.
    unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    target.wrapping_add(bytes.len())
}

#[cfg(test)]
mod tests {
    use rustix::fs::MemfdFlags;

    use super::*;

    fn region(address: u64, size: u64, file_size: u64, seals: SealFlags) -> Region {
        let file =
            fs::memfd_create("ram", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap();
        fs::ftruncate(&file, file_size).unwrap();
        fs::fcntl_add_seals(&file, seals).unwrap();
        Region {
            address,
            size,
            offset: 0,
            file,
        }
    }

    fn page(address: u64) -> Region {
        region(address, 0x10000, 0x10000, SealFlags::SHRINK)
    }

    #[test]
    fn copies_cross_adjacent_regions_at_any_alignment() {
        let memory = GuestMemory::map(&[page(0x20000), page(0x10000)]).unwrap();
        for (start, length) in (0x1fff0..0x20004).flat_map(|start| (0..24).map(move |n| (start, n)))
        {
            let written: Vec<u8> = (0..length).map(|n| n ^ start as u8 ^ length).collect();
            let mut read = vec![0; length.into()];
            memory.write(start, &written).unwrap();
            memory.read(start, &mut read).unwrap();
            assert_eq!(read, written);
        }
    }

    #[test]
    fn nothing_outside_ram_is_reached() {
        let memory = GuestMemory::map(&[page(0x10000)]).unwrap();
        for address in [0, 0xffff, 0x1ffff, 0x20000, u64::MAX] {
            assert_eq!(memory.write(address, &[1, 2]), None, "{address:#x}");
            assert_eq!(memory.read(address, &mut [0; 2]), None, "{address:#x}");
        }
    }

    #[test]
    fn a_file_that_is_short_or_could_shrink_is_never_touched() {
        assert!(GuestMemory::map(&[region(0, 0x20000, 0x10000, SealFlags::SHRINK)]).is_err());
        assert!(GuestMemory::map(&[page(u64::MAX - 0xfff)]).is_err());
        let memory = GuestMemory::map(&[region(0, 0x10000, 0x10000, SealFlags::empty())]).unwrap();
        assert_eq!(memory.read(0, &mut [0]), None);
    }
}
