//! What a device says of itself.

use crate::{
    CqNumber, Gid, Guid, Lid, Mtu, PortNumber, PortState, Qpn, Rate, ServiceLevel, SrqNumber,
    Timeout,
};

/// What a device can do (`ibv_device_attr`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Limits {
    /// The node's identifier.
    pub node_guid: Guid,
    /// How many ports it has.
    pub ports: u8,
    /// The most requests that one work queue holds.
    pub queue_depth: u32,
    /// The most completions that one completion queue holds.
    pub cq_depth: u32,
    /// The most requests that one shared receive queue holds; 0 if it has none.
    pub srq_depth: u32,
    /// The most buffers in one request.
    pub gather: u8,
    /// The most bytes in one inline send.
    pub inline: u16,
    /// The most reads and atomics that a queue pair may have open at its peer.
    pub initiator_depth: u8,
    /// The most reads and atomics that a queue pair may serve at once.
    pub responder_resources: u8,
    /// The longest that the device takes to acknowledge.
    pub ack_delay: Timeout,
    /// The path MTU beyond which connections get no faster.
    pub preferred_mtu: Mtu,
}

/// The state of a port (`ibv_port_attr`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PortAttributes {
    /// The logical state.
    pub state: PortState,
    /// The base LID.
    pub lid: Lid,
    /// The port owns 2^`lmc` LIDs.
    pub lmc: u8,
    /// The first entry of the GID table.
    pub gid: Gid,
    /// Where the subnet manager is.
    pub manager_lid: Lid,
    /// The service level that reaches it.
    pub manager_service_level: ServiceLevel,
    /// The longest that a packet takes to cross the subnet.
    pub subnet_timeout: Timeout,
    /// The MTU of the link.
    pub mtu: Mtu,
    /// The rate of the link.
    pub rate: Rate,
    /// The length of the GID table.
    pub gids: u8,
    /// The length of the partition table.
    pub pkeys: u8,
}

/// Something that happened outside any work request (`ibv_async_event`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// The port became active.
    PortActive(PortNumber),
    /// The port stopped being active.
    PortDown(PortNumber),
    /// The port has another LID.
    LidChanged(PortNumber),
    /// The port's GID table changed.
    GidChanged(PortNumber),
    /// The port's partition table changed.
    PKeysChanged(PortNumber),
    /// The port has another subnet manager.
    ManagerChanged(PortNumber),
    /// The subnet administrator may have lost its records: join and ask again.
    Reregister(PortNumber),
    /// A queue pair that is ready to receive got its first request.
    Established(Qpn),
    /// A draining send queue has finished what it had begun.
    SendQueueDrained(Qpn),
    /// A queue pair moved to its alternate path.
    PathMigrated(Qpn),
    /// A peer asked for a migration that does not match the alternate path.
    MigrationFailed(Qpn),
    /// A queue pair failed with no completion to say so.
    QpFatal(Qpn),
    /// A peer's invalid request failed a queue pair.
    InvalidRequest(Qpn),
    /// A peer's access to memory that it was not granted failed a queue pair.
    AccessViolation(Qpn),
    /// A failed queue pair will take nothing more from its shared receive queue.
    LastReceiveTaken(Qpn),
    /// The shared receive queue of this number fell below its limit.
    SrqLimit(SrqNumber),
    /// The shared receive queue of this number failed.
    SrqFatal(SrqNumber),
    /// The completion queue of this number overran or could not be written.
    CqFatal(CqNumber),
    /// The device failed or vanished; nothing on it works any longer.
    DeviceFatal,
}
