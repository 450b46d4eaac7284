//! Shared receive queue contexts.

use zerocopy::big_endian::{U16, U32};

use super::field::{Low24, Pd, UarPage, codes, layout, word};

layout! {
    /// The state of a shared receive queue.
    SrqContext[0x20] {
        /// Bits 63:32 of every WQE's address.
        0x00 wqe_base: U32,
        /// The size of its WQEs.
        0x04 wqes: SrqWqes,
        /// Its state and domain.
        0x08 owner: SrqOwner,
        /// The key by which WQEs are fetched.
        0x0c wqe_key: U32,
        /// The page that may ring it.
        0x10 uar: Low24<UarPage>,
        /// An event is raised when fewer WQEs than this remain, and the limit becomes 0.
        0x14 limit: U16,
        /// How many WQEs it holds; read-only.
        0x16 held: U16,
        _18 = 8,
    }
}

word! {
    /// The WQEs of a shared receive queue.
    SrqWqes {
        /// Bits 31:6 of the address of the next; read-only.
        next: u32 = 26,
        /// The size of each, in units of 16 bytes.
        units: u8 = 6,
    }

    /// The state and domain of a shared receive queue.
    SrqOwner {
        /// Who owns it.
        state: SrqState = 4,
        _ = 4,
        /// The domain of its WQEs and their buffers.
        pd: Pd = 24,
    }
}

codes! {
    /// Who owns a shared receive queue.
    SrqState(u8) {
        /// The card.
        DEVICE = 0x0,
        /// The card, and it has failed.
        ERROR = 0x1,
        /// Software.
        SOFTWARE = 0xf,
    }
}
