//! What an interface says of itself.

use core::fmt;

use tavor_ib::{PortState, verbs};

use crate::sa;

/// Whether an interface carries traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum LinkState {
    /// It does.
    Up,
    /// It does not. It comes up by itself once the cause is gone.
    Down(Down),
}

impl fmt::Display for LinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Up => f.write_str("up"),
            Self::Down(why) => write!(f, "down: {why}"),
        }
    }
}

/// Why an interface carries no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Down {
    /// The port is in [`PortState::Down`].
    #[error("the port has no link")]
    NoLink,
    /// The port has a link, and is not yet active.
    #[error("no subnet manager has activated the port")]
    NoManager,
    /// The port's table lacks the interface's partition.
    #[error("the port is not in the partition")]
    NotInPartition,
    /// The first attempt to join the broadcast group is under way.
    #[error("joining the broadcast group")]
    Joining,
    /// The latest attempt failed.
    #[error("cannot join the broadcast group: {0}")]
    JoinFailed(sa::Failure),
    /// The device refused a verb, or failed.
    #[error(transparent)]
    Device(verbs::Error),
}

impl Down {
    pub(super) fn of_port(state: PortState) -> Option<Self> {
        match state {
            PortState::Down => Some(Self::NoLink),
            PortState::Init | PortState::Armed => Some(Self::NoManager),
            PortState::Active => None,
        }
    }
}

/// Why a packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Loss {
    /// It was sent, or was waiting, while the link was down.
    #[error("the link is down")]
    LinkDown,
    /// The IP stack's frame made no sense.
    #[error("the frame is malformed")]
    MalformedFrame,
    /// It was longer than the interface's MTU, or than its neighbour's and could not be cut.
    #[error("the packet is too long")]
    TooLong,
    /// Its neighbour did not answer.
    #[error("the neighbour is unreachable")]
    Unreachable,
    /// The subnet administrator gave no path to its neighbour.
    #[error("no path leads to the neighbour")]
    NoPath,
    /// Its multicast group could not be joined.
    #[error("the group cannot be joined")]
    NoGroup,
    /// It had to wait, and the room was needed.
    #[error("too many packets are waiting")]
    Congested,
    /// The device refused it, or it was cut short with its queue pair.
    #[error("the send failed")]
    SendFailed,
    /// It arrived, and the device reported an error.
    #[error("the receive failed")]
    ReceiveFailed,
    /// It arrived, and made no sense.
    #[error("the packet is malformed")]
    MalformedPacket,
    /// It arrived with a wrong checksum.
    #[error("the checksum is wrong")]
    Checksum,
    /// It was the interface's own multicast, looped back.
    #[error("the packet is an echo")]
    Echo,
    /// It arrived while nobody read frames.
    #[error("nobody reads frames")]
    Unread,
}

impl Loss {
    /// Every kind.
    pub const ALL: [Self; 13] = [
        Self::LinkDown,
        Self::MalformedFrame,
        Self::TooLong,
        Self::Unreachable,
        Self::NoPath,
        Self::NoGroup,
        Self::Congested,
        Self::SendFailed,
        Self::ReceiveFailed,
        Self::MalformedPacket,
        Self::Checksum,
        Self::Echo,
        Self::Unread,
    ];
}

/// What an interface has done since it was made. Every count wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Counters {
    /// Packets sent as datagrams.
    pub sent_datagrams: u64,
    /// Packets sent over connections.
    pub sent_connected: u64,
    /// Packets that arrived as datagrams.
    pub received_datagrams: u64,
    /// Packets that arrived over connections.
    pub received_connected: u64,
    /// Packets that went out as several segments or IP fragments.
    pub cut: u32,
    /// Gathered packets that had to be copied.
    pub copied: u32,
    /// Neighbours, paths, groups and connections that made way for others.
    pub evicted: u32,
    dropped: [u32; Loss::ALL.len()],
}

impl Counters {
    /// Packets dropped for that reason.
    pub fn dropped(&self, why: Loss) -> u32 {
        self.dropped.get(why as usize).copied().unwrap_or(0)
    }

    /// Each reason for which packets were dropped, and how many.
    pub fn drops(&self) -> impl Iterator<Item = (Loss, u32)> + use<> {
        let counts = Loss::ALL.into_iter().zip(self.dropped);
        counts.filter(|&(_, count)| count > 0)
    }

    #[inline(never)]
    pub(super) fn lose(&mut self, why: Loss) -> Loss {
        self.lose_many(why, 1);
        why
    }

    pub(super) fn lose_many(&mut self, why: Loss, packets: u32) {
        if let Some(count) = self.dropped.get_mut(why as usize) {
            *count = count.wrapping_add(packets);
        }
    }
}
