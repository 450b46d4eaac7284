//! The parts of a TCP header that an interface touches.

use super::checksum::Sum;
use super::ip::{Layout, TCP};
use super::{read, read_u16, write, write_u16};

pub(super) const SEQUENCE: usize = 4;
pub(super) const FLAGS: usize = 13;
const CHECKSUM: usize = 16;
const HEADER: usize = 20;

pub(super) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const PSH: u8 = 0x08;
pub(super) const URG: u8 = 0x20;
pub(super) const CWR: u8 = 0x80;

const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const MAXIMUM_SEGMENT: [u8; 2] = [2, 4];

/// The flags of a TCP packet, and the offset of its data.
#[inline]
pub(super) fn header(packet: &[u8], layout: &Layout) -> Option<(u8, usize)> {
    let [words, flags] = read::<[u8; 2]>(packet, layout.payload + FLAGS - 1)?;
    let size = usize::from(words >> 4) * 4;
    let data = layout.payload + size;
    (layout.carries(TCP) && size >= HEADER && data <= layout.length).then_some((flags, data))
}

/// Whether a packet opens a connection, and so may offer a segment size.
#[inline]
pub(crate) fn is_opening(packet: &[u8], layout: &Layout) -> bool {
    header(packet, layout).is_some_and(|(flags, _)| flags & SYN != 0)
}

/// Lowers the segment size that an opening packet offers to what fits in `mtu`.
///
/// The checksum is adjusted rather than redone, so that a wrong one stays wrong.
pub(crate) fn clamp(packet: &mut [u8], layout: &Layout, mtu: usize) -> Option<()> {
    let limit = mtu.checked_sub(layout.payload + HEADER)?;
    let (_, data) = header(packet, layout)?;
    let header = packet.get_mut(layout.payload..data)?;
    let mut at = HEADER;
    loop {
        match read::<[u8; 2]>(header, at)? {
            MAXIMUM_SEGMENT => break,
            [END, _] => return None,
            [NO_OPERATION, _] => at += 1,
            [_, size] => at += usize::from(size.max(1)),
        }
    }
    if usize::from(read_u16(header, at + 2)?) > limit {
        let the_rest = Sum::default().add(header).field();
        write_u16(header, at + 2, limit)?;
        write(header, CHECKSUM, &the_rest)?;
        write(header, CHECKSUM, &Sum::default().add(header).field())?;
    }
    Some(())
}
