//! Registered memory, cut into buffers of one size.

use tavor_ib::verbs;

use super::Buffer;
use crate::Group;
use crate::boundary::{Memory, Privileged, Purpose};
use crate::error::{Error, Refused, ensure};
use crate::platform::{Mapping, whole_pages};
use crate::records::{Carver, Records};

/// Registered memory that lends [`Buffer`]s, through [`verbs::Pool`]. No peer can reach it.
#[derive(Debug)]
pub struct Pool {
    memory: Memory,
    bytes: usize,
    size: u32,
    /// The offsets of the buffers that are not out, of which there are `available`.
    free: Records<usize>,
    available: usize,
}

impl Pool {
    /// The bytes that a pool of `count` buffers of `size` bytes takes from the platform.
    pub fn memory(size: usize, count: usize) -> usize {
        let shared = whole_pages(Self::stride(size).saturating_mul(count));
        shared.saturating_add(whole_pages(Records::<usize>::bytes(count)))
    }

    /// No two buffers share a cache line.
    fn stride(size: usize) -> usize {
        size.saturating_add(63) & !63
    }
}

impl verbs::Pool for Pool {
    type Buffer = Buffer;

    #[inline]
    fn take(&mut self) -> Option<Buffer> {
        let offset = *self.free.get(self.available.wrapping_sub(1))?;
        self.available -= 1;
        // SAFETY: the offset is that of a buffer of this pool, to which no token exists.
        Some(unsafe { Buffer::new(self.memory.shared.add(offset), self.size, self.memory.key) })
    }

    #[inline]
    fn put(&mut self, buffer: Buffer) -> Result<(), verbs::Refused<Buffer>> {
        let start = self.memory.shared.addr().get();
        let offset = buffer.start().addr().get().wrapping_sub(start);
        match self.free.get_mut(self.available) {
            Some(slot) if offset < self.bytes => {
                *slot = offset;
                self.available += 1;
                Ok(())
            }
            _ => Err(verbs::Refused {
                error: verbs::Error::InvalidHandle,
                returned: buffer,
            }),
        }
    }

    #[inline]
    fn available(&self) -> usize {
        self.available
    }
}

impl<M: Mapping> Group<M> {
    /// Allocates and registers `count` zeroed buffers of `size` bytes, each aligned to 64, for
    /// this group's queues (`ibv_reg_mr`).
    pub fn create_pool(
        &mut self,
        privileged: &mut dyn Privileged,
        size: usize,
        count: usize,
    ) -> Result<Pool, Error> {
        ensure(size != 0 && count != 0, Error::InvalidArgument)?;
        ensure(size <= Buffer::MAX_LENGTH, Error::TooLarge)?;
        let stride = Pool::stride(size);
        let bytes = stride.checked_mul(count).ok_or(Error::TooLarge)?;
        let records = Records::<usize>::bytes(count);
        let mut memory = Memory::VACANT;
        self.caller(privileged)
            .allocate(&mut memory, Purpose::Buffers, bytes, records)?;
        // SAFETY: the records were allocated for this table.
        let mut carver = unsafe { Carver::new(memory.records) };
        Ok(Pool {
            memory,
            bytes,
            size: size as u32,
            free: carver.take(count, |index| (count - 1 - index) * stride),
            available: count,
        })
    }

    /// Frees a pool (`ibv_dereg_mr`). Refused while any of its buffers is out.
    pub fn destroy_pool(
        &mut self,
        privileged: &mut dyn Privileged,
        pool: Pool,
    ) -> Result<(), Refused<Pool>> {
        ensure(pool.available == pool.free.len(), Error::InUse)
            // SAFETY: no token is out, and success consumes the pool.
            .and_then(|()| unsafe { privileged.release(self.id(), pool.memory) })
            .map_err(|error| error.returning(pool))
    }
}
