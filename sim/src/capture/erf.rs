//! The header of a record in Endace's Extensible Record Format.

use tavor_ib::Instant;
use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian, little_endian};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    fraction: little_endian::U32,
    seconds: little_endian::U32,
    kind: u8,
    flags: u8,
    record_len: big_endian::U16,
    lost: big_endian::U16,
    pub wire_len: big_endian::U16,
}

impl Header {
    pub(super) const INFINIBAND: u8 = 21;
    /// Set in the type of a record, and of each of its extension headers, if another follows.
    pub(super) const EXTENDED: u8 = 0x80;
    const VARYING_LENGTH: u8 = 0x04;

    /// The header for a packet of `length` bytes, if a record can hold it.
    pub(super) fn new(time: Instant, length: usize) -> Option<Self> {
        let (seconds, nanos) = (
            time.as_nanos() / NANOS_PER_SECOND,
            time.as_nanos() % NANOS_PER_SECOND,
        );
        Some(Self {
            fraction: ((nanos << 32).div_ceil(NANOS_PER_SECOND) as u32).into(),
            seconds: u32::try_from(seconds).unwrap_or(u32::MAX).into(),
            kind: Self::INFINIBAND,
            flags: Self::VARYING_LENGTH,
            record_len: u16::try_from(size_of::<Self>() + length).ok()?.into(),
            lost: 0.into(),
            wire_len: u16::try_from(length).ok()?.into(),
        })
    }

    pub(super) fn time(&self) -> Instant {
        let nanos = (u64::from(self.fraction.get()) * NANOS_PER_SECOND) >> 32;
        Instant::from_nanos(u64::from(self.seconds.get()) * NANOS_PER_SECOND + nanos)
    }

    pub(super) fn kind(&self) -> u8 {
        self.kind & !Self::EXTENDED
    }

    pub(super) fn is_extended(&self) -> bool {
        self.kind & Self::EXTENDED != 0
    }
}
