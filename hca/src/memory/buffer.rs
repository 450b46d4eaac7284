//! The token for a run of registered bytes.

use core::fmt;
use core::ops::{Deref, DerefMut, Range};
use core::ptr::NonNull;

use tavor_ib::LocalKey;
use tavor_ib::verbs;
use zerocopy::big_endian::{U32, U64};

use crate::error::{Error, ensure};
use crate::group::Brand;
use crate::hw::queue::DataSegment;
use crate::platform::Mapping;

/// Sole ownership of a run of registered bytes, from a [`Pool`](crate::Pool).
///
/// Posting moves it to the queue, so nothing can touch it while the card may:
///
/// ```compile_fail,E0382
/// # use tavor_hca::{Buffer, Group, Qp, platform::Mapping};
/// # use tavor_ib::verbs::Tag;
/// fn peek(group: &mut Group<impl Mapping>, qp: Qp, buffer: Buffer) -> u8 {
///     group.receives(qp).unwrap().post(buffer, Tag(0)).unwrap();
///     buffer[0]
/// }
/// ```
///
/// Nor can a view of it be kept:
///
/// ```compile_fail,E0505
/// # use tavor_hca::{Buffer, Group, Qp, platform::Mapping};
/// # use tavor_ib::verbs::{Part, Tag};
/// fn scribble(group: &mut Group<impl Mapping>, qp: Qp, mut buffer: Buffer) {
///     let bytes = &mut buffer[..];
///     group.sends(qp).unwrap().send(Part::prefix(buffer, 1), Tag(0)).unwrap();
///     bytes[0] = 1;
/// }
/// ```
///
/// Nor a second token:
///
/// ```compile_fail,E0277
/// fn twin(buffer: &tavor_hca::Buffer) -> tavor_hca::Buffer {
///     Clone::clone(buffer)
/// }
/// ```
///
/// Dropping one leaks it, and its pool can then never be destroyed.
pub struct Buffer {
    /// Also its address under `key`. So a key that is stale, or another card's, reaches nothing.
    start: NonNull<u8>,
    /// Its length, above its key in the byte order of a WQE. As one field, these let a token travel
    /// in two registers.
    length_and_key: u64,
}

impl Buffer {
    /// The most bytes in one buffer.
    pub const MAX_LENGTH: usize = 0x7fff_ffff;

    /// # Safety
    ///
    /// The bytes are initialised, from 1 to [`Self::MAX_LENGTH`], and this token's alone for good.
    #[inline(always)]
    pub(crate) unsafe fn new(start: NonNull<u8>, length: u32, key: LocalKey) -> Self {
        Self {
            start,
            length_and_key: u64::from(length) << 32 | u64::from(key.0.to_be()),
        }
    }

    #[inline(always)]
    fn length(&self) -> usize {
        (self.length_and_key >> 32) as usize
    }

    #[inline(always)]
    fn key_bytes(&self) -> [u8; 4] {
        (self.length_and_key as u32).to_ne_bytes()
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> LocalKey {
        LocalKey(u32::from_be_bytes(self.key_bytes()))
    }

    /// The length of `range`, if that is within this buffer and this is `brand`'s group's.
    #[inline]
    pub(crate) fn check(&self, range: &Range<usize>, brand: Brand) -> Result<u32, Error> {
        ensure(brand.marks(self.key_bytes()), Error::InvalidHandle)?;
        let within = range.start <= range.end && range.end <= self.length();
        ensure(within, Error::InvalidArgument)?;
        Ok((range.end - range.start) as u32)
    }

    /// How the card names the byte at `offset`.
    #[inline(always)]
    pub(crate) fn address(&self, offset: usize) -> usize {
        self.start.addr().get() + offset
    }

    /// How the card names `range`, which was checked.
    #[inline(always)]
    pub(crate) fn segment(&self, range: &Range<usize>) -> DataSegment {
        DataSegment {
            length: U32::new((range.end - range.start) as u32),
            key: U32::from_bytes(self.key_bytes()),
            address: U64::new(self.address(range.start) as u64),
        }
    }

    /// Readies the part of `range` that is within this buffer for the card.
    #[inline(always)]
    pub(crate) fn sync_for_card(&self, range: Range<usize>, bus: &impl Mapping) {
        let end = range.end.min(self.length());
        let start = range.start.min(end);
        // SAFETY: the bytes are within the buffer.
        unsafe { bus.sync_for_card(self.start.add(start), end - start) };
    }

    /// Readies the same for the CPU, which has not written them since they were the card's.
    #[inline(always)]
    pub(crate) fn sync_for_cpu(&self, range: Range<usize>, bus: &impl Mapping) {
        let end = range.end.min(self.length());
        let start = range.start.min(end);
        // SAFETY: the bytes are within the buffer.
        unsafe { bus.sync_for_cpu(self.start.add(start), end - start) };
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this token's alone, and the card has no request that names them.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.length()).as_ref() }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { NonNull::slice_from_raw_parts(self.start, self.length()).as_mut() }
    }
}

impl verbs::Buffer for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.length(), self.start)
    }
}

// SAFETY: it owns its bytes, like a box.
unsafe impl Send for Buffer {}
// SAFETY: the same.
unsafe impl Sync for Buffer {}

/// The caller's own memory, registered with [`Hca::register`](crate::Hca::register).
///
/// This is the raw layer: the caller does the bookkeeping that a [`Pool`](crate::Pool) would.
#[derive(Debug)]
pub struct Registration {
    pub(crate) memory: NonNull<[u8]>,
    pub(crate) key: LocalKey,
}

impl Registration {
    /// A token for `range`, unless that is empty, too long or not within the memory.
    ///
    /// # Safety
    ///
    /// Until the token is dropped, the bytes are initialised and nothing else uses them. Where
    /// caches are not coherent, nothing else uses their cache lines either.
    #[inline]
    pub unsafe fn buffer(&self, range: Range<usize>) -> Option<Buffer> {
        let fits =
            range.end <= self.memory.len() && (1..=Buffer::MAX_LENGTH).contains(&range.len());
        // SAFETY: the range is within the memory, and the caller vouches for the rest.
        fits.then(|| unsafe {
            let start = self.memory.cast::<u8>().add(range.start);
            Buffer::new(start, range.len() as u32, self.key)
        })
    }
}

// SAFETY: it only names memory.
unsafe impl Send for Registration {}
