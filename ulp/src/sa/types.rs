//! What is asked of the subnet administrator, and what comes back.

use tavor_ib::verbs::{self, AddressVector, GlobalRoute};
use tavor_ib::{FlowLabel, Gid, Lid, Mtu, PKey, PortNumber, QKey, Rate, ServiceId, ServiceLevel};

use crate::tools::Key;
use crate::{Path, Token};

/// A path lookup whose answer has not been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lookup(pub(super) Key);

/// A wish to be in a multicast group, which holds until [`leave`](crate::Context::leave).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Membership(pub(super) Key);

/// The path that is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PathQuery {
    /// The local port.
    pub port: PortNumber,
    /// The other port.
    pub destination: Gid,
    /// The partition.
    pub pkey: PKey,
    /// The traffic class, if it matters.
    pub traffic_class: Option<u8>,
    /// The service that it is for, which may select a quality of service.
    pub service: Option<ServiceId>,
}

impl PathQuery {
    /// Any path from `port` to `destination` in the default partition.
    pub const fn new(port: PortNumber, destination: Gid) -> Self {
        Self {
            port,
            destination,
            pkey: PKey::DEFAULT,
            traffic_class: None,
            service: None,
        }
    }
}

/// The part that a port plays in a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Role {
    /// Sends, receives and keeps the group alive.
    Full = 1,
    /// Sends and receives while others keep it alive.
    NonMember = 2,
    /// Sends while others keep it alive.
    SendOnlyNonMember = 4,
    /// Sends and keeps it alive. Older subnet managers refuse this.
    SendOnlyFull = 8,
}

/// The membership that is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Join {
    /// The local port.
    pub port: PortNumber,
    /// The group.
    pub mgid: Gid,
    /// Its partition.
    pub pkey: PKey,
    /// The port's part in it.
    pub role: Role,
    /// What the group must be like. With this a missing group is created.
    pub parameters: Option<GroupParameters>,
}

/// What all members of a multicast group agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct GroupParameters {
    /// The key that its datagrams carry.
    pub qkey: QKey,
    /// The largest of them.
    pub mtu: Mtu,
    /// The rate that every member takes.
    pub rate: Rate,
    /// The class of service.
    pub service_level: ServiceLevel,
    /// The flow label.
    pub flow_label: FlowLabel,
    /// The traffic class.
    pub traffic_class: u8,
    /// How many routers its datagrams may cross.
    pub hop_limit: u8,
}

/// A multicast group that a port has joined. To receive, also attach a queue pair to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Group {
    /// The local port.
    pub port: PortNumber,
    /// The group.
    pub mgid: Gid,
    /// The LID by which switches know it.
    pub mlid: Lid,
    /// What its members agree on.
    pub parameters: GroupParameters,
}

impl Group {
    /// What an address handle needs to send to it.
    pub const fn address_vector(&self) -> AddressVector {
        AddressVector {
            service_level: self.parameters.service_level,
            rate: self.parameters.rate,
            global: Some(GlobalRoute {
                gid: self.mgid,
                source_index: 0,
                flow_label: self.parameters.flow_label,
                traffic_class: self.parameters.traffic_class,
                hop_limit: self.parameters.hop_limit,
            }),
            ..AddressVector::new(self.port, self.mlid)
        }
    }
}

/// News of a lookup or membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Answer {
    /// The token that it was started with.
    pub token: Token,
    /// The news.
    pub outcome: Outcome,
}

/// What became of a lookup or membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Outcome {
    /// The lookup is over.
    Path(Result<Path, Failure>),
    /// How the membership stands now. This comes again after every attempt to join, and when the
    /// port goes down; the group's LID and parameters may differ each time.
    Group(Result<Group, Failure>),
}

/// Why a lookup or join failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Failure {
    /// The port is not active.
    #[error("the port is not active")]
    PortDown,
    /// Every attempt went unanswered, or was answered "busy".
    #[error("the subnet administrator did not answer")]
    TimedOut,
    /// No such path or group exists.
    #[error("the subnet administrator has no such record")]
    NoRecord,
    /// It was refused with this status.
    #[error("the subnet administrator refused with status {0:#06x}")]
    Refused(u16),
    /// The answer was not of what was asked, or held an impossible value.
    #[error("the subnet administrator's answer is malformed")]
    Malformed,
    /// The device could not say how the port stands.
    #[error(transparent)]
    Device(verbs::Error),
}
