//! What hosts register with the administrator: services, and subscriptions to events.

use crate::mad::{Be, Notice, TrapNumber};
use crate::{Gid, Lid, PKey, Qpn, ServiceId};

layout! {
    /// A service that a port offers.
    pub struct ServiceRecord[176] = 0x0031 {
        /// What to connect to.
        pub id: Be<ServiceId>,
        /// The port.
        pub gid: Gid,
        /// The partition.
        pub pkey: Be<PKey>,
        /// Zero.
        pub reserved: [u8; 2],
        /// Seconds until the record lapses, or [`ServiceRecord::FOR_EVER`].
        pub lease: Be<u32>,
        /// A secret that guards the name.
        pub key: [u8; 16],
        /// UTF-8, filled out with zeros.
        pub name: [u8; 64],
        /// The service's own: 16 bytes each of 8-, 16-, 32- and 64-bit values.
        pub data: [u8; 64],
    }
}

impl ServiceRecord {
    /// The lease that never lapses.
    pub const FOR_EVER: u32 = u32::MAX;
}

layout! {
    /// A subscription to events. All ones in `kind`, `number` or `producer` matches any.
    pub struct InformInfo[36] = 0x0003 {
        /// The port that events must be about, or zero to go by LID.
        pub gid: Gid,
        /// The first LID that they may be about; permissive for any.
        pub first_lid: Be<Lid>,
        /// The last, or zero for the first alone.
        pub last_lid: Be<Lid>,
        /// Zero.
        pub reserved: [u8; 2],
        /// 1 for events that the architecture defines, 0 for a vendor's.
        pub generic: u8,
        /// 1 to subscribe, 0 to cancel.
        pub subscribe: u8,
        /// How grave they are.
        pub kind: Be<u16>,
        /// Which event.
        pub number: Be<TrapNumber>,
        /// In a cancellation, the queue pair that subscribed.
        pub qpn: Be<Qpn>,
        /// The longest that the subscriber takes to respond, in the low 5 bits.
        pub response_time: u8,
        /// Zero.
        pub more_reserved: u8,
        /// Who tells of them.
        pub producer: [u8; 3],
    }
}

layout! {
    /// A notice as the administrator reports it to a subscriber.
    pub struct Report[80] = 0x0002 {
        /// The event.
        pub notice: Notice,
        /// The port that told of it.
        pub issuer_gid: Gid,
    }
}
