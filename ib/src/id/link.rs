//! Properties of links and paths.

identifier! {
    /// One of a subnet's 16 classes of service.
    ServiceLevel(u8: 4), "{}"
}

identifier! {
    /// One of a link's 16 lanes.
    VirtualLane(u8: 4), "{}"
}

impl VirtualLane {
    /// VL15, which carries QP0 traffic and nothing else.
    pub const MANAGEMENT: Self = Self(15);
}

identifier! {
    /// The 20-bit flow label of a global route.
    FlowLabel(u32: 20), "{:#x}"
}

identifier! {
    /// A rate as management records encode it; 0 means the port's own. Codes are not in order of
    /// speed, so compare [`Rate::megabits`].
    Rate(u8: 6), "{}"
}

impl Rate {
    /// 2.5 Gb/s: one lane at single data rate.
    pub const SDR_1X: Self = Self(2);
    /// 10 Gb/s: four lanes at single data rate.
    pub const SDR_4X: Self = Self(3);

    /// The signalling rate in Mb/s, if the code is known.
    pub const fn megabits(self) -> Option<u32> {
        Some(match self.0 {
            2 => 2_500,
            3 => 10_000,
            4 => 30_000,
            5 => 5_000,
            6 => 20_000,
            7 => 40_000,
            8 => 60_000,
            9 => 80_000,
            10 => 120_000,
            _ => return None,
        })
    }
}

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1024 bytes.
    Bytes1024,
    /// 2048 bytes.
    Bytes2048,
    /// 4096 bytes.
    Bytes4096,
}

impl Mtu {
    /// The MTU that `code` stands for on the wire.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Bytes256,
            2 => Self::Bytes512,
            3 => Self::Bytes1024,
            4 => Self::Bytes2048,
            5 => Self::Bytes4096,
            _ => return None,
        })
    }

    /// The code on the wire.
    #[inline]
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        128 << self.code()
    }

    /// How many packets carry a message of `length` bytes. An empty one still takes one.
    #[inline]
    pub const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> (7 + self.code())) + 1
    }
}

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum PortState {
    /// No link.
    Down = 1,
    /// A link that carries only subnet management.
    Init,
    /// Configured; data is received but not sent.
    Armed,
    /// Carrying all traffic.
    Active,
}

impl PortState {
    /// The state that `code` stands for in PortInfo.
    pub const fn from_code(code: u8) -> Option<Self> {
        Some(match code {
            1 => Self::Down,
            2 => Self::Init,
            3 => Self::Armed,
            4 => Self::Active,
            _ => return None,
        })
    }

    /// The code in PortInfo.
    pub const fn code(self) -> u8 {
        self as u8
    }
}
