//! Packet formats, and the rewriting of one into another. Nothing here has state.
//!
//! Every function gives `None` for a packet that is malformed or does not fit.

mod address;
pub(super) mod arp;
mod checksum;
pub(super) mod dhcp;
pub(super) mod discovery;
pub(super) mod ip;
pub(super) mod listeners;
pub(super) mod split;
pub(super) mod tcp;

use core::cell::Cell;
use core::ops::Range;

pub use address::{HardwareAddress, Mac};
pub(super) use address::{group_gid, link_local, short_name};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::ip::Ip;

/// What a frame carries.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned
)]
#[repr(transparent)]
pub(super) struct EtherType([u8; 2]);

impl EtherType {
    pub(super) const IPV4: Self = Self([0x08, 0x00]);
    pub(super) const ARP: Self = Self([0x08, 0x06]);
    pub(super) const IPV6: Self = Self([0x86, 0xdd]);

    #[inline]
    pub(super) fn is_ip(self) -> bool {
        self == Self::IPV4 || self == Self::IPV6
    }
}

/// The header that the IP stack sees.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct EthernetHeader {
    pub(super) destination: Mac,
    pub(super) source: Mac,
    pub(super) kind: EtherType,
}

/// The header that the fabric sees.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct IpoibHeader {
    pub(super) kind: EtherType,
    reserved: [u8; 2],
}

impl From<EtherType> for IpoibHeader {
    #[inline]
    fn from(kind: EtherType) -> Self {
        let reserved = [0; 2];
        Self { kind, reserved }
    }
}

pub(super) const ETHERNET_HEADER: usize = size_of::<EthernetHeader>();
pub(super) const IPOIB_HEADER: usize = size_of::<IpoibHeader>();

/// A copy of the `T` that starts at `at`.
#[inline]
pub(super) fn read<T: FromBytes>(bytes: &[u8], at: usize) -> Option<T> {
    Some(T::read_from_prefix(bytes.get(at..)?).ok()?.0)
}

/// The address of that family that starts at `at`, or the unspecified one if there is none.
#[cfg_attr(small, inline(never))]
#[cfg_attr(not(small), inline)]
fn read_ip(bytes: &[u8], at: usize, is_v6: bool) -> Ip {
    match is_v6 {
        true => Ip::v6(read(bytes, at).unwrap_or_default()),
        false => Ip::v4(read(bytes, at).unwrap_or_default()),
    }
}

/// The `T` that starts at `at`, where it lies.
#[inline]
pub(super) fn view<T: FromBytes + Immutable + KnownLayout>(bytes: &[u8], at: usize) -> Option<&T> {
    Some(T::ref_from_prefix(bytes.get(at..)?).ok()?.0)
}

/// The `T` that starts at `at`, to change it.
#[inline]
pub(super) fn view_mut<T: FromBytes + IntoBytes + KnownLayout>(
    bytes: &mut [u8],
    at: usize,
) -> Option<&mut T> {
    Some(T::mut_from_prefix(bytes.get_mut(at..)?).ok()?.0)
}

/// Stores `value` at `at`, and says where it ends.
#[inline]
pub(super) fn write<T>(bytes: &mut [u8], at: usize, value: &T) -> Option<usize>
where
    T: IntoBytes + Immutable + ?Sized,
{
    write_bytes(bytes, at, value.as_bytes())
}

/// Not generic, so that a small image can hold it once.
#[inline]
fn write_bytes(bytes: &mut [u8], at: usize, value: &[u8]) -> Option<usize> {
    value.write_to_prefix(bytes.get_mut(at..)?).ok()?;
    Some(at + value.len())
}

#[inline]
fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    read(bytes, at).map(u16::from_be_bytes)
}

fn write_u16(bytes: &mut [u8], at: usize, value: usize) -> Option<usize> {
    write(bytes, at, &u16::try_from(value).ok()?.to_be_bytes())
}

/// `copy_within`, without its panics.
fn shift(bytes: &mut [u8], from: Range<usize>, to: usize) -> Option<()> {
    let cells = Cell::from_mut(bytes).as_slice_of_cells();
    let upwards = to > from.start;
    let source = cells.get(from)?;
    let pairs = source.iter().zip(cells.get(to..to + source.len())?);
    let copy = |(from, to): (&Cell<u8>, &Cell<u8>)| to.set(from.get());
    if upwards {
        pairs.rev().for_each(copy);
    } else {
        pairs.for_each(copy);
    }
    Some(())
}
