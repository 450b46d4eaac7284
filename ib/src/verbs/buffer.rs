//! Memory that a device can reach.

use core::ops::{DerefMut, Range};

use super::{Error, Refused};
use crate::RemoteKey;

/// Sole ownership of a fixed run of registered bytes.
///
/// The device cannot write a buffer that the caller holds. Dropping one leaks it.
pub trait Buffer: DerefMut<Target = [u8]> {}

/// Registered memory, cut into buffers of one size.
pub trait Pool {
    /// What the pool lends.
    type Buffer: Buffer;

    /// Lends a buffer, unless all are out. Its contents are arbitrary.
    fn take(&mut self) -> Option<Self::Buffer>;

    /// Takes a buffer back. One from another pool is refused.
    fn put(&mut self, buffer: Self::Buffer) -> Result<(), Refused<Self::Buffer>>;

    /// How many buffers are not out.
    fn available(&self) -> usize;
}

/// A buffer, and the bytes of it that a work request acts on.
#[derive(Debug)]
pub struct Part<B> {
    /// The buffer, which moves to the queue whole.
    pub buffer: B,
    /// The bytes to send or fill. A range beyond the buffer is refused when posted.
    pub range: Range<usize>,
}

impl<B: Buffer> Part<B> {
    /// All of `buffer`.
    #[inline]
    pub fn whole(buffer: B) -> Self {
        let length = buffer.len();
        Self::prefix(buffer, length)
    }

    /// The first `length` bytes of `buffer`.
    #[inline]
    pub const fn prefix(buffer: B, length: usize) -> Self {
        Self {
            buffer,
            range: 0..length,
        }
    }
}

/// What a peer may do to memory, or through a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RemoteAccess {
    /// RDMA read.
    pub read: bool,
    /// RDMA write.
    pub write: bool,
    /// Compare-and-swap and fetch-and-add.
    pub atomic: bool,
}

impl RemoteAccess {
    /// Nothing.
    pub const NONE: Self = Self {
        read: false,
        write: false,
        atomic: false,
    };
    /// RDMA read alone.
    pub const READ: Self = Self {
        read: true,
        ..Self::NONE
    };
    /// RDMA write alone.
    pub const WRITE: Self = Self {
        write: true,
        ..Self::NONE
    };
    /// Everything.
    pub const ALL: Self = Self {
        read: true,
        write: true,
        atomic: true,
    };
}

/// A place in memory as a peer names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RemoteMemory {
    /// The address, which means something only under `key`.
    pub address: u64,
    /// The key.
    pub key: RemoteKey,
}

impl RemoteMemory {
    /// The place `bytes` further on.
    #[inline]
    pub const fn offset(self, bytes: u64) -> Self {
        Self {
            address: self.address.wrapping_add(bytes),
            key: self.key,
        }
    }
}

/// Memory that peers can reach. They may change it at any moment, so it offers only copies.
pub trait Region {
    /// The name of the first granted byte, to pass to a peer.
    fn remote(&self) -> RemoteMemory;

    /// Copies out the bytes that lie `offset` past the first granted one.
    fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), Error>;

    /// Copies `bytes` in, `offset` past the first granted byte.
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error>;
}
