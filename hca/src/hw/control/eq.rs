//! Event queue contexts.

use zerocopy::big_endian::{U32, U64};

use super::field::{Low24, Pd, UarPage, codes, layout, word};

layout! {
    /// The state of an event queue.
    EqContext[0x40] {
        /// Its status and mode.
        0x00 flags: EqFlags,
        /// The address of its buffer, under `key`.
        0x04 start: U64,
        /// Its size and doorbell page.
        0x0c shape: QueueShape,
        /// The domain of `key`.
        0x10 pd: Low24<Pd>,
        _14 = 3,
        /// The adapter's pin, [`EqContext::MESSAGE`] plus a vector, or [`EqContext::NO_INTERRUPT`].
        0x17 interrupt: u8,
        /// How many events did not fit.
        0x18 lost: U32,
        /// The key of its buffer.
        0x1c key: U32,
        _20 = 8,
        /// The next entry that software reads.
        0x28 consumer: U32,
        /// The next entry that the card writes.
        0x2c producer: U32,
        _30 = 0x10,
    }
}

impl EqContext {
    /// The interrupt of MSI-X vector 0.
    pub const MESSAGE: u8 = 0x80;
    /// The interrupt of a queue that is only polled.
    pub const NO_INTERRUPT: u8 = 0x3c;
}

word! {
    /// The status and mode of an event queue.
    EqFlags {
        /// Whether it has failed.
        status: QueueStatus = 4,
        _ = 3,
        /// The card owns it.
        device_owned: bool = 1,
        _ = 5,
        /// Its address is translated by its key.
        translate: bool = 1,
        /// The card writes on without regard to the consumer index.
        ignore_overrun: bool = 1,
        _ = 7,
        /// Whether it will interrupt.
        state: EqState = 2,
        _ = 8,
    }

    /// The size and doorbell page of an event or completion queue.
    QueueShape {
        _ = 3,
        /// Its entries.
        log_entries: u8 = 5,
        /// The page that may ring it.
        uar: UarPage = 24,
    }
}

codes! {
    /// Whether an event or completion queue has failed.
    QueueStatus(u8) {
        /// It works.
        OK = 0x0,
        /// An entry found it full.
        OVERRUN = 0x9,
        /// Its buffer could not be written.
        WRITE_FAILED = 0xa,
    }

    /// Whether an event queue will interrupt.
    EqState(u8) {
        /// On its next entry.
        ARMED = 1,
        /// Not until it is armed again.
        FIRED = 2,
        /// On every entry.
        ALWAYS_ARMED = 3,
    }
}
