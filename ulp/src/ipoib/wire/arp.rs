//! ARP for IPv4, in its Ethernet and InfiniBand forms.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{HardwareAddress, Mac, view, view_mut};
use crate::ip::Ip;

/// A link-layer address that ARP can carry.
pub(crate) trait Hardware: Copy + FromBytes + IntoBytes + Immutable + Unaligned {
    const TYPE: u8;
}

impl Hardware for Mac {
    const TYPE: u8 = 1;
}

impl Hardware for HardwareAddress {
    const TYPE: u8 = 32;
}

/// A request or a reply, as it travels.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Packet<A> {
    header: [u8; 8],
    pub(crate) sender: A,
    sender_ip: [u8; 4],
    pub(crate) target: A,
    target_ip: [u8; 4],
}

impl<A: Hardware> Packet<A> {
    pub(crate) const LENGTH: usize = size_of::<Self>();

    /// Hardware type, protocol, both address lengths, and the operation.
    const fn header(is_reply: bool) -> [u8; 8] {
        [
            0,
            A::TYPE,
            8,
            0,
            size_of::<A>() as u8,
            4,
            0,
            1 + is_reply as u8,
        ]
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<&Self> {
        view::<Self>(bytes, 0).filter(|it| it.header == Self::header(it.is_reply()))
    }

    fn is_reply(&self) -> bool {
        self.header[7] == 2
    }

    pub(crate) fn arp(&self) -> Arp {
        Arp {
            is_reply: self.is_reply(),
            sender: Ip::v4(self.sender_ip),
            target: Ip::v4(self.target_ip),
        }
    }
}

/// What a packet says, whichever link-layer addresses it has.
pub(crate) struct Arp {
    pub(crate) is_reply: bool,
    pub(crate) sender: Ip,
    pub(crate) target: Ip,
}

impl Arp {
    /// Writes a packet, but for its link-layer addresses.
    pub(crate) fn emit<'b, A: Hardware>(&self, bytes: &'b mut [u8]) -> Option<&'b mut Packet<A>> {
        let packet: &mut Packet<A> = view_mut(bytes, 0)?;
        packet.header = Packet::<A>::header(self.is_reply);
        (packet.sender_ip, packet.target_ip) = (self.sender.tail(), self.target.tail());
        Some(packet)
    }
}
