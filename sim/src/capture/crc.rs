//! The two CRCs that end a packet. The ICRC covers what no switch or router may change, from end
//! to end; the VCRC covers everything, over one link.

use crc::{Algorithm, Crc, Table};
use tavor_ib::packet::{Bth, CRC_LEN, Grh, Lrh};
use zerocopy::FromBytes;

static VARIANT: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0x556f,
});

/// Which of a packet's CRCs are right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The ICRC.
    pub invariant: bool,
    /// The VCRC.
    pub variant: bool,
}

impl Verdict {
    /// Whether both are.
    pub fn is_intact(self) -> bool {
        self.invariant && self.variant
    }
}

/// Writes the CRCs into the last six bytes of `packet`, if it has that many.
pub fn seal(packet: &mut [u8]) {
    let Some(end) = packet.len().checked_sub(CRC_LEN) else {
        return;
    };
    let icrc = invariant(&packet[..end]);
    packet[end..end + 4].copy_from_slice(&icrc);
    let vcrc = variant(&packet[..end + 4]);
    packet[end + 4..].copy_from_slice(&vcrc);
}

/// Checks the CRCs in the last six bytes of `packet`.
pub fn check(packet: &[u8]) -> Verdict {
    let Some(end) = packet.len().checked_sub(CRC_LEN) else {
        return Verdict::default();
    };
    Verdict {
        invariant: packet[end..end + 4] == invariant(&packet[..end]),
        variant: packet[end + 4..] == variant(&packet[..end + 4]),
    }
}

fn variant(covered: &[u8]) -> [u8; 2] {
    VARIANT.checksum(covered).to_le_bytes()
}

fn invariant(covered: &[u8]) -> [u8; 4] {
    const BTH_RESERVED: usize = 4;
    let mut head = [0; Lrh::LEN + Grh::LEN + Bth::LEN];
    let (front, rest) = covered.split_at(covered.len().min(head.len()));
    head[..front.len()].copy_from_slice(front);

    // Fields that may change on the way count as ones.
    if Lrh::ref_from_prefix(&head).is_ok_and(|(lrh, _)| lrh.is_global()) {
        head[..Lrh::LEN].fill(0xff);
        let grh = &mut head[Lrh::LEN..];
        grh[0] |= 0x0f; // The traffic class, the flow label and the hop limit.
        grh[1..4].fill(0xff);
        grh[7] = 0xff;
        grh[Grh::LEN + BTH_RESERVED] = 0xff;
    } else {
        head[0] |= 0xf0; // The virtual lane.
        head[Lrh::LEN + BTH_RESERVED] = 0xff;
    }

    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&head[..front.len()]);
    hasher.update(rest);
    hasher.finalize().to_le_bytes()
}
