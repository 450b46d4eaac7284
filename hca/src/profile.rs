//! How much of a card to bring up.

use crate::pci::Message;
use crate::platform::whole_pages;
use crate::{adapter, card, group};

/// The most of each thing that a card is to have. Each costs a record in host memory and a place
/// in the card's tables; queues and buffers cost more only when they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Profile {
    /// Ports to open, if the card has that many.
    pub ports: u8,
    /// Queue groups.
    pub groups: u8,
    /// Queue pairs, over all groups.
    pub qps: u16,
    /// Completion queues, over all groups.
    pub cqs: u16,
    /// Shared receive queues, over all groups.
    pub srqs: u16,
    /// Pools, grants, windows and registrations. Together with the queue pairs, the shared receive
    /// queues and twice the completion queues, these may number about 65,000.
    pub regions: u16,
    /// Mebibytes of queues, pools and grants that can be registered at once.
    pub registered_mebibytes: u32,
    /// Reads and atomics that each queue pair can serve at once: a power of two. The card may
    /// serve fewer, which its limits then say.
    pub reads: u8,
    /// Multicast groups with a queue pair attached.
    pub multicast_groups: u16,
    /// Management datagrams that can wait at each port's QP1, in each direction, if the card's
    /// queues are that deep.
    pub mads: u16,
    /// How the card interrupts.
    pub signal: Signal,
    /// How long a command may take. Doorbells can starve the firmware for many seconds.
    pub command_seconds: u16,
    /// The card counts its bring-ups, so that handles kept from an earlier one are refused. It
    /// forgets when it loses power: if the program outlives that, give it another value here.
    pub epoch: u16,
}

/// How the card interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Signal {
    /// Never: everything is polled.
    None,
    /// By its INTx line, which may be shared.
    Line,
    /// By MSI-X. The two messages may be the same.
    Messages {
        /// An armed completion queue has a completion.
        completion: Message,
        /// [`Hca::poll_event`](crate::Hca::poll_event) has work.
        control: Message,
    },
}

/// One group's share of a [`Profile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct GroupProfile {
    /// Queue pairs.
    pub qps: u16,
    /// Completion queues.
    pub cqs: u16,
    /// Shared receive queues.
    pub srqs: u16,
}

impl Profile {
    /// Enough for one port with IPoIB and a few connections.
    pub const TINY: Self = Self {
        ports: 1,
        groups: 1,
        qps: 4,
        cqs: 4,
        srqs: 1,
        regions: 8,
        registered_mebibytes: 16,
        reads: 4,
        multicast_groups: 8,
        mads: 8,
        signal: Signal::None,
        command_seconds: 60,
        epoch: 0,
    };

    /// Both ports and some dozens of connections, polled.
    pub const DEFAULT: Self = Self {
        ports: 2,
        groups: 4,
        qps: 64,
        cqs: 64,
        srqs: 8,
        regions: 256,
        registered_mebibytes: 2048,
        multicast_groups: 64,
        mads: 32,
        ..Self::TINY
    };

    /// The share of a group that has everything.
    pub const fn whole(&self) -> GroupProfile {
        GroupProfile {
            qps: self.qps,
            cqs: self.cqs,
            srqs: self.srqs,
        }
    }

    /// The bytes, in whole pages, that [`Device::bring_up`](crate::Device::bring_up) takes from the
    /// platform. [`Qp::memory`](crate::Qp::memory) and its like give the rest. This allows for the
    /// platform value itself, which is kept there, being up to 1 KiB.
    pub fn memory(&self) -> usize {
        card::memory(self) + adapter::memory(self) + self.whole().memory()
    }
}

impl Default for Profile {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl GroupProfile {
    /// The bytes, in whole pages, that opening such a group takes from the platform.
    pub fn memory(&self) -> usize {
        whole_pages(group::table_bytes(self))
    }
}
