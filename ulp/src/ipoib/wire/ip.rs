//! IPv4 and IPv6 headers, and the checksums that depend on them.

use super::checksum::Sum;
use super::{EtherType, read, read_ip, read_u16, write, write_u16};
use crate::ip::Ip;

pub(crate) const IGMP: u8 = 2;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const ICMPV6: u8 = 58;
pub(super) const FRAGMENT: u8 = 44;
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const DESTINATION_OPTIONS: u8 = 60;

pub(super) const IPV4_HEADER: usize = 20;
pub(super) const IPV6_HEADER: usize = 40;
pub(super) const IPV4_IDENTIFIER: usize = 4;
pub(super) const IPV4_FRAGMENT: usize = 6;
pub(super) const IPV4_MORE_FRAGMENTS: u16 = 0x2000;
pub(super) const IPV4_OFFSET: u16 = 0x1fff;

/// What an IP packet's headers say, and where they end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) is_v6: bool,
    /// What follows the headers.
    pub(crate) protocol: u8,
    /// The offset of the byte that says so.
    pub(super) protocol_at: usize,
    /// Where the headers end.
    pub(super) payload: usize,
    /// Where the packet ends.
    pub(crate) length: usize,
    /// Neither a fragment nor source-routed, so that its transport can be read and checksummed.
    whole: bool,
}

impl Layout {
    /// Reads the headers of a packet of at most `room` bytes, which `bytes` begins.
    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn parse(kind: EtherType, bytes: &[u8], room: usize) -> Option<Self> {
        let layout = match kind {
            EtherType::IPV4 => Self::parse_ipv4(bytes.first_chunk()?)?,
            EtherType::IPV6 => Self::parse_ipv6(bytes)?,
            _ => return None,
        };
        (layout.payload <= layout.length && layout.length <= room).then_some(layout)
    }

    #[inline]
    fn parse_ipv4(header: &[u8; IPV4_HEADER]) -> Option<Self> {
        let fragment = u16::from_be_bytes([header[IPV4_FRAGMENT], header[IPV4_FRAGMENT + 1]]);
        matches!(header[0], 0x45..=0x4f).then_some(Self {
            is_v6: false,
            protocol: header[9],
            protocol_at: 9,
            payload: usize::from(header[0] & 0xf) * 4,
            length: u16::from_be_bytes([header[2], header[3]]).into(),
            whole: fragment & (IPV4_MORE_FRAGMENTS | IPV4_OFFSET) == 0,
        })
    }

    fn parse_ipv6(bytes: &[u8]) -> Option<Self> {
        let header = bytes.first_chunk::<IPV6_HEADER>()?;
        let mut layout = Self {
            is_v6: true,
            protocol: header[6],
            protocol_at: 6,
            payload: IPV6_HEADER,
            length: IPV6_HEADER + usize::from(read_u16(header, 4)?),
            whole: true,
        };
        while matches!(layout.protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            layout.whole &= layout.protocol != ROUTING;
            let [next, size] = read::<[u8; 2]>(bytes, layout.payload)?;
            (layout.protocol, layout.protocol_at) = (next, layout.payload);
            layout.payload += 8 + 8 * usize::from(size);
        }
        (header[0] >> 4 == 6).then_some(layout)
    }

    #[cfg_attr(small, inline(never))]
    #[cfg_attr(not(small), inline)]
    pub(crate) fn source(&self, packet: &[u8]) -> Ip {
        read_ip(packet, if self.is_v6 { 8 } else { 12 }, self.is_v6)
    }

    #[inline]
    pub(crate) fn destination(&self, packet: &[u8]) -> Ip {
        read_ip(packet, if self.is_v6 { 24 } else { 16 }, self.is_v6)
    }

    /// Whether the packet holds a whole message of `protocol`.
    #[inline]
    pub(crate) fn carries(&self, protocol: u8) -> bool {
        self.protocol == protocol && self.whole
    }

    /// What follows the headers.
    pub(super) fn message<'b>(&self, packet: &'b [u8]) -> Option<&'b [u8]> {
        packet.get(self.payload..self.length)
    }

    /// Gives the packet another length, and IPv4's header the checksum to match.
    pub(super) fn resize(&mut self, packet: &mut [u8], length: usize) -> Option<()> {
        self.length = length;
        match self.is_v6 {
            false => write_u16(packet, 2, length)?,
            true => write_u16(packet, 4, length.checked_sub(IPV6_HEADER)?)?,
        };
        self.seal_header(packet)
    }

    fn seal_header(&self, packet: &mut [u8]) -> Option<()> {
        if !self.is_v6 {
            write(packet, 10, &[0u8; 2])?;
            let sum = Sum::default().add(packet.get(..self.payload)?);
            write(packet, 10, &sum.field())?;
        }
        Some(())
    }

    /// Fills in the checksums of the IPv4 header and of a whole TCP, UDP or ICMPv6 message.
    pub(crate) fn seal(&self, packet: &mut [u8]) -> Option<()> {
        self.seal_header(packet)?;
        if let Some(at) = self.checksum_at() {
            write(packet.get_mut(..self.length)?, at, &[0u8; 2])?;
            let field = match self.message_sum(packet)?.field() {
                // To UDP, zero means that there is no checksum.
                [0, 0] if self.protocol == UDP => [0xff; 2],
                field => field,
            };
            write(packet, at, &field)?;
        }
        Some(())
    }

    /// Checks what [`Layout::seal`] fills in. A fragment of TCP cannot be checked, and fails.
    #[inline(never)]
    pub(crate) fn verify(&self, packet: &[u8]) -> Option<()> {
        let ipv4 = !self.is_v6;
        let header = !ipv4 || Sum::default().add(packet.get(..self.payload)?).is_right();
        let message = match self.checksum_at() {
            Some(at) if ipv4 && self.protocol == UDP && read_u16(packet, at)? == 0 => true,
            Some(_) => self.message_sum(packet)?.is_right(),
            None if self.protocol == FRAGMENT => packet.get(self.payload) != Some(&TCP),
            None => self.protocol != TCP,
        };
        (header && message).then_some(())
    }

    fn checksum_at(&self) -> Option<usize> {
        let offset = match self.protocol {
            TCP => 16,
            UDP => 6,
            ICMPV6 if self.is_v6 => 2,
            _ => return None,
        };
        self.whole.then_some(self.payload + offset)
    }

    fn message_sum(&self, packet: &[u8]) -> Option<Sum> {
        let addresses = if self.is_v6 { 8..40 } else { 12..20 };
        let message = self.message(packet)?;
        let [high, low] = (message.len() as u16).to_be_bytes();
        let pseudo_header = Sum::default().add(packet.get(addresses)?);
        let pseudo_header = pseudo_header.add(&[0, self.protocol, high, low]);
        Some(pseudo_header.add(message))
    }
}
