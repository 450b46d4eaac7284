//! Subnet administration: the MADs and records by which hosts ask about the subnet.

mod datagram;
mod inventory;
mod multicast;
mod path;
mod selector;
mod service;

pub use datagram::{Rmpp, RmppFlags, RmppKind, SaMad};
pub use inventory::{
    ForwardingRecord, GuidInfoRecord, LinkRecord, NodeRecord, PKeyTableRecord, PortInfoRecord,
    SmInfoRecord, SwitchInfoRecord,
};
pub use multicast::{
    GroupFlow, JoinState, McMemberRecord, MemberComponents, Membership, SEND_ONLY_FULL_MEMBERS,
};
pub use path::{PathComponents, PathCount, PathFlow, PathRecord, PathService};
pub use selector::{Selected, Selector};
pub use service::{InformInfo, Report, ServiceRecord};
