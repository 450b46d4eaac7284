//! What kind of card a chip is.

use tavor_hca::hw::control::pci;
use tavor_ib::Guid;

use crate::agent::Identity;
use crate::fabric::Place;

/// Which part the chip presents itself as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The MT23108, 15b3:5a44, on PCI-X.
    Mt23108,
    /// The MT25208 in its compatible mode, 15b3:6278, on PCI Express.
    Mt25208,
}

impl Part {
    /// Its PCI device id.
    pub(super) const fn device_id(self) -> u16 {
        match self {
            Self::Mt23108 => pci::DEVICE_TAVOR,
            Self::Mt25208 => pci::DEVICE_ARBEL_COMPATIBLE,
        }
    }

    pub(super) const fn revision(self) -> u8 {
        match self {
            Self::Mt23108 => 0xa1,
            Self::Mt25208 => 0xa0,
        }
    }
}

/// The memory on the card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DdrConfig {
    /// The base-2 logarithm of its size in bytes, kept within 24 to 28.
    pub log_bytes: u8,
    /// No BAR maps it.
    pub hidden: bool,
    /// It starts at 0xfd_0000_0000 and not 0xe000_0000, until its BAR is moved.
    pub above_4_gib: bool,
}

impl DdrConfig {
    /// Its size.
    pub fn bytes(self) -> u64 {
        1 << self.log_bytes.clamp(24, 28)
    }

    pub(super) const fn first_address(self) -> u64 {
        if self.above_4_gib {
            0xfd_0000_0000
        } else {
            0xe000_0000
        }
    }
}

/// The limits that the firmware reports and enforces, as base-2 logarithms. A chip lowers any that
/// is above the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Queue pairs.
    pub log_qps: u8,
    /// Queue pairs that the firmware keeps.
    pub log_reserved_qps: u8,
    /// One more than the WQEs in a work queue or shared receive queue.
    pub log_queue_depth: u8,
    /// Shared receive queues.
    pub log_srqs: u8,
    /// Those that the firmware keeps.
    pub log_reserved_srqs: u8,
    /// Completion queues.
    pub log_cqs: u8,
    /// Those that the firmware keeps.
    pub log_reserved_cqs: u8,
    /// Entries in a completion queue.
    pub log_cq_entries: u8,
    /// Regions and windows.
    pub log_mpts: u8,
    /// Those that the firmware keeps.
    pub log_reserved_mpts: u8,
    /// Multicast table entries.
    pub log_groups: u8,
}

impl Default for Limits {
    /// Those of a real card.
    fn default() -> Self {
        Self {
            log_qps: 24,
            log_reserved_qps: 10,
            log_queue_depth: 16,
            log_srqs: 10,
            log_reserved_srqs: 6,
            log_cqs: 24,
            log_reserved_cqs: 7,
            log_cq_entries: 17,
            log_mpts: 24,
            log_reserved_mpts: 4,
            log_groups: 13,
        }
    }
}

impl Limits {
    pub(super) fn capped(self) -> Self {
        let most = Self::default();
        Self {
            log_qps: self.log_qps.min(most.log_qps),
            log_reserved_qps: self.log_reserved_qps.min(most.log_reserved_qps),
            log_queue_depth: self.log_queue_depth.min(most.log_queue_depth),
            log_srqs: self.log_srqs.min(most.log_srqs),
            log_reserved_srqs: self.log_reserved_srqs.min(most.log_reserved_srqs),
            log_cqs: self.log_cqs.min(most.log_cqs),
            log_reserved_cqs: self.log_reserved_cqs.min(most.log_reserved_cqs),
            log_cq_entries: self.log_cq_entries.min(most.log_cq_entries),
            log_mpts: self.log_mpts.min(most.log_mpts),
            log_reserved_mpts: self.log_reserved_mpts.min(most.log_reserved_mpts),
            log_groups: self.log_groups.min(most.log_groups),
        }
    }
}

/// What a [`Chip`](super::Chip) is made with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChipConfig {
    /// The part.
    pub part: Part,
    /// The node GUID.
    pub guid: Guid,
    /// The GUIDs of ports 1 and 2.
    pub port_guids: [Guid; 2],
    /// The system image GUID.
    pub system_guid: Guid,
    /// The node description, cut to 64 bytes.
    pub description: String,
    /// The firmware's major, minor and subminor version.
    pub firmware: [u16; 3],
    /// The memory on the card.
    pub ddr: DdrConfig,
    /// The firmware's limits.
    pub limits: Limits,
    /// The upper half of every BAR is wired to zero, as QEMU's proxy device needs.
    pub narrow_bars: bool,
    /// The reset register also clears configuration space, as a real card's does.
    pub reset_clears_pci: bool,
}

impl ChipConfig {
    /// An MT23108 with 128 MiB of visible memory, whose other GUIDs follow the node's.
    pub fn new(guid: Guid) -> Self {
        let after = |count| Guid(guid.0.wrapping_add(count));
        Self {
            part: Part::Mt23108,
            guid,
            port_guids: [after(1), after(2)],
            system_guid: after(3),
            description: "MT23108 InfiniHost Mellanox Technologies".into(),
            firmware: [3, 5, 0],
            ddr: DdrConfig {
                log_bytes: 27,
                hidden: false,
                above_4_gib: false,
            },
            limits: Limits::default(),
            narrow_bars: false,
            reset_clears_pci: false,
        }
    }

    pub(super) fn identity(&self) -> Identity {
        Identity {
            system_guid: self.system_guid,
            port_guids: self.port_guids.into(),
            device: self.part.device_id(),
            revision: self.part.revision().into(),
            ..Identity::adapter(self.guid, super::PORTS, &self.description)
        }
    }
}

impl From<&Place> for ChipConfig {
    fn from(place: &Place) -> Self {
        Self {
            port_guids: place.port_guids,
            system_guid: place.system_guid,
            description: place.description.clone(),
            ..Self::new(place.guid)
        }
    }
}
