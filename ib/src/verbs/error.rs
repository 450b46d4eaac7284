//! Why a verb was refused.

use core::fmt;

/// Why a verb was refused, in terms that hold for any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// Try again after a completion.
    #[error("the queue is full")]
    QueueFull,
    /// Try again after destroying something.
    #[error("the device has no more objects of that kind")]
    OutOfObjects,
    /// Try again after freeing something.
    #[error("out of memory that the device can reach")]
    OutOfMemory,
    /// The object was destroyed, or was never this device's.
    #[error("the handle or buffer is stale or belongs elsewhere")]
    InvalidHandle,
    /// An argument is missing, out of range or not allowed.
    #[error("an argument is invalid")]
    InvalidArgument,
    /// The object's state does not allow the verb.
    #[error("the object is in the wrong state")]
    InvalidState,
    /// Something else still depends on the object.
    #[error("the object is still in use")]
    InUse,
    /// A size is beyond the device's [`Limits`](super::Limits).
    #[error("a size is beyond the device's limit")]
    TooLarge,
    /// The device lacks the feature.
    #[error("the device does not support that")]
    Unsupported,
    /// The device refused, failed, or wrote something impossible.
    #[error("the device failed")]
    Device,
}

/// A refusal that hands back what the call would have taken.
pub struct Refused<T, E = Error> {
    /// Why.
    pub error: E,
    /// What the caller passed in.
    pub returned: T,
}

impl<T, E: fmt::Debug> fmt::Debug for Refused<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refused")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<T, E: fmt::Display> fmt::Display for Refused<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T, E: core::error::Error> core::error::Error for Refused<T, E> {}
