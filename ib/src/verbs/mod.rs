//! All that a portable protocol knows of a device.
//!
//! [`Queues`] is the data path and never blocks. [`Control`] makes and changes objects and may
//! block for a bounded time. Both are statically dispatched and hold nothing particular to one
//! adapter.
//!
//! Memory is owned. Posting moves a [`Buffer`] to its queue, and exactly one of these gives it
//! back: its [`Completion`], a [`Refused`] post, [`Queues::drain`], or the reset or destruction
//! of the queue.

mod address;
mod borrowed;
mod buffer;
mod completion;
mod control;
mod device;
mod error;
mod queue_pair;
mod queues;

pub use address::{AddressVector, Destination, GlobalRoute, MadAddress};
pub use buffer::{Buffer, Part, Pool, Region, RemoteAccess, RemoteMemory};
pub use completion::{Completion, Operation, Source, Status, Tag};
pub use control::Control;
pub use device::{Event, Limits, PortAttributes};
pub use error::{Error, Refused};
pub use queue_pair::{
    AlternatePath, MigrationState, QpAttributes, QpCapacity, QpConfig, QpState, Service, SrqConfig,
};
pub use queues::{Notify, Queues, ReceiveQueue, SendOptions};
