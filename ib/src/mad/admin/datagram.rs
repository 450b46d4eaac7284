//! The administrator's MAD, and the header by which a long answer spans several.

use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::Timeout;
use crate::id::identifier;
use crate::mad::{Attribute, Be, Class, Header, Method, TransactionId};

layout! {
    /// A MAD of the administration class.
    pub struct SaMad[256] {
        /// The common header.
        pub header: Header,
        /// Zero, except in the answer to a GetTable and its acknowledgements.
        pub rmpp: Rmpp,
        /// Zero, except from a trusted requester.
        pub manager_key: Be<u64>,
        /// The distance between the records of a table, in units of 8 bytes.
        pub stride: Be<u16>,
        /// Zero.
        pub reserved: [u8; 2],
        /// A bit for each field of the record that counts.
        pub components: Be<u64>,
        /// The record, or a segment of a table.
        pub data: [u8; 200],
    }
}

view!(SaMad[200]);

impl SaMad {
    /// Bytes of a table in one segment.
    pub const SEGMENT: usize = 200;
    /// Bytes that [`Rmpp::length`] counts in each segment besides its data.
    pub const SEGMENT_OVERHEAD: usize = 20;

    /// A request about `record`, of which the fields in `components` count.
    pub fn new<A: Attribute>(
        method: Method,
        transaction: TransactionId,
        components: u64,
        record: &A,
    ) -> Self {
        let mut mad = Self {
            header: Header::new(Class::ADMINISTRATION, method, A::ID, transaction),
            components: components.into(),
            ..Self::default()
        };
        mad.write(record);
        mad
    }
}

identifier! {
    /// What a packet of a multi-packet transfer is.
    #[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
    #[repr(transparent)]
    RmppKind(pub u8), "{}"
}

impl RmppKind {
    /// A segment.
    pub const DATA: Self = Self(1);
    /// The receiver's progress.
    pub const ACK: Self = Self(2);
    /// The receiver wants no more.
    pub const STOP: Self = Self(3);
    /// Either side gives up.
    pub const ABORT: Self = Self(4);
}

layout! {
    /// The header of the reliable multi-packet protocol.
    pub struct Rmpp[12] {
        /// Always 1.
        pub version: u8,
        /// What this packet is.
        pub kind: RmppKind,
        /// Where it stands in the transfer.
        pub flags: RmppFlags,
        /// Why a transfer was stopped or aborted.
        pub status: u8,
        /// This segment's number, from 1; in an ack, the last received in order.
        pub segment: Be<u32>,
        /// The whole length in a first segment and its own in a last; in an ack, the last segment
        /// that may be sent.
        pub length: Be<u32>,
    }
}

impl Rmpp {
    /// The header of a packet in the middle of a transfer, which promises no response time.
    pub fn new(kind: RmppKind, segment: u32, length: u32) -> Self {
        Self {
            version: 1,
            kind,
            flags: RmppFlags::new()
                .with_active(true)
                .with_response_time(Timeout::new(31)),
            status: 0,
            segment: segment.into(),
            length: length.into(),
        }
    }
}

bits! {
    /// Where a packet stands in its transfer.
    pub struct RmppFlags(u8) {
        /// The longest that its sender takes to respond; 31 if it does not say.
        #[bits(5)]
        pub response_time: Timeout,
        /// The last segment.
        pub last: bool,
        /// The first segment.
        pub first: bool,
        /// The protocol is in use at all.
        pub active: bool,
    }
}
