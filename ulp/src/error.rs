//! Why a call was refused.

use tavor_ib::verbs;

/// Why a call was refused. It changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// The storage that was provided for such things is all in use.
    #[error("every slot is in use")]
    Full,
    /// The handle's object has ended or is another client's, or the path is from an earlier LID.
    #[error("the handle or path is stale")]
    Stale,
    /// The object's state does not allow the call.
    #[error("the call does not fit the present state")]
    WrongState,
    /// The private data is longer than its message can carry.
    #[error("private data is limited to {limit} bytes here")]
    TooLong {
        /// The most that fits.
        limit: u8,
    },
    /// The service already has a listener.
    #[error("the service already has a listener")]
    ServiceInUse,
    /// The port is not active.
    #[error("the port is not active")]
    PortDown,
    /// The port's table has no key of that partition.
    #[error("the port is not in that partition")]
    NotInPartition,
    /// The device refused a verb.
    #[error(transparent)]
    Device(#[from] verbs::Error),
}
