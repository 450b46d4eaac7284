//! Packets as they cross a link: routing headers, transport headers and opcodes.
//!
//! A packet is an [`Lrh`], perhaps a [`Grh`], a [`Bth`], the extension headers that its opcode
//! calls for, a payload padded to four bytes, and two CRCs. [`Headers`] reads and writes all that
//! comes before the payload, and a [`View`] reads it in place. Nothing here panics, and nothing
//! computes a CRC.
//!
//! ```
//! use tavor_ib::packet::{Bth, Headers, Lrh, Opcode, Operation};
//! use tavor_ib::verbs::Service;
//! use tavor_ib::{Lid, PKey, Psn, Qpn};
//!
//! let opcode = Opcode::new(Service::Rc, Operation::SendOnly);
//! let bth = Bth::new(opcode, PKey::DEFAULT, Qpn::new(0x404), Psn::new(7));
//! let headers = Headers::new(Lrh::new(Lid(1), Lid(2)), bth.with_ack_request(true));
//!
//! let mut wire = [0; 64];
//! let start = headers.emit(5, &mut wire).unwrap();
//! wire[start..start + 5].copy_from_slice(b"hello");
//!
//! let (parsed, payload) = Headers::parse(&wire[..headers.wire_len(5)]).unwrap();
//! assert_eq!((parsed.bth.psn(), payload), (Psn::new(7), &b"hello"[..]));
//! ```

/// Declares a header that is plain bytes in wire order.
macro_rules! header {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name { $($field: $type,)* }

        impl $name {
            /// The header's length in bytes.
            pub const LEN: usize = size_of::<Self>();
        }

        #[cfg(feature = "defmt")]
        impl defmt::Format for $name {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::write!(f, "{=[u8]:02x}", zerocopy::IntoBytes::as_bytes(self));
            }
        }
    };
}

mod headers;
mod opcode;
mod route;
mod syndrome;
#[cfg(test)]
mod tests;
mod transport;
mod view;

pub use headers::{CRC_LEN, Headers, MAX_PACKET_LEN, MAX_PAYLOAD_LEN, Malformed};
pub use opcode::{Opcode, Operation};
pub use route::{Grh, Lrh};
pub use syndrome::{Credits, Nak, Syndrome};
pub use transport::{Aeth, AtomicEth, Bth, Deth, Msn, Reth};
pub use view::View;
