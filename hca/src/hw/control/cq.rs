//! Completion queue contexts.

use tavor_ib::CqNumber;
use zerocopy::big_endian::{U32, U64};

use super::field::{EqNumber, Low24, Pd, codes, layout, word};
use super::{QueueShape, QueueStatus};

layout! {
    /// The state of a completion queue.
    CqContext[0x40] {
        /// Its status and mode.
        0x00 flags: CqFlags,
        /// The address of its buffer, under `key`; 32-byte aligned.
        0x04 start: U64,
        /// Its size and doorbell page.
        0x0c shape: QueueShape,
        /// Where its failure is reported.
        0x10 error_eq: EqChoice,
        /// Where its completions are reported.
        0x14 completion_eq: EqChoice,
        /// The domain of `key`.
        0x18 pd: Low24<Pd>,
        /// The key of its buffer.
        0x1c key: U32,
        /// The producer index at the last event; read-only.
        0x20 last_notified: U32,
        /// The producer index after the last solicited completion; read-only.
        0x24 solicited_producer: U32,
        /// The next entry that software reads, and where the first completion goes.
        0x28 consumer: U32,
        /// The next entry that the card writes.
        0x2c producer: U32,
        /// Its own number.
        0x30 number: Low24<CqNumber>,
        _34 = 0xc,
    }

    /// The input of RESIZE_CQ.
    ResizeCq[0x40] {
        _00 = 4,
        /// The address of the new buffer, under `key`.
        0x04 start: U64,
        /// Its size; the doorbell page is ignored.
        0x0c shape: QueueShape,
        _10 = 0xc,
        /// Its key, in the queue's domain.
        0x1c key: U32,
        _20 = 0x20,
    }
}

word! {
    /// The status and mode of a completion queue.
    CqFlags {
        /// Whether it has failed.
        status: QueueStatus = 4,
        _ = 9,
        /// Its address is translated by its key.
        translate: bool = 1,
        /// The card writes on without regard to the consumer index.
        ignore_overrun: bool = 1,
        _ = 5,
        /// Whether it will raise an event.
        state: CqState = 4,
        _ = 8,
    }

    /// A word that names an event queue.
    EqChoice {
        _ = 24,
        /// The queue, or [`EqNumber::NONE`].
        eq: EqNumber = 8,
    }
}

codes! {
    /// Whether a completion queue will raise an event.
    CqState(u8) {
        /// Not until it is armed.
        DISARMED = 0x0,
        /// On its next completion.
        ARMED = 0x1,
        /// On its next solicited or failed completion.
        ARMED_SOLICITED = 0x4,
        /// It has, and the event's handler has yet to disarm it.
        FIRED = 0xa,
    }
}
