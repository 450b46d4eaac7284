//! What the layouts are declared with.

use core::fmt;
use core::marker::PhantomData;

use tavor_ib::{
    CqNumber, FlowLabel, Lid, PKeyIndex, PortNumber, Psn, Qpn, RnrTimer, ServiceLevel, SrqNumber,
    Timeout,
};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Converts between a `T` and the `BITS` that stand for it. Masking here, where the compiler can
/// see it, removes the overflow panic from `bitfield-struct`'s setters.
pub(super) struct Fit<T, const BITS: u32>(PhantomData<T>);

macro_rules! fits {
    ($ty:ty, |$value:ident| $pack:expr, |$bits:ident| $unpack:expr) => {
        #[allow(dead_code, reason = "not every code stands in a word")]
        impl<const BITS: u32> $crate::hw::control::field::Fit<$ty, BITS> {
            #[inline(always)]
            pub(in $crate::hw::control) const fn pack($value: $ty) -> u32 {
                $pack as u32 & (u32::MAX >> (32 - BITS))
            }

            #[inline(always)]
            pub(in $crate::hw::control) const fn unpack($bits: u32) -> $ty {
                $unpack
            }
        }
    };
}
pub(super) use fits;

/// Declares a big-endian 32-bit word as fields and their widths, from the top bit down.
macro_rules! word {
    ($($(#[$doc:meta])+ $name:ident {
        $(_ = $lead:tt,)?
        $($(#[$field_doc:meta])+ $field:ident: $ty:ident = $bits:tt, $(_ = $gap:tt,)?)+
    })+) => {$(
        $(#[$doc])+
        #[bitfield_struct::bitfield(
            u32,
            order = Msb,
            repr = zerocopy::big_endian::U32,
            from = zerocopy::big_endian::U32::new,
            into = zerocopy::big_endian::U32::get
        )]
        #[derive(PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout, zerocopy::Unaligned)]
        pub struct $name {
            $(#[bits($lead)] __: u32,)?
            $(
                $(#[$field_doc])+
                #[bits(
                    $bits,
                    into = crate::hw::control::field::Fit::<$ty, $bits>::pack,
                    from = crate::hw::control::field::Fit::<$ty, $bits>::unpack
                )]
                pub $field: $ty,
                $(#[bits($gap)] __: u32,)?
            )+
        }
    )+};
}
pub(super) use word;

/// Declares a record of `$size` bytes. Each field states its offset, which the compiler checks.
macro_rules! layout {
    ($($(#[$doc:meta])+ $name:ident[$size:literal] {
        $($lead:ident = $lead_bytes:literal,)?
        $(
            $(#[$field_doc:meta])+ $offset:literal $field:ident: $ty:ty,
            $($gap:ident = $gap_bytes:literal,)?
        )+
    })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, PartialEq, Eq, zerocopy::FromBytes, zerocopy::IntoBytes)]
        #[derive(zerocopy::Immutable, zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name {
            $($lead: [u8; $lead_bytes],)?
            $($(#[$field_doc])+ pub $field: $ty, $($gap: [u8; $gap_bytes],)?)+
        }

        const _: () = {
            assert!(size_of::<$name>() == $size);
            $(assert!(core::mem::offset_of!($name, $field) == $offset);)+
        };

        impl Default for $name {
            #[inline]
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &self.$field))+
                    .finish()
            }
        }
    )+};
}
pub(super) use layout;

/// Declares a code with named values. Any other value can be held too, since either side of the
/// bus may write one.
macro_rules! codes {
    ($($(#[$doc:meta])+ $name:ident($int:ty) {
        $($(#[$code_doc:meta])+ $code:ident = $value:literal,)+
    })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$code_doc])+ pub const $code: Self = Self($value);)+

            /// The name of the constant that this equals, if there is one.
            pub const fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$code => Some(stringify!($code)),)+
                    _ => None,
                }
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match self.name() {
                    Some(name) => f.write_str(name),
                    None => write!(f, "{:#04x}", self.0),
                }
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                core::fmt::Display::fmt(self, f)
            }
        }

        $crate::hw::control::field::fits!($name, |code| code.0, |bits| $name(bits as $int));
    )+};
}
pub(super) use codes;

/// A 24-bit protection domain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Pd(pub u32);

/// The 24-bit index of a doorbell page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct UarPage(pub u32);

/// The number of an event queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct EqNumber(pub u8);

impl EqNumber {
    /// In a CQ context: the events go nowhere.
    pub const NONE: Self = Self(0xff);
}

fits!(bool, |flag| flag, |bits| bits != 0);
fits!(u8, |value| value, |bits| bits as u8);
fits!(u16, |value| value, |bits| bits as u16);
fits!(u32, |value| value, |bits| bits);
fits!(Pd, |pd| pd.0, |bits| Pd(bits));
fits!(UarPage, |page| page.0, |bits| UarPage(bits));
fits!(EqNumber, |eq| eq.0, |bits| EqNumber(bits as u8));

macro_rules! identifiers_fit {
    ($($ty:ident),+) => {$(fits!($ty, |id| id.get(), |bits| $ty::new(bits as _));)+};
}
identifiers_fit!(CqNumber, FlowLabel, Lid, PKeyIndex, PortNumber, Psn);
identifiers_fit!(Qpn, RnrTimer, ServiceLevel, SrqNumber, Timeout);

/// A word that holds one 24-bit number. Make it with `into` and read it with `get`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct Low24<T>(U32, PhantomData<T>);

impl<T> fmt::Debug for Low24<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0.get())
    }
}

macro_rules! low_24 {
    ($($ty:ident),+) => {$(
        impl Low24<$ty> {
            /// The number.
            #[inline]
            pub const fn get(self) -> $ty {
                Fit::<$ty, 24>::unpack(self.0.get() & 0xff_ffff)
            }
        }

        impl From<$ty> for Low24<$ty> {
            #[inline]
            fn from(number: $ty) -> Self {
                Self(U32::new(Fit::<$ty, 24>::pack(number)), PhantomData)
            }
        }
    )+};
}
low_24!(u32, CqNumber, Pd, Psn, Qpn, UarPage);
