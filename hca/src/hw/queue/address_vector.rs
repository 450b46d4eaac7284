//! The address vector that the card fetches when it runs a datagram's WQE.

use tavor_ib::verbs::{AddressVector, GlobalRoute};
use tavor_ib::{FlowLabel, Gid, Lid, PortNumber, Rate, ServiceLevel};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::is_set;
use crate::hw::control::QpPath;

/// The card's code for a path's rate: 1 holds it to one lane's worth, 0 is the link's full rate.
pub const fn static_rate(rate: Rate) -> u8 {
    matches!(rate.megabits(), Some(..10_000)) as u8
}

/// The rate that a [`static_rate`] code stands for.
#[inline(always)]
pub(crate) const fn path_rate(code: u8) -> Rate {
    match code {
        1 => Rate::SDR_1X,
        _ => Rate::new(0),
    }
}

/// An address vector as it lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct AddressVectorEntry {
    port_and_domain: U32,
    lids: U32,
    limits: U32,
    class: U32,
    gid: Gid,
}

impl AddressVectorEntry {
    /// The code for messages of up to 2048 bytes.
    const LARGEST_MESSAGE: u32 = 3;

    /// The entry for `route`, usable in the protection domain `domain`.
    ///
    /// The card counts the GID tables of its ports as one, so it matters how long each is.
    pub fn new(route: &AddressVector, domain: u32, gids_per_port: u8) -> Self {
        // Its words are laid out as those of a queue pair's path.
        let mut path = QpPath::new(route);
        match &route.global {
            Some(global) => {
                let first = first_gid(route.port, gids_per_port);
                path.limits
                    .set_gid_index(first.wrapping_add(global.source_index));
            }
            // The MT25208 needs a GID that ends in 2 where there is no global route.
            None => path.gid.0[15] = 2,
        }
        Self {
            port_and_domain: U32::new(u32::from(route.port.0 & 3) << 24 | domain & 0xff_ffff),
            lids: path.link.into_bits(),
            limits: path.limits.into_bits() | U32::new(Self::LARGEST_MESSAGE << 12),
            class: path.class.into_bits(),
            gid: path.gid,
        }
    }

    /// The protection domain that may use it.
    #[inline]
    pub const fn domain(&self) -> u32 {
        self.port_and_domain.get() & 0xff_ffff
    }

    /// The longest message that may be sent by it.
    #[inline]
    pub const fn largest_message(&self) -> usize {
        256 << (self.limits.get() >> 12 & 3)
    }

    /// The way that it describes, with the GID index counted within its port.
    #[inline]
    pub fn route(&self, gids_per_port: u8) -> AddressVector {
        let port = PortNumber((self.port_and_domain.get() >> 24) as u8 & 3);
        let (lids, limits, class) = (self.lids.get(), self.limits.get(), self.class.get());
        AddressVector {
            port,
            lid: Lid(lids as u16),
            service_level: ServiceLevel::new((class >> 28) as u8),
            path_bits: (lids >> 16) as u8 & 0x7f,
            rate: path_rate((limits >> 8) as u8 & 7),
            global: is_set(lids, 23).then(|| GlobalRoute {
                gid: self.gid,
                source_index: ((limits >> 16) as u8 & 0x3f)
                    .wrapping_sub(first_gid(port, gids_per_port)),
                flow_label: FlowLabel::new(class),
                traffic_class: (class >> 20) as u8,
                hop_limit: limits as u8,
            }),
        }
    }
}

const fn first_gid(port: PortNumber, gids_per_port: u8) -> u8 {
    port.0.wrapping_sub(1).wrapping_mul(gids_per_port)
}
