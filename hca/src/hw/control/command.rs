//! The command register, and the commands that it takes.

use zerocopy::big_endian::{U16, U32, U64};

use super::field::{codes, layout, word};

layout! {
    /// The command register. Write it a word at a time, the last word last.
    Hcr[0x1c] {
        /// A value, or the bus address of the input mailbox.
        0x00 input: U64,
        /// Usually the number of the object.
        0x08 modifier: U32,
        /// The bus address of the output mailbox; after a polled command, its result.
        0x0c output: U64,
        /// Comes back in the event that reports the command.
        0x14 token: U16,
        _16 = 2,
        /// What to do.
        0x18 command: CommandWord,
    }
}

word! {
    /// The word that starts a command and tells how it ended.
    CommandWord {
        /// The outcome of a polled command.
        status: Status = 8,
        /// Set by software; the card clears it when it can take another command.
        go: bool = 1,
        /// Report by event.
        by_event: bool = 1,
        _ = 6,
        /// Selects a variant of the command; see [`op`].
        op: u8 = 4,
        /// The command.
        opcode: Opcode = 12,
    }
}

/// Values of [`CommandWord::op`].
pub mod op {
    /// CLOSE_HCA: close whatever is still in use.
    pub const CLOSE_PANIC: u8 = 1;
    /// HW2SW_MPT and TO_RESET: write no output mailbox.
    pub const NO_OUTPUT: u8 = 1;
    /// TO_RESET: from any state, without flushing.
    pub const FROM_ANY_STATE: u8 = 2;
    /// RESIZE_CQ: entries restart at 0, and the high word of the result is the new producer index.
    pub const RESIZE_LEGACY: u8 = 0;
    /// RESIZE_CQ: the producer index carries on, modulo the new size.
    pub const RESIZE_IN_PLACE: u8 = 1;
    /// CONF_SPECIAL_QP: QP0.
    pub const SPECIAL_SUBNET: u8 = 0;
    /// CONF_SPECIAL_QP: QP1.
    pub const SPECIAL_GENERAL: u8 = 1;
    /// MAD_IFC: do not check the M_Key.
    pub const SKIP_MKEY: u8 = 1;
    /// MAD_IFC: do not check the B_Key.
    pub const SKIP_BKEY: u8 = 2;
    /// MAD_IFC: the mailbox says how the MAD arrived.
    pub const WITH_ARRIVAL: u8 = 4;
}

/// Flags in [`Hcr::modifier`].
pub mod modifier {
    /// MAP_EQ: unmap the events.
    pub const UNMAP: u32 = 1 << 31;
    /// RTS2SQD: raise an event once the queue has drained.
    pub const DRAINED_EVENT: u32 = 1 << 31;
    /// A transition: the number is that of an end-to-end context.
    pub const END_TO_END: u32 = 1 << 24;
}

codes! {
    /// A firmware command, by the name that Mellanox gave it.
    Opcode(u16) {
        /// Starts the firmware and its memory.
        SYS_EN = 0x01,
        /// Stops them.
        SYS_DIS = 0x02,
        /// Writes [`DeviceLimits`](super::DeviceLimits).
        QUERY_DEV_LIM = 0x03,
        /// Writes [`FirmwareInfo`](super::FirmwareInfo).
        QUERY_FW = 0x04,
        /// Writes [`DdrInfo`](super::DdrInfo).
        QUERY_DDR = 0x05,
        /// Writes [`AdapterInfo`](super::AdapterInfo).
        QUERY_ADAPTER = 0x06,
        /// Opens the adapter with an [`InitHca`](super::InitHca).
        INIT_HCA = 0x07,
        /// Closes the adapter.
        CLOSE_HCA = 0x08,
        /// Opens the port in the modifier with an [`InitPort`](super::InitPort).
        INIT_IB = 0x09,
        /// Closes a port.
        CLOSE_IB = 0x0a,
        /// Writes the [`InitHca`](super::InitHca) in force.
        QUERY_HCA = 0x0b,
        /// Changes a port with a [`SetPort`](super::SetPort).
        SET_IB = 0x0c,
        /// Gives the card an [`Mpt`](super::Mpt) at the index in the modifier.
        SW2HW_MPT = 0x0d,
        /// Writes an [`Mpt`](super::Mpt).
        QUERY_MPT = 0x0e,
        /// Takes an [`Mpt`](super::Mpt) back.
        HW2SW_MPT = 0x0f,
        /// Reads translations; the input is the address of the first.
        READ_MTT = 0x10,
        /// Writes as many translations as the modifier says; see [`MttHeader`](super::MttHeader).
        WRITE_MTT = 0x11,
        /// Sends the event types in the input mask to the EQ in the modifier.
        MAP_EQ = 0x12,
        /// Gives the card an [`EqContext`](super::EqContext).
        SW2HW_EQ = 0x13,
        /// Takes an EQ back.
        HW2SW_EQ = 0x14,
        /// Writes an [`EqContext`](super::EqContext).
        QUERY_EQ = 0x15,
        /// Gives the card a [`CqContext`](super::CqContext).
        SW2HW_CQ = 0x16,
        /// Takes a CQ back.
        HW2SW_CQ = 0x17,
        /// Writes a [`CqContext`](super::CqContext).
        QUERY_CQ = 0x18,
        /// Reset to Init. Like most transitions it takes a [`QpMailbox`](super::QpMailbox).
        RST2INIT = 0x19,
        /// Init to ready to receive.
        INIT2RTR = 0x1a,
        /// Ready to receive to ready to send.
        RTR2RTS = 0x1b,
        /// Changes a QP that is ready to send.
        RTS2RTS = 0x1c,
        /// Send queue error to ready to send.
        SQERR2RTS = 0x1d,
        /// To the error state; no mailbox.
        TO_ERROR = 0x1e,
        /// Drains the send queue; no mailbox.
        RTS2SQD = 0x1f,
        /// Resumes a drained send queue.
        SQD2RTS = 0x20,
        /// To Reset; no input mailbox.
        TO_RESET = 0x21,
        /// Writes a [`QpMailbox`](super::QpMailbox).
        QUERY_QP = 0x22,
        /// Makes the even QP in the modifier, and the next, the two ports' QP0 or QP1; 0 releases.
        CONF_SPECIAL_QP = 0x23,
        /// Hands a [`MadMailbox`](super::MadMailbox) to the firmware's agents.
        MAD_IFC = 0x24,
        /// Writes the multicast entry at the index in the modifier.
        READ_MGM = 0x25,
        /// Replaces a multicast entry.
        WRITE_MGM = 0x26,
        /// Gives the bucket of the GID in the mailbox.
        MGID_HASH = 0x27,
        /// Moves a CQ to the buffer in a [`ResizeCq`](super::ResizeCq).
        RESIZE_CQ = 0x2c,
        /// Changes a QP in Init.
        INIT2INIT = 0x2d,
        /// Flushes cached translations.
        SYNC_TPT = 0x2f,
        /// Does nothing, which tests the interrupt.
        NOP = 0x31,
        /// Changes static configuration, before INIT_HCA.
        MOD_STAT_CFG = 0x34,
        /// Gives the card an [`SrqContext`](super::SrqContext).
        SW2HW_SRQ = 0x35,
        /// Takes an SRQ back.
        HW2SW_SRQ = 0x36,
        /// Writes an [`SrqContext`](super::SrqContext).
        QUERY_SRQ = 0x37,
        /// Changes a drained QP.
        SQD2SQD = 0x38,
        /// Sets an SRQ's limit to the input.
        ARM_SRQ = 0x40,
    }

    /// How a command ended.
    Status(u8) {
        /// It succeeded.
        OK = 0x00,
        /// The firmware failed.
        INTERNAL_ERROR = 0x01,
        /// No such opcode or variant.
        BAD_OPCODE = 0x02,
        /// A parameter is out of range.
        BAD_PARAMETER = 0x03,
        /// The system is not enabled, or the adapter is not open.
        BAD_SYSTEM_STATE = 0x04,
        /// The resource is reserved or not allocated.
        BAD_RESOURCE = 0x05,
        /// The resource is busy.
        BUSY = 0x06,
        /// The attached memory failed.
        DDR_ERROR = 0x07,
        /// A limit of the device is exceeded.
        OVER_LIMIT = 0x08,
        /// The resource is in the wrong state, or has the wrong owner.
        BAD_RESOURCE_STATE = 0x09,
        /// The index is out of range.
        BAD_INDEX = 0x0a,
        /// The flash image is damaged.
        BAD_FLASH = 0x0b,
        /// The QP is not in the state that the transition starts from.
        BAD_QP_STATE = 0x10,
        /// A segment's address or size is wrong.
        BAD_SEGMENT = 0x20,
        /// The region has windows bound to it.
        REGION_BOUND = 0x21,
        /// The firmware has no reply to the MAD.
        MAD_DROPPED = 0x30,
        /// The CQ holds more entries than the new size can.
        CQ_TOO_FULL = 0x40,
    }
}
