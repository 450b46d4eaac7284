//! Nodes, the links between them, and the scheduler that runs both.
//!
//! ```
//! use tavor_ib::mad::{Attribute, Class, subnet::NodeInfo};
//! use tavor_ib::{Duration, PortNumber, PortState};
//! use tavor_sim::agent::{BareAdapter, Identity};
//! use tavor_sim::fabric::{Fabric, Fault};
//!
//! let mut fabric = Fabric::builder().places(2).seed(7).build()?;
//! let host = fabric.attach(None, |place| {
//!     BareAdapter::new(&Identity::adapter(place.guid, 2, &place.description))
//! })?;
//!
//! // The subnet manager must get over the loss of its first question.
//! let question = Fault::drop().when(|packet| packet.is_mad(Class::SUBNET_DIRECTED, NodeInfo::ID));
//! let fault = fabric.inject(question.nth(1));
//! fabric.run_for(Duration::from_secs(5));
//!
//! let port = fabric.agent(host).unwrap().port(PortNumber::ONE).unwrap();
//! assert_eq!((fabric.hits(fault), port.state()), (1, PortState::Active));
//! # Ok::<(), tavor_sim::fabric::FabricError>(())
//! ```

mod agenda;
mod builder;
mod burst;
mod carry;
mod clock;
mod error;
mod fault;
mod links;
mod network;
mod node;
mod nodes;
mod options;
mod packet;
mod place;
mod recording;
mod shared;
mod step;
mod tap;
mod train;
mod watch;

use tavor_ib::Instant;

pub use builder::Builder;
pub use burst::{Burst, Packets, Passage};
pub use error::FabricError;
pub use fault::{CardFault, Fault, FaultId, FaultPlan};
pub use node::{Context, Endpoint, Node, NodeId};
pub use options::FabricOptions;
pub use packet::Packet;
pub use place::Place;
pub use shared::{Background, FabricGuard, SharedFabric};
pub use tap::Sighting;
pub(crate) use train::{Cargo, Train};

/// A simulated subnet.
///
/// Nothing happens until it is stepped. Time is virtual, so the same seed and the same calls give
/// the same run, unless it is put on the wall clock with [`Fabric::use_wall_clock`].
pub struct Fabric {
    slots: Vec<nodes::Slot>,
    network: network::Network,
    agenda: agenda::Agenda,
    clock: clock::Clock,
    places: Vec<Place>,
    /// The switch on which the built-in subnet manager runs.
    manager: Option<NodeId>,
    watch: Option<Box<watch::Watch>>,
    timeline: fault::Timeline,
}

impl Fabric {
    /// An empty fabric, whose interleaving and faults follow from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            slots: Vec::new(),
            network: network::Network::new(seed),
            agenda: agenda::Agenda::default(),
            clock: clock::Clock::Virtual,
            places: Vec::new(),
            manager: None,
            watch: None,
            timeline: fault::Timeline::default(),
        }
    }

    /// The time on the fabric's clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.clock.read(self.network.now)
    }
}

impl std::fmt::Debug for Fabric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fabric")
            .field("now", &self.now())
            .field("nodes", &self.nodes().count())
            .finish_non_exhaustive()
    }
}
