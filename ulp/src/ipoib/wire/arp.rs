//! ARP for IPv4, in its Ethernet and InfiniBand forms.

use core::net::Ipv4Addr;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{HardwareAddress, Mac, read, write};

/// A link-layer address that ARP can carry.
pub(crate) trait Hardware: FromBytes + IntoBytes + Immutable {
    const TYPE: u8;
}

impl Hardware for Mac {
    const TYPE: u8 = 1;
}

impl Hardware for HardwareAddress {
    const TYPE: u8 = 32;
}

/// A request or a reply.
pub(crate) struct Arp<A> {
    pub(crate) is_reply: bool,
    pub(crate) sender: A,
    pub(crate) sender_ip: Ipv4Addr,
    pub(crate) target: A,
    pub(crate) target_ip: Ipv4Addr,
}

impl<A: Hardware> Arp<A> {
    const SIZE: usize = size_of::<A>();

    /// Hardware type, protocol, both address lengths, and the operation.
    const fn header(is_reply: bool) -> [u8; 8] {
        [0, A::TYPE, 8, 0, Self::SIZE as u8, 4, 0, 1 + is_reply as u8]
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let header: [u8; 8] = read(bytes, 0)?;
        let is_reply = header[7] == 2;
        (header == Self::header(is_reply)).then_some(Self {
            is_reply,
            sender: read(bytes, 8)?,
            sender_ip: read::<[u8; 4]>(bytes, 8 + Self::SIZE)?.into(),
            target: read(bytes, 12 + Self::SIZE)?,
            target_ip: read::<[u8; 4]>(bytes, 12 + 2 * Self::SIZE)?.into(),
        })
    }

    /// Writes the packet, and gives its length.
    pub(crate) fn emit(&self, bytes: &mut [u8]) -> Option<usize> {
        let at = write(bytes, 0, &Self::header(self.is_reply))?;
        let at = write(bytes, at, &self.sender)?;
        let at = write(bytes, at, &self.sender_ip.octets())?;
        let at = write(bytes, at, &self.target)?;
        write(bytes, at, &self.target_ip.octets())
    }

    /// The same message between other link-layer addresses.
    pub(crate) fn between<B>(&self, sender: B, target: B) -> Arp<B> {
        Arp {
            is_reply: self.is_reply,
            sender,
            sender_ip: self.sender_ip,
            target,
            target_ip: self.target_ip,
        }
    }
}
