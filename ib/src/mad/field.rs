//! What layouts are made of: big-endian fields, and macros that supply the derives.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Guid, Lid, PKey, PortNumber, Psn, QKey, Qpn, ServiceId};

/// A value with a fixed big-endian form.
pub trait Wire: Copy {
    /// That form: an array of bytes.
    type Bytes: Copy + Eq + FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned;

    /// Reads the value.
    fn from_wire(bytes: Self::Bytes) -> Self;
    /// Writes the value.
    fn to_wire(self) -> Self::Bytes;
}

/// A `T` stored big-endian with no alignment. Make one with `value.into()`.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned
)]
#[repr(transparent)]
pub struct Be<T: Wire>(T::Bytes);

impl<T: Wire> Be<T> {
    /// The value.
    #[inline(always)]
    pub fn get(self) -> T {
        T::from_wire(self.0)
    }

    /// Replaces the value.
    #[inline(always)]
    pub fn set(&mut self, value: T) {
        self.0 = value.to_wire();
    }
}

impl<T: Wire> From<T> for Be<T> {
    #[inline(always)]
    fn from(value: T) -> Self {
        Self(value.to_wire())
    }
}

impl<T: Wire + fmt::Debug> fmt::Debug for Be<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// Implements [`Wire`] for a type that converts to and from an integer, of which the last
/// `$length` bytes are stored.
macro_rules! wire {
    ($name:ty: $int:ty[$length:literal], $wrap:expr, $unwrap:expr) => {
        impl $crate::mad::Wire for $name {
            type Bytes = [u8; $length];

            #[inline]
            fn from_wire(bytes: Self::Bytes) -> Self {
                let mut all = [0; size_of::<$int>()];
                if let Some(tail) = all.last_chunk_mut() {
                    *tail = bytes;
                }
                $wrap(<$int>::from_be_bytes(all))
            }

            #[inline]
            fn to_wire(self) -> Self::Bytes {
                let all = <$int>::to_be_bytes($unwrap(self));
                all.last_chunk().copied().unwrap_or_default()
            }
        }
    };
    ($($name:ty: $int:ty[$length:literal]),+) => {
        $(wire!($name: $int[$length], <$name>::new, <$name>::get);)+
    };
}

wire!(u16: u16[2], u16::from, u16::from);
wire!(u32: u32[4], u32::from, u32::from);
wire!(u64: u64[8], u64::from, u64::from);
wire!(PortNumber: u8[1], Lid: u16[2], PKey: u16[2], Qpn: u32[3], Psn: u32[3], QKey: u32[4]);
wire!(Guid: u64[8], ServiceId: u64[8]);

/// Declares a structure of exactly `$size` bytes, all zero by default, and optionally the
/// attribute that it is.
macro_rules! layout {
    ($(#[$doc:meta])* pub struct $name:ident[$size:literal] $(= $id:literal)? { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        const _: () = assert!(size_of::<$name>() == $size);

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        $(impl $crate::mad::Attribute for $name {
            const ID: $crate::mad::AttributeId = $crate::mad::AttributeId($id);
        })?
    };
}

/// Declares bit fields, most significant first, in a byte or a big-endian word.
macro_rules! bits {
    ($(#[$doc:meta])* pub struct $name:ident(u8) $fields:tt) => {
        bits!(@declare $(#[$doc])* $name (u8, order = Msb) $fields);
    };
    ($(#[$doc:meta])* pub struct $name:ident($int:ident as $repr:ident) $fields:tt) => {
        bits!(@declare $(#[$doc])* $name (
            $int,
            order = Msb,
            repr = zerocopy::big_endian::$repr,
            from = zerocopy::big_endian::$repr::new,
            into = zerocopy::big_endian::$repr::get
        ) $fields);
    };
    (@declare $(#[$doc:meta])* $name:ident ($($options:tt)*) $fields:tt) => {
        $(#[$doc])*
        #[bitfield_struct::bitfield($($options)*)]
        #[derive(PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout, zerocopy::Unaligned)]
        pub struct $name $fields
    };
}

/// Makes a 256-byte layout, with fields `header` and `data`, a view of a MAD.
macro_rules! view {
    ($name:ident[$room:literal]) => {
        impl $name {
            /// Views `bytes` as this kind of MAD, whatever their class.
            #[inline]
            pub fn of(bytes: &[u8; $crate::mad::SIZE]) -> &Self {
                zerocopy::transmute_ref!(bytes)
            }

            /// Views `bytes` as this kind of MAD, to change them.
            #[inline]
            pub fn of_mut(bytes: &mut [u8; $crate::mad::SIZE]) -> &mut Self {
                zerocopy::transmute_mut!(bytes)
            }

            /// The MAD as it travels.
            #[inline]
            pub fn bytes(&self) -> &[u8; $crate::mad::SIZE] {
                zerocopy::transmute_ref!(self)
            }

            /// The MAD as it travels, to change it.
            #[inline]
            pub fn bytes_mut(&mut self) -> &mut [u8; $crate::mad::SIZE] {
                zerocopy::transmute_mut!(self)
            }

            /// The data as an `A`, whichever attribute the header names.
            #[inline]
            pub fn read<A: $crate::mad::Attribute>(&self) -> A {
                const { assert!(size_of::<A>() <= $room) };
                A::read_from_prefix(&self.data).map_or_else(|_| A::new_zeroed(), |(a, _)| a)
            }

            /// Makes `attribute` the data, and names it in the header.
            #[inline]
            pub fn write<A: $crate::mad::Attribute>(&mut self, attribute: &A) {
                const { assert!(size_of::<A>() <= $room) };
                self.header.attribute.set(A::ID);
                self.data = [0; $room];
                // It fits, by the assertion above.
                let _ = attribute.write_to_prefix(&mut self.data);
            }
        }
    };
}

/// The low `N` bits of `value`. As a bit field's `into`, it keeps the setter from overflowing.
#[inline(always)]
pub(super) const fn low<const N: u32>(value: u8) -> u8 {
    value & (u8::MAX >> (u8::BITS - N))
}
