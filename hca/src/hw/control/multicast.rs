//! The multicast table: hash buckets, then overflow entries.

use tavor_ib::{Gid, Qpn};

use super::field::{layout, word};

layout! {
    /// The start of an entry. [`MulticastMember`]s fill the rest of it, the valid ones first.
    MulticastHeader[0x20] {
        /// The next entry of the bucket's chain.
        0x00 link: MulticastLink,
        _04 = 0xc,
        /// The group, or zero in an unused entry.
        0x10 gid: Gid,
    }
}

word! {
    /// The link between entries of a chain.
    MulticastLink {
        /// The index of the next, or 0 at the end.
        next: u32 = 26,
        _ = 6,
    }

    /// A queue pair attached to a group.
    MulticastMember {
        /// The slot is in use.
        valid: bool = 1,
        _ = 7,
        /// The queue pair.
        qpn: Qpn = 24,
    }
}
