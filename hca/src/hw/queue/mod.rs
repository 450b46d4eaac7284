//! What passes through the queues: work requests (WQEs), doorbells and completions (CQEs).
//!
//! Each layout is big-endian and converts both ways, so the model reads with the code that the
//! driver writes with.

mod address_vector;
mod cqe;
mod doorbell;
mod link;
mod segment;

pub(crate) use address_vector::path_rate;
pub use address_vector::{AddressVectorEntry, static_rate};
pub use cqe::{Cqe, CqeFailure, CqeOutcome, CqeSuccess, Side, Syndrome};
pub use doorbell::{CqCommand, Doorbell, EqCommand};
pub use link::{Link, SendOpcode, WqeAddress, WqeSize};
pub use segment::{
    AtomicSegment, BindSegment, DataSegment, DatagramSegment, InlineHeader, MlxControl,
    RemoteSegment, WqeFlags, WqeHeader,
};

/// `flag` as the bit numbered `bit`.
#[inline(always)]
const fn flag(flag: bool, bit: u32) -> u32 {
    (flag as u32) << bit
}

/// Whether the bit numbered `bit` is set.
#[inline(always)]
const fn is_set(word: u32, bit: u32) -> bool {
    word >> bit & 1 != 0
}
