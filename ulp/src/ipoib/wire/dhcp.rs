//! A DHCP client's messages, between their Ethernet form and that of RFC 4390.

use core::ops::Range;

use super::ip::{Layout, UDP};
use super::{HardwareAddress, Mac, arp::Hardware, read, write, write_u16};

const TO_SERVER: [u8; 4] = [0, 68, 0, 67];
const TO_CLIENT: [u8; 4] = [0, 67, 0, 68];

// Offsets from the UDP header.
const UDP_LENGTH: usize = 4;
const HARDWARE_TYPE: usize = 9;
const FLAGS: usize = 18;
const CLIENT_IP: usize = 20;
const CLIENT_HARDWARE: usize = 36;
const COOKIE: usize = 244;
const OPTIONS: usize = 248;

const MAGIC: [u8; 4] = [99, 130, 83, 99];
const BROADCAST: u8 = 0x80;
const PAD: u8 = 0;
const CLIENT_ID: u8 = 61;
const END: u8 = 255;

/// Whether a packet goes from a client's port to a server's.
#[inline]
pub(crate) fn is_request(packet: &[u8], layout: &Layout) -> bool {
    has_ports(packet, layout, TO_SERVER)
}

/// Whether a packet goes from a server's port to a client's.
#[inline]
pub(crate) fn is_reply(packet: &[u8], layout: &Layout) -> bool {
    has_ports(packet, layout, TO_CLIENT)
}

#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn has_ports(packet: &[u8], layout: &Layout, ports: [u8; 4]) -> bool {
    layout.carries(UDP) && !layout.is_v6 && read(packet, layout.payload) == Some(ports)
}

/// Where the client identifier option lies, if there is one, and where the options end.
fn survey(message: &[u8], hardware_type: u8) -> Option<(Option<Range<usize>>, usize)> {
    if read(message, HARDWARE_TYPE) != Some(hardware_type) || read(message, COOKIE) != Some(MAGIC) {
        return None;
    }
    let (mut at, mut identifier) = (OPTIONS, None);
    while let Some(&code) = message.get(at).filter(|&&code| code != END) {
        let start = at;
        at += match code {
            PAD => 1,
            _ => 2 + usize::from(*message.get(at + 1)?),
        };
        if code == CLIENT_ID {
            identifier = Some(start..at);
        }
    }
    (at <= message.len()).then_some((identifier, at))
}

/// Makes a request name the client by `id` alone. `packet` has room to grow into.
///
/// Anything but DHCP in its Ethernet form is left as it is.
#[inline(never)]
pub(crate) fn to_infiniband(packet: &mut [u8], layout: &mut Layout, id: &[u8]) -> Option<()> {
    let Some((old, end)) = survey(layout.message(packet)?, Mac::TYPE) else {
        return Some(());
    };
    let message = packet.get_mut(layout.payload..)?;
    write(message, HARDWARE_TYPE, &[HardwareAddress::TYPE, 0])?;
    write(message, CLIENT_HARDWARE, &[0u8; 16])?;
    if read(message, CLIENT_IP) == Some([0u8; 4]) {
        // With neither address, the client can only be answered by broadcast.
        *message.get_mut(FLAGS)? |= BROADCAST;
    }
    message.get_mut(old.unwrap_or_default())?.fill(PAD);
    let at = write(message, end, &[CLIENT_ID, id.len() as u8])?;
    let at = write(message, at, id)?;
    let length = write(message, at, &END)?.max(layout.length - layout.payload);
    write_u16(message, UDP_LENGTH, length)?;
    layout.resize(packet, layout.payload + length)?;
    layout.seal(packet)
}

/// Makes a reply name the client by `mac`, unless it names another client than `id`.
pub(crate) fn to_ethernet(packet: &mut [u8], layout: &Layout, id: &[u8], mac: &Mac) -> Option<()> {
    let message = packet.get_mut(layout.payload..layout.length)?;
    let Some((identifier, _)) = survey(message, HardwareAddress::TYPE) else {
        return Some(());
    };
    if let Some(range) = identifier {
        let option = message.get_mut(range)?;
        if option.get(2..) != Some(id) {
            return Some(());
        }
        option.fill(PAD);
        // The echo is optional, so one too short for an Ethernet address is left out.
        if write(option, 3, mac).is_some() {
            write(option, 0, &[CLIENT_ID, 7, Mac::TYPE])?;
        }
    }
    write(message, HARDWARE_TYPE, &[Mac::TYPE, 6])?;
    write(message, CLIENT_HARDWARE, mac)?;
    layout.seal(packet)
}
