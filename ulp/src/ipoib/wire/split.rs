//! Cutting a packet that is too long: TCP into segments, and the rest into IP fragments.

use core::num::NonZeroU16;
use core::ops::Range;

use super::ip::{self, Layout};
use super::{read, read_u16, tcp, write, write_u16};

const IPV4_DONT_FRAGMENT: u16 = 0x4000;
const IPV4_COPIED_OPTION: u8 = 0x80;
const IPV4_NO_OPERATION: u8 = 1;
const IPV6_FRAGMENT_HEADER: usize = 8;

/// How far the cutting of a packet has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The data to put in each TCP segment, if the IP stack chose.
    pub(crate) segment_size: Option<NonZeroU16>,
    /// What names the packet's fragments, unless it has a name of its own.
    identifier: u32,
    /// Bytes of data that have gone.
    done: usize,
    pieces: u16,
}

impl Progress {
    #[inline]
    pub(crate) fn new(segment_size: Option<NonZeroU16>) -> Self {
        Self {
            segment_size,
            ..Self::default()
        }
    }

    /// Before the first piece, takes the next of a series of identifiers.
    pub(crate) fn name(&mut self, series: &mut u32) {
        if self.pieces == 0 {
            *series = series.wrapping_add(1);
            self.identifier = *series;
        }
    }

    /// Whether the packet is to be cut even if it would fit.
    #[inline]
    pub(crate) fn must_cut(&self) -> bool {
        self.pieces > 0 || self.segment_size.is_some()
    }

    pub(crate) fn advance(&mut self, piece: &Piece) {
        self.done += piece.data.len();
        self.pieces = self.pieces.wrapping_add(1);
    }
}

/// Whether a packet is TCP that means the same in several segments.
pub(crate) fn is_segmentable(packet: &[u8], layout: &Layout) -> bool {
    segment_start(packet, layout).is_some()
}

fn segment_start(packet: &[u8], layout: &Layout) -> Option<usize> {
    let (flags, data) = tcp::header(packet, layout)?;
    (flags & (tcp::SYN | tcp::RST | tcp::URG) == 0).then_some(data)
}

/// The next segment or fragment of a packet.
pub(crate) struct Piece {
    is_segment: bool,
    /// The length of its headers.
    headers: usize,
    /// The bytes of the packet that follow them.
    data: Range<usize>,
    pub(crate) is_last: bool,
}

impl Piece {
    /// The piece that comes after `progress` and fits in `mtu`.
    pub(crate) fn next(
        packet: &[u8],
        ip: &Layout,
        progress: &Progress,
        mtu: usize,
    ) -> Option<Self> {
        let segment = segment_start(packet, ip);
        let fragment = ip.payload + IPV6_FRAGMENT_HEADER;
        let (headers, start) = match (segment, ip.is_v6) {
            (Some(data), _) => (data, data),
            (_, false) => (ip.payload, ip.payload),
            _ if ip.protocol == ip::FRAGMENT => (fragment, fragment),
            _ => (fragment, ip.payload),
        };
        let room = mtu.checked_sub(headers)?;
        let room = match (segment, progress.segment_size) {
            (Some(_), Some(size)) => room.min(size.get().into()),
            (Some(_), None) => room,
            (None, _) => room & !7,
        };
        let start = start + progress.done;
        let data = start..ip.length.min(start + room);
        (room > 0 && start <= ip.length).then_some(Self {
            is_segment: segment.is_some(),
            headers,
            is_last: data.end == ip.length,
            data,
        })
    }

    pub(crate) fn length(&self) -> usize {
        self.headers + self.data.len()
    }

    /// Writes the piece, checksums and all.
    #[inline(never)]
    pub(crate) fn emit(
        &self,
        packet: &[u8],
        mut ip: Layout,
        progress: &Progress,
        out: &mut [u8],
    ) -> Option<()> {
        write(out, 0, packet.get(..self.headers)?)?;
        let length = write(out, self.headers, packet.get(self.data.clone())?)?;
        match (self.is_segment, ip.is_v6) {
            (true, _) => self.mark_segment(out, &ip, progress)?,
            (_, false) => self.mark_ipv4(out.get_mut(..ip.payload)?, progress)?,
            (_, true) => self.mark_ipv6(out, &ip, progress)?,
        }
        ip.resize(out, length)?;
        if self.is_segment {
            ip.seal(out)?;
        }
        Some(())
    }

    fn mark_segment(&self, out: &mut [u8], ip: &Layout, progress: &Progress) -> Option<()> {
        if !ip.is_v6 {
            let identifier = read_u16(out, ip::IPV4_IDENTIFIER)?.wrapping_add(progress.pieces);
            write_u16(out, ip::IPV4_IDENTIFIER, identifier.into())?;
        }
        let header = out.get_mut(ip.payload..)?;
        let sequence = u32::from_be_bytes(read(header, tcp::SEQUENCE)?);
        let sequence = sequence.wrapping_add(progress.done as u32);
        write(header, tcp::SEQUENCE, &sequence.to_be_bytes())?;
        let flags = header.get_mut(tcp::FLAGS)?;
        if progress.done > 0 {
            *flags &= !tcp::CWR;
        }
        if !self.is_last {
            *flags &= !(tcp::FIN | tcp::PSH);
        }
        Some(())
    }

    fn mark_ipv4(&self, header: &mut [u8], progress: &Progress) -> Option<()> {
        let old = read_u16(header, ip::IPV4_FRAGMENT)?;
        if old & IPV4_DONT_FRAGMENT != 0 {
            // A packet that was never to be fragmented need not have had a unique name.
            let [_, _, identifier @ ..] = progress.identifier.to_be_bytes();
            write(header, ip::IPV4_IDENTIFIER, &identifier)?;
        }
        let offset = usize::from(old & ip::IPV4_OFFSET) + progress.done / 8;
        let offset = u16::try_from(offset)
            .ok()
            .filter(|&o| o <= ip::IPV4_OFFSET)?;
        let more = if self.is_last { old } else { !0 } & ip::IPV4_MORE_FRAGMENTS;
        write_u16(header, ip::IPV4_FRAGMENT, (more | offset).into())?;

        // Options that belong to the first fragment alone are blanked in the others.
        let mut at = ip::IPV4_HEADER;
        while let Some([kind @ 1..=u8::MAX, size]) = read::<[u8; 2]>(header, at) {
            let size = if kind == IPV4_NO_OPERATION { 1 } else { size };
            let end = at + usize::from(size.max(1));
            if progress.done > 0 && kind & IPV4_COPIED_OPTION == 0 {
                header.get_mut(at..end)?.fill(IPV4_NO_OPERATION);
            }
            at = end;
        }
        Some(())
    }

    fn mark_ipv6(&self, out: &mut [u8], ip: &Layout, progress: &Progress) -> Option<()> {
        if ip.protocol != ip::FRAGMENT {
            write(out, ip.protocol_at, &ip::FRAGMENT)?;
            let at = write(out, ip.payload, &[ip.protocol, 0, 0, 0])?;
            write(out, at, &progress.identifier.to_be_bytes())?;
        }
        // The offset is in bytes but for its low three bits, of which the last says "more".
        let old = usize::from(read_u16(out, ip.payload + 2)?);
        let field = (old + progress.done) | usize::from(!self.is_last);
        write_u16(out, ip.payload + 2, field).map(drop)
    }
}
