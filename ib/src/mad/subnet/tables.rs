//! The tables that each port has.

use crate::mad::Be;
use crate::{Guid, PKey, ServiceLevel, VirtualLane};

layout! {
    /// One block of a port's GUIDs. The modifier is the block's number.
    pub struct GuidInfo[64] = 0x0014 {
        /// Zero where unused. The very first is the port's own, and cannot be changed.
        pub guids: [Be<Guid>; 8],
    }
}

impl GuidInfo {
    /// GUIDs in a block.
    pub const BLOCK: usize = 8;
}

layout! {
    /// One block of a port's partitions. The modifier is the block's number, with a switch's port
    /// in its upper half.
    pub struct PKeyTable[64] = 0x0016 {
        /// Zero where unused.
        pub keys: [Be<PKey>; 32],
    }
}

impl PKeyTable {
    /// Keys in a block.
    pub const BLOCK: usize = 32;
}

layout! {
    /// The lane of each service level. On a switch the modifier's low two bytes are the ports in
    /// and out.
    pub struct SlToVlTable[8] = 0x0017 {
        /// A nibble for each level, level 0 first.
        pub lanes: Be<u64>,
    }
}

impl SlToVlTable {
    /// The lane of `level`; VL15 means that such packets are discarded.
    #[inline]
    pub fn lane(&self, level: ServiceLevel) -> VirtualLane {
        VirtualLane::new((self.lanes.get() >> (60 - 4 * (level.get() & 15))) as u8)
    }
}

layout! {
    /// Half of an arbitration table. The modifier's upper half is 1 or 2 for low priority and 3 or
    /// 4 for high; its lower half is a switch's port.
    pub struct VlArbitrationTable[64] = 0x0018 {
        /// Pairs of a lane and its weight.
        pub entries: [[u8; 2]; 32],
    }
}
