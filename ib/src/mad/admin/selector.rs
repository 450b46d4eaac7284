//! How a request bounds an MTU, a rate or a lifetime.

use crate::mad::field::low;
use crate::{Mtu, Rate, Timeout};

/// How the answer must compare with the value in a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Selector {
    /// Strictly more.
    GreaterThan,
    /// Strictly less.
    LessThan,
    /// The same. Responses use this.
    Exactly,
    /// The best that there is, whatever the value.
    Best,
}

impl Selector {
    const fn from_bits(bits: u8) -> Self {
        match bits {
            0 => Self::GreaterThan,
            1 => Self::LessThan,
            2 => Self::Exactly,
            _ => Self::Best,
        }
    }

    #[inline(always)]
    const fn into_bits(self) -> u8 {
        low::<2>(self as u8)
    }
}

bits! {
    /// The code of an MTU, a rate or a lifetime, with its selector.
    pub struct Selected(u8) {
        /// How to compare.
        #[bits(2)]
        pub selector: Selector,
        /// What to compare with.
        #[bits(6, into = low::<6>)]
        pub code: u8,
    }
}

impl Selected {
    /// Exactly the value that has `code`.
    pub const fn exactly(code: u8) -> Self {
        Self::new().with_selector(Selector::Exactly).with_code(code)
    }

    /// The value as an MTU, if it is one.
    pub const fn mtu(self) -> Option<Mtu> {
        Mtu::from_code(self.code())
    }

    /// The value as a rate.
    pub const fn rate(self) -> Rate {
        Rate::new(self.code())
    }

    /// The value as a lifetime; the longest, if it is out of range.
    pub const fn lifetime(self) -> Timeout {
        Timeout::new(if self.code() > 31 { 31 } else { self.code() })
    }
}
