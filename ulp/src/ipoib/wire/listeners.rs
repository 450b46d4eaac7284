//! IGMP and MLD reports, which tell what groups the IP stack listens to.

use super::ip::{ICMPV6, IGMP, Layout};
use super::{read, read_ip, read_u16};
use crate::ip::Ip;

const IGMP_V1_REPORT: u8 = 0x12;
const IGMP_V2_REPORT: u8 = 0x16;
const IGMP_V2_LEAVE: u8 = 0x17;
const IGMP_V3_REPORT: u8 = 0x22;
const MLD_V1_REPORT: u8 = 131;
const MLD_V1_DONE: u8 = 132;
const MLD_V2_REPORT: u8 = 143;

const MODE_IS_INCLUDE: u8 = 1;
const CHANGE_TO_INCLUDE: u8 = 3;
const CHANGE_TO_EXCLUDE: u8 = 4;
const ALLOW_SOURCES: u8 = 5;

/// How an IP stack words its MLDv2 changes.
///
/// smoltcp, up to 0.14 at least, joins by including no sources and leaves by excluding none, which
/// is the reverse of RFC 3810. Under embassy-net its version is unknown, but its first change can
/// only be a join.
#[derive(Clone, Copy, Default)]
pub(crate) struct Dialect {
    pub(crate) is_smoltcp: bool,
    /// The kind of record that its first change was.
    joins_by: Option<u8>,
}

/// Tells `report` of each group that a packet names, and whether its sender listens to it.
pub(crate) fn watch(
    packet: &[u8],
    layout: &Layout,
    dialect: &mut Dialect,
    report: &mut impl FnMut(&Ip, bool),
) -> Option<()> {
    let ipv4 = !layout.is_v6;
    let (protocol, size) = if ipv4 { (IGMP, 4) } else { (ICMPV6, 16) };
    let message = layout
        .message(packet)
        .filter(|_| layout.carries(protocol))?;
    let mut tell = |at, listens| {
        let group = read_ip(message, at, layout.is_v6);
        group.is_multicast().then(|| report(&group, listens))
    };
    match (*message.first()?, ipv4) {
        (kind @ (IGMP_V1_REPORT | IGMP_V2_REPORT | IGMP_V2_LEAVE), true) => {
            tell(4, kind != IGMP_V2_LEAVE)
        }
        (kind @ (MLD_V1_REPORT | MLD_V1_DONE), false) => tell(8, kind != MLD_V1_DONE),
        (IGMP_V3_REPORT, true) | (MLD_V2_REPORT, false) => {
            let mut at = 8;
            for _ in 0..read_u16(message, 6)? {
                let [kind, extra, high, low] = read(message, at)?;
                let sources = usize::from(u16::from_be_bytes([high, low]));
                let listens = match kind {
                    CHANGE_TO_INCLUDE | CHANGE_TO_EXCLUDE if dialect.is_smoltcp && !ipv4 => {
                        kind == *dialect.joins_by.get_or_insert(kind)
                    }
                    MODE_IS_INCLUDE | CHANGE_TO_INCLUDE => sources > 0,
                    _ => true,
                };
                // Blocking some sources says nothing of the others.
                if (MODE_IS_INCLUDE..=ALLOW_SOURCES).contains(&kind) {
                    tell(at + 4, listens)?;
                }
                at += 4 + size * (1 + sources) + 4 * usize::from(extra);
            }
            Some(())
        }
        _ => None,
    }
}
