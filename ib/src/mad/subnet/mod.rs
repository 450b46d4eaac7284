//! Subnet management: SMPs, their directed routes, and their attributes.

mod node;
mod port;
mod smp;
mod switch;
mod tables;

pub use node::{ManagerState, NodeDescription, NodeInfo, NodeKind, SmInfo};
pub use port::{Capabilities, LinkControl, LinkStatus, PhysicalState, PortInfo, PortTiming};
pub use smp::{Hop, MAX_HOPS, Smp};
pub use switch::{LinearForwardingTable, MulticastForwardingTable, SwitchInfo, SwitchStatus};
pub use tables::{GuidInfo, PKeyTable, SlToVlTable, VlArbitrationTable};
