//! Why the driver refused or failed.

use tavor_ib::verbs::{self, QpState};

use crate::group::Attribute;
use crate::hw::control::{Catastrophe, Opcode, Status};
use crate::platform::Bar;

/// A refusal that hands back what the call would have taken.
pub type Refused<T> = verbs::Refused<T, Error>;

/// Why the driver refused or failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
// Aligned, it moves as one word, which saves code on 32-bit targets.
#[cfg_attr(target_pointer_width = "32", repr(align(4)))]
// With 0 unused, that is what a success is, which is the cheapest test.
#[repr(u8)]
pub enum Error {
    /// Try again after a completion, or after draining.
    #[error("the queue is full")]
    QueueFull = 1,
    /// The object was destroyed, or belongs to another group or card.
    #[error("the handle or buffer is stale or belongs elsewhere")]
    InvalidHandle,
    /// An argument is out of range, or does not suit the queue pair's service.
    #[error("an argument is invalid")]
    InvalidArgument,
    /// The object's state does not allow the verb.
    #[error("the object is in the wrong state")]
    InvalidState,
    /// Something else still depends on the object.
    #[error("the object is still in use")]
    InUse,
    /// A size is beyond what the card, or the queue, was made for.
    #[error("a size is beyond the limit")]
    TooLarge,
    /// The card lacks the feature.
    #[error("the card does not support that")]
    Unsupported,
    /// The platform has no more memory.
    #[error("out of memory")]
    OutOfMemory,
    /// The platform has no bus address for a page.
    #[error("the card cannot reach that memory")]
    Unreachable,
    /// Destroy one, or bring the card up with a larger [`Profile`](crate::Profile).
    #[error("the profile allows no more {0:?}")]
    Exhausted(Resource),
    /// The [`Profile`](crate::Profile) asks for a number that the card cannot give.
    #[error("the card cannot have that many {0:?}")]
    Profile(Resource),
    /// No transition joins the two states.
    #[error("a queue pair cannot go from {from:?} to {to:?}")]
    Transition {
        /// The state that it is in.
        from: QpState,
        /// The state asked for.
        to: QpState,
    },
    /// The transition needs this attribute.
    #[error("the transition needs the attribute {0:?}")]
    MissingAttribute(Attribute),
    /// The transition cannot set this attribute.
    #[error("the transition cannot set the attribute {0:?}")]
    ForbiddenAttribute(Attribute),
    /// This attribute's value is out of range.
    #[error("the attribute {0:?} is out of range")]
    InvalidAttribute(Attribute),
    /// The completion queue holds more than the new size would, or the count is above its capacity.
    #[error("too many entries for the completion queue")]
    TooManyEntries,
    /// A private buffer's length is not its verb's.
    #[error("the private buffer has the wrong length")]
    WrongLength,
    /// A completion named nothing that was posted. It has been discarded.
    #[error("the card wrote a completion that matches no request")]
    BadCompletion,
    /// The firmware's answer to this command makes no sense.
    #[error("the card's answer to {0} is impossible")]
    BadAnswer(Opcode),
    /// The firmware refused a command.
    #[error("the card answered {opcode} with {status}")]
    Command {
        /// The refusal.
        status: Status,
        /// The command.
        opcode: Opcode,
    },
    /// A command never finished, so the card was halted.
    #[error("the card never finished {0}")]
    Timeout(Opcode),
    /// The card reported that it has failed, and was halted.
    #[error("the card reported a catastrophic error: {0}")]
    Catastrophe(Catastrophe),
    /// An event queue overflowed or the completion queue of QP0 and QP1 failed, so the card was
    /// halted.
    #[error("the card lost events")]
    EventsLost,
    /// The card no longer answers on the bus.
    #[error("the card does not answer")]
    Vanished,
    /// The card was halted on request.
    #[error("the card is halted")]
    Halted,
    /// The PCI function is something else.
    #[error("the device is not an MT23108, or an MT25208 in its compatible mode")]
    NotTavor,
    /// The platform could not map part of this BAR.
    #[error("the BAR for {0:?} cannot be mapped")]
    Unmapped(Bar),
    /// The card has no MSI-X capability.
    #[error("the card does not offer MSI-X")]
    NoMessages,
    /// The test interrupt did not come: check its routing, or poll.
    #[error("the card's interrupt did not arrive")]
    NoInterrupt,
}

/// Something of which a card has a limited number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Resource {
    /// Ports.
    Ports,
    /// Queue groups.
    Groups,
    /// Queue pairs.
    Qps,
    /// Completion queues.
    Cqs,
    /// Shared receive queues.
    Srqs,
    /// Pools, grants and windows.
    Regions,
    /// Pages of registered memory.
    RegisteredPages,
    /// Reads and atomics that one queue pair serves.
    Reads,
    /// Multicast groups.
    MulticastGroups,
    /// Queue pairs in one multicast group.
    MulticastMembers,
    /// Management datagrams that wait.
    Mads,
    /// Bytes of tables in the card's own memory.
    TableBytes,
}

impl Error {
    /// The refusal that hands `returned` back.
    #[inline]
    pub(crate) fn returning<T>(self, returned: T) -> Refused<T> {
        Refused {
            error: self,
            returned,
        }
    }
}

impl From<Error> for verbs::Error {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        match error {
            Error::QueueFull => Self::QueueFull,
            Error::InvalidHandle => Self::InvalidHandle,
            Error::InvalidArgument
            | Error::MissingAttribute(_)
            | Error::ForbiddenAttribute(_)
            | Error::InvalidAttribute(_) => Self::InvalidArgument,
            Error::InvalidState | Error::Transition { .. } => Self::InvalidState,
            Error::InUse => Self::InUse,
            Error::TooLarge | Error::TooManyEntries => Self::TooLarge,
            Error::Unsupported => Self::Unsupported,
            Error::OutOfMemory | Error::Unreachable => Self::OutOfMemory,
            Error::Exhausted(_) => Self::OutOfObjects,
            _ => Self::Device,
        }
    }
}

/// Fails with `error` unless `condition` holds.
#[inline(always)]
pub(crate) fn ensure(condition: bool, error: Error) -> Result<(), Error> {
    if condition {
        Ok(())
    } else {
        core::hint::cold_path();
        Err(error)
    }
}
