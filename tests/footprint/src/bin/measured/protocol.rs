//! How the image reaches a card in another process: requests on its standard output, and answers
//! of eight bytes on its standard input. Both ends compile this file.

use zerocopy::little_endian::U32;
use zerocopy::{Immutable, IntoBytes, TryFromBytes};

/// The file, in the working directory, that both ends have as DMA memory.
pub(crate) const MEMORY_FILE: &core::ffi::CStr = c"dma";
pub(crate) const MEMORY_BYTES: usize = 16 << 20;
pub(crate) const MEMORY_BUS_ADDRESS: u64 = 0x1000_0000;
/// The port of the echo servers, the image's and its peer's.
pub(crate) const PORT: u16 = 7;
pub(crate) const ADDRESS: [u8; 4] = [192, 0, 2, 50];
pub(crate) const PEER: [u8; 4] = [192, 0, 2, 1];
/// The answer to [`Kind::Delay`] that asks the image to shut down; any other is the time.
pub(crate) const STOP: u64 = 0;

#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub(crate) enum Kind {
    ReadConfig,
    WriteConfig,
    ReadBar,
    WriteBar,
    /// Lets `value` nanoseconds pass.
    Delay,
    /// All went well, and the stack went `value` bytes deep.
    Finished,
}

#[derive(TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Request {
    pub(crate) kind: Kind,
    /// The number of a BAR.
    pub(crate) bar: u8,
    pub(crate) offset: U32,
    pub(crate) value: U32,
}
