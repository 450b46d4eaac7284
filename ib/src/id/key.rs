//! Keys that guard partitions, datagram queues and memory.

identifier! {
    /// A partition key. The top bit marks a full member.
    PKey(pub u16), "{:#06x}"
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
    const FULL: u16 = 0x8000;

    /// The partition, without the membership bit.
    #[inline]
    pub const fn partition(self) -> u16 {
        self.0 & !Self::FULL
    }

    /// Whether this names a partition; an unused table slot does not.
    #[inline]
    pub const fn is_valid(self) -> bool {
        self.partition() != 0
    }

    /// Whether the holder may talk to limited members.
    #[inline]
    pub const fn is_full(self) -> bool {
        self.0 & Self::FULL != 0
    }

    /// Full membership of the same partition.
    pub const fn to_full(self) -> Self {
        Self(self.0 | Self::FULL)
    }

    /// Whether holders of the two keys may talk: one partition, and at least one full member.
    #[inline]
    pub const fn admits(self, other: Self) -> bool {
        self.is_valid()
            && self.partition() == other.partition()
            && (self.is_full() || other.is_full())
    }
}

identifier! {
    /// A slot of a port's partition table.
    PKeyIndex(u8: 7), "{}"
}

identifier! {
    /// The key that a datagram must carry to enter a queue pair.
    QKey(pub u32), "{:#010x}"
}

impl QKey {
    /// The key of every QP1.
    pub const MANAGEMENT: Self = Self(0x8001_0000);

    /// Whether a send that names this key goes out with its queue pair's own key instead.
    #[inline]
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}

identifier! {
    /// The key by which a work request names local memory.
    LocalKey(pub u32), "{:#010x}"
}

identifier! {
    /// The key by which a peer names memory that it was granted.
    RemoteKey(pub u32), "{:#010x}"
}
