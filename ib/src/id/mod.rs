//! One type for each kind of number on a fabric.
//!
//! Those narrower than their integer mask it in `new`, so they always fit their field. All have
//! `from_bits` and `into_bits`, which lets them stand in a `bitfield-struct`.

/// Declares a number that is `$bits` wide.
macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident(pub $int:ty), $format:literal) => {
        identifier!(@declare $(#[$doc])* $name(pub $int), <$int>::MAX, $format);
    };
    ($(#[$doc:meta])* $name:ident($int:ty: $bits:literal), $format:literal) => {
        identifier!(@declare $(#[$doc])* $name($int), (1 << $bits) - 1, $format);
    };
    (@declare $(#[$doc:meta])* $name:ident($vis:vis $int:ty), $mask:expr, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub struct $name($vis $int);

        impl $name {
            /// Wraps `value`, keeping only the bits that the field has.
            #[inline]
            pub const fn new(value: $int) -> Self {
                Self(value & $mask)
            }

            /// The plain number.
            #[inline]
            pub const fn get(self) -> $int {
                self.0
            }

            #[doc(hidden)]
            #[inline]
            pub const fn from_bits(bits: $int) -> Self {
                Self::new(bits)
            }

            #[doc(hidden)]
            #[inline(always)]
            pub const fn into_bits(self) -> $int {
                // Masking again lets the compiler drop a bit field's overflow check.
                self.0 & $mask
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                write!(f, concat!(stringify!($name), "({})"), self)
            }
        }
    };
}
pub(crate) use identifier;

mod address;
mod key;
mod link;
mod transport;

pub use address::{Gid, Guid, Lid, PortNumber, ServiceId};
pub use key::{LocalKey, PKey, PKeyIndex, QKey, RemoteKey};
pub use link::{FlowLabel, Mtu, PortState, Rate, ServiceLevel, VirtualLane};
pub use transport::{CqNumber, Psn, Qpn, SrqNumber};
