//! Ethernet frames for IPoIB's suites, built and checked by smoltcp's codecs rather than ours.

use std::net::IpAddr;
use std::num::NonZeroU16;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, TcpPacket,
    TcpSeqNumber, UdpPacket,
};
use tavor_ib::verbs::Control;
use tavor_ulp::ipoib::{Link, Mac, SendError};

/// The length of an Ethernet header.
pub const HEADER: usize = 14;
/// The port that [`Flow`]s use at both ends unless told otherwise.
pub const PORT: u16 = 4000;

/// Bytes in which a shift, a swap or a repeat shows.
pub fn pattern(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A frame of any type.
pub fn ethernet(to: Mac, from: Mac, kind: u16, payload: &[u8]) -> Vec<u8> {
    [&to.0[..], &from.0, &kind.to_be_bytes(), payload].concat()
}

/// Sends `frame` as a gather list, cut at each of the offsets `cuts`.
pub fn send_in_pieces(
    link: &mut Link<'_, '_, impl Control>,
    frame: &[u8],
    cuts: &[usize],
    segment_size: Option<NonZeroU16>,
) -> Result<(), SendError> {
    let mut fragments = heapless::Vec::<_, 64>::new();
    let bounds = [&[0], cuts, &[frame.len()]].concat();
    let built = bounds.windows(2).try_for_each(|bounds| {
        let mut fragment = link.fragment(bounds[1] - bounds[0])?;
        fragment.copy_from_slice(&frame[bounds[0]..bounds[1]]);
        fragments.push(fragment).expect("there are few cuts");
        Ok(())
    });
    let sent = built.and_then(|()| link.send_gathered(&mut fragments, segment_size));
    fragments.into_iter().for_each(|it| link.discard(it));
    sent
}

/// The addresses of packets that go one way.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// The next hop.
    pub mac: Mac,
    /// The sender.
    pub from: IpAddr,
    /// The receiver.
    pub to: IpAddr,
    /// The sender's and the receiver's port.
    pub ports: (u16, u16),
}

impl Flow {
    /// Packets for a group, or for a neighbour that the interface is left to look for.
    pub fn new(from: IpAddr, to: IpAddr) -> Self {
        let mac = match to {
            IpAddr::V4(ip) if ip.is_broadcast() => Mac::BROADCAST,
            IpAddr::V4(ip) if ip.is_multicast() => Mac([1, 0, 0x5e, 0, 0, 0]),
            IpAddr::V6(ip) if ip.is_multicast() => Mac([0x33, 0x33, 0, 0, 0, 0]),
            _ => Mac([0x0e, 0, 0, 0, 0, 1]),
        };
        let ports = (PORT, PORT);
        Self {
            mac,
            from,
            to,
            ports,
        }
    }

    /// The length of the IP header.
    pub fn ip_header(&self) -> usize {
        if self.to.is_ipv4() { 20 } else { 40 }
    }

    /// An IP packet with a hop limit of 255, which on IPv4 says "don't fragment".
    pub fn ip(&self, protocol: IpProtocol, message: &[u8]) -> Vec<u8> {
        let header = IpRepr::new(
            self.from.into(),
            self.to.into(),
            protocol,
            message.len(),
            255,
        );
        let mut packet = [&vec![0; header.header_len()], message].concat();
        header.emit(&mut packet[..], &ChecksumCapabilities::default());
        let kind = if self.to.is_ipv4() { 0x0800 } else { 0x86dd };
        ethernet(self.mac, Mac::default(), kind, &packet)
    }

    /// A UDP datagram.
    pub fn udp(&self, data: &[u8]) -> Vec<u8> {
        let mut message = [&[0; 8], data].concat();
        let mut udp = UdpPacket::new_unchecked(&mut message[..]);
        udp.set_src_port(self.ports.0);
        udp.set_dst_port(self.ports.1);
        udp.set_len(8 + data.len() as u16);
        udp.fill_checksum(&self.from.into(), &self.to.into());
        self.ip(IpProtocol::Udp, &message)
    }

    /// A UDP datagram whose IP packet is `length` bytes long.
    pub fn udp_of(&self, length: usize) -> Vec<u8> {
        self.udp(&pattern(length - self.ip_header() - 8, length as u64))
    }

    /// A TCP segment. `options` fill whole words.
    pub fn tcp(&self, flags: u8, numbers: (u32, u32), options: &[u8], data: &[u8]) -> Vec<u8> {
        let mut message = [&[0; 20], options, data].concat();
        message[13] = flags;
        let mut tcp = TcpPacket::new_unchecked(&mut message[..]);
        tcp.set_src_port(self.ports.0);
        tcp.set_dst_port(self.ports.1);
        tcp.set_seq_number(TcpSeqNumber(numbers.0 as i32));
        tcp.set_ack_number(TcpSeqNumber(numbers.1 as i32));
        tcp.set_header_len(20 + options.len() as u8);
        tcp.set_window_len(u16::MAX);
        tcp.fill_checksum(&self.from.into(), &self.to.into());
        self.ip(IpProtocol::Tcp, &message)
    }
}

/// A received IP packet.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// The sender.
    pub from: IpAddr,
    /// The receiver.
    pub to: IpAddr,
    /// What follows the IP header.
    pub protocol: IpProtocol,
    /// Those bytes.
    pub message: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The IP packet in a frame, if there is one. Panics if its length or header checksum is wrong.
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        let bytes = &frame[HEADER..];
        match EthernetFrame::new_unchecked(frame).ethertype() {
            EthernetProtocol::Ipv4 => {
                let ip = Ipv4Packet::new_checked(bytes).expect("IPv4");
                assert!(ip.verify_checksum() && usize::from(ip.total_len()) == bytes.len());
                Some(Self {
                    from: ip.src_addr().into(),
                    to: ip.dst_addr().into(),
                    protocol: ip.next_header(),
                    message: ip.payload(),
                })
            }
            EthernetProtocol::Ipv6 => {
                let ip = Ipv6Packet::new_checked(bytes).expect("IPv6");
                assert_eq!(ip.total_len(), bytes.len());
                Some(Self {
                    from: ip.src_addr().into(),
                    to: ip.dst_addr().into(),
                    protocol: ip.next_header(),
                    message: ip.payload(),
                })
            }
            _ => None,
        }
    }

    /// The UDP datagram, if it is one. Panics if its checksum is wrong.
    pub fn udp(&self) -> Option<UdpPacket<&'a [u8]>> {
        (self.protocol == IpProtocol::Udp).then(|| {
            let udp = UdpPacket::new_checked(self.message).expect("UDP");
            assert!(udp.verify_checksum(&self.from.into(), &self.to.into()));
            udp
        })
    }

    /// The TCP segment, if it is one. Panics if its checksum is wrong.
    pub fn tcp(&self) -> Option<TcpPacket<&'a [u8]>> {
        (self.protocol == IpProtocol::Tcp).then(|| {
            let tcp = TcpPacket::new_checked(self.message).expect("TCP");
            assert!(tcp.verify_checksum(&self.from.into(), &self.to.into()));
            tcp
        })
    }
}
