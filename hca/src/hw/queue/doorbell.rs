//! The eight-byte writes that tell the card of new work.

use tavor_ib::CqNumber;

use super::{WqeAddress, WqeSize, flag, is_set};

/// One write to a doorbell page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Doorbell {
    /// A chain of sends was posted. The fields repeat the link to its first WQE.
    Send {
        /// The queue pair's 24-bit number.
        queue: u32,
        /// Where the first WQE is.
        address: WqeAddress,
        /// Its [`SendOpcode`](super::SendOpcode) code.
        opcode: u8,
        /// Its size.
        size: WqeSize,
        /// Whether it waits for earlier reads and atomics.
        fence: bool,
    },
    /// Receives were posted.
    Receive {
        /// The 24-bit number of the queue pair or shared receive queue.
        queue: u32,
        /// Where the first WQE is.
        address: WqeAddress,
        /// Its size, or [`WqeSize::NONE`] for a shared receive queue.
        size: WqeSize,
        /// How many, from 1 to [`Doorbell::MAX_RECEIVES`].
        count: u32,
    },
    /// An order for a completion queue.
    Cq(CqNumber, CqCommand),
    /// An order for the event queue of this 6-bit number.
    Eq(u8, EqCommand),
}

/// An order for a completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum CqCommand {
    /// Advance the consumer index by this many, at least 1.
    Advance(u32),
    /// Raise an event for any completion after this index, or after the consumer index.
    Arm(Option<u32>),
    /// The same, for a solicited or failed one.
    ArmSolicited(Option<u32>),
    /// Set the consumer index.
    SetConsumer(u32),
    /// Raise an event once this many entries are outstanding.
    ArmAfter(u32),
}

/// An order for an event queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum EqCommand {
    /// Advance the consumer index by 1.
    Advance,
    /// Interrupt at the next entry.
    Arm,
    /// Let a completion queue that has raised its event be armed again.
    DisarmCq(CqNumber),
    /// Set the consumer index.
    SetConsumer(u32),
    /// Interrupt at every entry.
    ArmAlways,
}

impl Doorbell {
    /// The offset of the send doorbell in its page.
    pub const SEND: usize = 0x10;
    /// The offset of the receive doorbell.
    pub const RECEIVE: usize = 0x18;
    /// The offset of the completion queue doorbell.
    pub const CQ: usize = 0x20;
    /// The offset of the event queue doorbell.
    pub const EQ: usize = 0x28;
    /// The most receives that one doorbell covers.
    pub const MAX_RECEIVES: u32 = 256;

    /// The offset in the page, and the bytes to store there.
    #[inline(always)]
    pub fn encode(self) -> (usize, [u8; 8]) {
        let (offset, first, second) = match self {
            Self::Send {
                queue,
                address,
                opcode,
                size,
                fence,
            } => (
                Self::SEND,
                address.get() | flag(fence, 5) | u32::from(opcode & 0x1f),
                queue << 8 | size.units(),
            ),
            Self::Receive {
                queue,
                address,
                size,
                count,
            } => (
                Self::RECEIVE,
                address.get() | size.units(),
                queue << 8 | count & 0xff,
            ),
            Self::Cq(cq, command) => {
                let (code, parameter) = match command {
                    CqCommand::Advance(count) => (1, count.wrapping_sub(1)),
                    CqCommand::Arm(after) => (2, after.unwrap_or(u32::MAX)),
                    CqCommand::ArmSolicited(after) => (3, after.unwrap_or(u32::MAX)),
                    CqCommand::SetConsumer(index) => (4, index),
                    CqCommand::ArmAfter(count) => (5, count),
                };
                (Self::CQ, code << 24 | cq.get(), parameter)
            }
            Self::Eq(eq, command) => {
                let (code, parameter) = match command {
                    EqCommand::Advance => (1, 0),
                    EqCommand::Arm => (2, 0),
                    EqCommand::DisarmCq(cq) => (3, cq.get()),
                    EqCommand::SetConsumer(index) => (4, index),
                    EqCommand::ArmAlways => (5, 0),
                };
                (Self::EQ, code << 24 | u32::from(eq & 0x3f), parameter)
            }
        };
        let both = u64::from(first) << 32 | u64::from(second);
        (offset, both.to_be_bytes())
    }

    /// Reads a store at `offset` in a page, unless no doorbell is there or its command is unknown.
    #[inline]
    pub fn decode(offset: usize, bytes: [u8; 8]) -> Option<Self> {
        let both = u64::from_be_bytes(bytes);
        let (first, second) = ((both >> 32) as u32, both as u32);
        let index = (second != u32::MAX).then_some(second);
        let cq = |command| Self::Cq(CqNumber::new(first), command);
        let eq = |command| Self::Eq(first as u8 & 0x3f, command);
        Some(match (offset, first >> 24) {
            (Self::SEND, _) => Self::Send {
                queue: second >> 8,
                address: WqeAddress::new(first),
                opcode: first as u8 & 0x1f,
                size: WqeSize::new(second),
                fence: is_set(first, 5),
            },
            (Self::RECEIVE, _) => Self::Receive {
                queue: second >> 8,
                address: WqeAddress::new(first),
                size: WqeSize::new(first),
                count: (second.wrapping_sub(1) & 0xff) + 1,
            },
            (Self::CQ, 1) => cq(CqCommand::Advance(second.wrapping_add(1))),
            (Self::CQ, 2) => cq(CqCommand::Arm(index)),
            (Self::CQ, 3) => cq(CqCommand::ArmSolicited(index)),
            (Self::CQ, 4) => cq(CqCommand::SetConsumer(second)),
            (Self::CQ, 5) => cq(CqCommand::ArmAfter(second)),
            (Self::EQ, 1) => eq(EqCommand::Advance),
            (Self::EQ, 2) => eq(EqCommand::Arm),
            (Self::EQ, 3) => eq(EqCommand::DisarmCq(CqNumber::new(second))),
            (Self::EQ, 4) => eq(EqCommand::SetConsumer(second)),
            (Self::EQ, 5) => eq(EqCommand::ArmAlways),
            _ => return None,
        })
    }
}
