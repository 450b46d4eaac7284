//! What can go wrong in building or changing a fabric.

use tavor_ib::{PKey, PortNumber};

use super::NodeId;
use super::builder::MAX_PARTITIONS;
use crate::topology::{ReadError, Topology};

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
    /// No node has this name, description or GUID.
    #[error("the fabric has no node called {0:?}")]
    Unknown(String),
    /// The node is not a place for an adapter.
    #[error("{0:?} is not an adapter")]
    NoPlace(String),
    /// Several nodes have this description.
    #[error("several nodes are described as {0:?}; give a node name or GUID instead")]
    Ambiguous(String),
    /// Another host is there.
    #[error("the adapter {0:?} is already taken")]
    PlaceTaken(String),
    /// Every adapter is taken.
    #[error("all {0} of the fabric's adapters are taken")]
    Full(usize),
    /// More places were asked for than a subnet can address.
    #[error("{0} adapters are too many: the limit is {limit}", limit = Topology::MAX_STAR)]
    TooManyPlaces(usize),
    /// The built-in subnet manager has nowhere to run.
    #[error("the built-in subnet manager runs on a switch, and the topology has none")]
    NoSwitch,
    /// A fault plan disturbs the built-in subnet manager, and there is none.
    #[error("the plan stops the built-in subnet manager, and the fabric has none")]
    NoManager,
    /// A fault plan names a node that is not a simulated MT23108.
    #[error("{0:?} has no card to disturb")]
    NoCard(String),
    /// Partitions were asked for, but not the manager that would make them.
    #[error("partitions need the built-in subnet manager; configure them in your own instead")]
    UnmanagedPartition,
    /// More partitions were asked for than a port's table holds.
    #[error("a port can be in at most {MAX_PARTITIONS} partitions besides the default one")]
    TooManyPartitions,
    /// The key's low 15 bits are 0.
    #[error("{0} names no partition")]
    Partition(PKey),
    /// The topology file could not be used.
    #[error(transparent)]
    Topology(#[from] ReadError),
    /// The capture and the topology are one file.
    #[error("the capture would overwrite the topology file")]
    CaptureOverTopology,
    /// The share of packets to lose is not one.
    #[error("a loss rate is between 0 and 1, and {0} is not")]
    Loss(f64),
    /// The capture with this name could not be created or written.
    #[error("cannot write the capture {0}")]
    Capture(String, #[source] std::io::Error),
}
