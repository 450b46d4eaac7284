//! What can go wrong in building or changing a fabric.

use tavor_ib::PortNumber;

use super::NodeId;

/// A request that the fabric refused. It is unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FabricError {
    /// The node belongs to another fabric.
    #[error("{0} is not in the fabric")]
    NoNode(NodeId),
    /// The node has fewer ports.
    #[error("{0:?} has no port {1}")]
    NoPort(String, PortNumber),
    /// The port has a cable in it already.
    #[error("port {1} of {0:?} is already cabled")]
    Cabled(String, PortNumber),
    /// The port has no cable in it.
    #[error("port {1} of {0:?} has no cable")]
    Uncabled(String, PortNumber),
    /// No adapter has this name.
    #[error("the fabric has no adapter named {0:?}")]
    NoPlace(String),
    /// Several adapters have this description.
    #[error("several adapters are described as {0:?}; give a node name or GUID instead")]
    AmbiguousPlace(String),
    /// Another host is there.
    #[error("the adapter {0:?} is already taken")]
    PlaceTaken(String),
    /// Every adapter is taken.
    #[error("all {0} of the fabric's adapters are taken")]
    Full(usize),
}
