//! Notices: what traps and reports carry.

use zerocopy::{Immutable, IntoBytes};

use super::Be;
use super::subnet::{Capabilities, NodeKind};
use crate::id::identifier;
use crate::{Gid, Lid};

identifier! {
    /// Which event a generic notice tells of.
    TrapNumber(pub u16), "{}"
}

impl TrapNumber {
    /// A port's GID has appeared.
    pub const GID_IN_SERVICE: Self = Self(64);
    /// A port's GID has gone.
    pub const GID_OUT_OF_SERVICE: Self = Self(65);
    /// A multicast group was created.
    pub const GROUP_CREATED: Self = Self(66);
    /// A multicast group was deleted.
    pub const GROUP_DELETED: Self = Self(67);
    /// A switch's link went up or down.
    pub const LINK_CHANGED: Self = Self(128);
    /// A port's capabilities changed.
    pub const CAPABILITIES_CHANGED: Self = Self(144);
    /// In a subscription, any of them.
    pub const ANY: Self = Self(0xffff);
}

wire!(TrapNumber: u16[2]);

/// How grave a notice is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum NoticeKind {
    /// Something has failed for good.
    Fatal,
    /// The manager should act now.
    Urgent,
    /// A key was refused.
    Security,
    /// The subnet's membership changed.
    Subnet,
    /// Anything else.
    Information,
}

layout! {
    /// An event. In a report of the administrator, the issuer's GID follows it.
    pub struct Notice[64] = 0x0002 {
        /// A [`NoticeKind`], with the top bit set unless a vendor defines the event.
        pub kind: u8,
        /// A [`NodeKind`], or 4 for a manager, in the last byte; or the vendor's OUI.
        pub producer: [u8; 3],
        /// The event.
        pub number: Be<TrapNumber>,
        /// The port that tells of it.
        pub issuer: Be<Lid>,
        /// Only for notices that are queued to be read.
        pub toggle_and_count: Be<u16>,
        /// What each event has to add.
        pub details: [u8; 54],
    }
}

impl Notice {
    /// The bit of [`Notice::kind`] that marks an event which the architecture defines.
    pub const GENERIC: u8 = 0x80;
    const MANAGER: u8 = 4;

    /// Trap 128, from the switch at `lid`.
    pub fn link_changed(lid: Lid) -> Self {
        let switch = NodeKind::SWITCH.0;
        Self::generic(NoticeKind::Urgent, switch, TrapNumber::LINK_CHANGED, lid)
            .with(0, &Be::from(lid))
    }

    /// Trap 144, from the port at `lid`, which now has `capabilities`.
    pub fn capabilities_changed(producer: NodeKind, lid: Lid, capabilities: Capabilities) -> Self {
        let number = TrapNumber::CAPABILITIES_CHANGED;
        Self::generic(NoticeKind::Information, producer.0, number, lid)
            .with(2, &Be::from(lid))
            .with(6, &Be::from(capabilities))
    }

    /// One of the events 64 to 67, about `gid`, from the administrator at `issuer`.
    pub fn about_gid(number: TrapNumber, issuer: Lid, gid: Gid) -> Self {
        Self::generic(NoticeKind::Subnet, Self::MANAGER, number, issuer).with(6, &gid)
    }

    /// The GID that one of the events 64 to 67 is about.
    pub fn gid(&self) -> Gid {
        let bytes = self.details.get(6..).and_then(<[u8]>::first_chunk);
        Gid(bytes.copied().unwrap_or_default())
    }

    fn generic(kind: NoticeKind, producer: u8, number: TrapNumber, issuer: Lid) -> Self {
        Self {
            kind: Self::GENERIC | kind as u8,
            producer: [0, 0, producer],
            number: number.into(),
            issuer: issuer.into(),
            ..Self::default()
        }
    }

    fn with(mut self, offset: usize, detail: &(impl IntoBytes + Immutable)) -> Self {
        let room = self.details.iter_mut().skip(offset);
        room.zip(detail.as_bytes())
            .for_each(|(to, from)| *to = *from);
        self
    }
}
