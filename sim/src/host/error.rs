//! Why a host or a testbed failed.

use tavor_ib::Duration;

use crate::chip::Violation;
use crate::fabric::FabricError;

/// Why a host or a testbed failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostError {
    /// The fabric refused.
    #[error(transparent)]
    Fabric(#[from] FabricError),
    /// The driver refused.
    #[error(transparent)]
    Driver(#[from] tavor_hca::Error),
    /// A verb was refused.
    #[error(transparent)]
    Verbs(#[from] tavor_ib::verbs::Error),
    /// The stack refused a setting.
    #[error(transparent)]
    Setup(#[from] tavor_ulp::SetupError),
    /// A socket failed.
    #[error(transparent)]
    Socket(#[from] tavor_ulp::sdp::Error),
    /// A host has no address, or a destination is unspecified.
    #[error("there is no address to send to")]
    NoAddress,
    /// smoltcp was built with room for fewer addresses.
    #[error(
        "smoltcp takes at most {} addresses",
        smoltcp::config::IFACE_MAX_ADDR_COUNT
    )]
    TooManyAddresses,
    /// What was awaited did not happen.
    #[error("still waiting after {0:?} on the fabric's clock")]
    TimedOut(Duration),
    /// A driver broke the chip's contract.
    #[error("the driver on {host} broke the chip's contract: {violation}")]
    Violation {
        /// The name of its node.
        host: String,
        /// The first breach.
        violation: Violation,
    },
    /// Memory was still allocated after a host had shut down.
    #[error("{host} shut down with {allocations} allocations left: destroy every pool first")]
    Leak {
        /// The name of its node.
        host: String,
        /// How many.
        allocations: usize,
    },
}
