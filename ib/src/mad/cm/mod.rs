//! Messages of the connection manager.
//!
//! Each is the whole data of a [`Mad`] with the method Send. "Local" always means the
//! message's sender. Private data has no length, so it arrives padded to its field.
//!
//! ```
//! use tavor_ib::mad::cm::{self, CommunicationId, Ids, ReadyToUse};
//! use tavor_ib::mad::{Attribute, TransactionId};
//!
//! let ids = Ids::new(CommunicationId(1), CommunicationId(2));
//! let mad = cm::message(TransactionId(7), &ReadyToUse { ids, ..Default::default() });
//! assert_eq!(mad.header.attribute.get(), ReadyToUse::ID);
//! assert_eq!(mad.bytes()[24..32], [0, 0, 0, 1, 0, 0, 0, 2]);
//! ```

mod extra;
mod reason;
mod setup;
mod teardown;

pub use extra::{AlternatePathReply, LoadAlternatePath, ServiceReply, ServiceRequest};
pub use reason::RejectReason;
pub use setup::{
    PathClass, PathSpeed, ReadyToUse, Receipt, Reply, ReplyFlags, Request, RequestFlags,
    RequestPath, RequestRetry, RequestTransport, TimeoutField,
};
pub use teardown::{DisconnectReply, DisconnectRequest, Reject};

use super::{Attribute, AttributeId, Be, Class, Header, Mad, Method, TransactionId};
use crate::id::identifier;

identifier! {
    /// One manager's name for a connection.
    CommunicationId(pub u32), "{:#010x}"
}

wire!(CommunicationId: u32[4]);

layout! {
    /// The two names of a connection, with which most messages begin.
    pub struct Ids[8] {
        /// The sender's.
        pub local: Be<CommunicationId>,
        /// The receiver's, or 0 if the sender has not learnt it.
        pub remote: Be<CommunicationId>,
    }
}

impl Ids {
    /// The sender's name and the receiver's.
    pub fn new(local: CommunicationId, remote: CommunicationId) -> Self {
        Self {
            local: local.into(),
            remote: remote.into(),
        }
    }

    /// The names as an answer carries them.
    pub const fn swapped(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
        }
    }
}

/// The message that a [`Receipt`] or [`Reject`] is about, in the top two bits of a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
    zerocopy::Unaligned
)]
#[repr(transparent)]
pub struct Subject(u8);

impl Subject {
    /// A [`Request`].
    pub const REQUEST: Self = Self(0x00);
    /// A [`Reply`].
    pub const REPLY: Self = Self(0x40);
    /// Anything else.
    pub const OTHER: Self = Self(0x80);

    /// Whether the two are the same, whatever their reserved bits.
    pub const fn is(self, other: Self) -> bool {
        (self.0 ^ other.0) >> 6 == 0
    }
}

/// A message, which can be read and written where it lies in its MAD.
pub trait Message: Attribute {
    /// The data of `mad` as this message, whichever its header names.
    fn of(mad: &Mad) -> &Self;

    /// The same, to change it.
    fn of_mut(mad: &mut Mad) -> &mut Self;

    /// Makes `mad` this message with every field zero, to be filled in.
    #[inline]
    fn begin(mad: &mut Mad, transaction: TransactionId) -> &mut Self {
        clear(mad, Self::ID, transaction);
        Self::of_mut(mad)
    }
}

#[inline(never)]
fn clear(mad: &mut Mad, attribute: AttributeId, transaction: TransactionId) {
    mad.header = Header::new(Class::CONNECTION, Method::SEND, attribute, transaction);
    mad.data.fill(0);
}

macro_rules! messages {
    ($($name:ty),*) => {$(
        impl Message for $name {
            #[inline]
            fn of(mad: &Mad) -> &Self {
                zerocopy::transmute_ref!(&mad.data)
            }

            #[inline]
            fn of_mut(mad: &mut Mad) -> &mut Self {
                zerocopy::transmute_mut!(&mut mad.data)
            }
        }
    )*};
}

messages!(Request, Receipt, Reject, Reply, ReadyToUse);
messages!(DisconnectRequest, DisconnectReply);
messages!(ServiceRequest, ServiceReply);
messages!(LoadAlternatePath, AlternatePathReply);

/// The MAD that carries `body`.
pub fn message<A: Attribute>(transaction: TransactionId, body: &A) -> Mad {
    let mut mad = Mad::default();
    clear(&mut mad, A::ID, transaction);
    mad.write(body);
    mad
}
