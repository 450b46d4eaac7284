//! The header that every class shares.

use core::ops::BitOr;

use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::Be;
use crate::id::identifier;

/// The length of every MAD, in bytes.
pub const SIZE: usize = 256;

/// A layout that a MAD can carry as its data.
pub trait Attribute: FromBytes + IntoBytes + Immutable {
    /// What the header calls it.
    const ID: AttributeId;
}

identifier! {
    /// What a MAD is about, within its class. Each layout has its own as [`Attribute::ID`].
    AttributeId(pub u16), "{:#06x}"
}

identifier! {
    /// What pairs a response with its request. A retry keeps it.
    TransactionId(pub u64), "{:#018x}"
}

identifier! {
    /// The service that a MAD belongs to.
    #[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
    #[repr(transparent)]
    Class(pub u8), "{:#04x}"
}

impl Class {
    /// Subnet management, routed by LID.
    pub const SUBNET: Self = Self(0x01);
    /// Subnet management, on a directed route.
    pub const SUBNET_DIRECTED: Self = Self(0x81);
    /// Subnet administration.
    pub const ADMINISTRATION: Self = Self(0x03);
    /// Performance management.
    pub const PERFORMANCE: Self = Self(0x04);
    /// Connection management.
    pub const CONNECTION: Self = Self(0x07);

    /// Whether this travels between QP0s, and not QP1s.
    #[inline]
    pub const fn is_subnet(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }

    /// The version of the class that these layouts describe.
    #[inline]
    pub const fn version(self) -> u8 {
        match self {
            Self::ADMINISTRATION | Self::CONNECTION => 2,
            _ => 1,
        }
    }
}

identifier! {
    /// What a MAD asks for, or answers.
    #[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
    #[repr(transparent)]
    Method(pub u8), "{:#04x}"
}

impl Method {
    /// Reads an attribute.
    pub const GET: Self = Self(0x01);
    /// Writes an attribute.
    pub const SET: Self = Self(0x02);
    /// Answers both Get and Set.
    pub const GET_RESPONSE: Self = Self(0x81);
    /// A message that needs no response.
    pub const SEND: Self = Self(0x03);
    /// An agent's notice to its manager.
    pub const TRAP: Self = Self(0x05);
    /// A manager's notice to a subscriber.
    pub const REPORT: Self = Self(0x06);
    /// Acknowledges a report.
    pub const REPORT_RESPONSE: Self = Self(0x86);
    /// Acknowledges a trap.
    pub const TRAP_REPRESS: Self = Self(0x07);
    /// Reads every matching record.
    pub const GET_TABLE: Self = Self(0x12);
    /// Answers GetTable.
    pub const GET_TABLE_RESPONSE: Self = Self(0x92);
    /// Removes a record.
    pub const DELETE: Self = Self(0x15);
    /// Answers Delete.
    pub const DELETE_RESPONSE: Self = Self(0x95);
    const RESPONSE: u8 = 0x80;

    /// Whether the response bit is set. It is not in TrapRepress.
    #[inline]
    pub const fn is_response(self) -> bool {
        self.0 & Self::RESPONSE != 0
    }

    /// The method that answers this one.
    #[inline]
    pub const fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            _ => Self(self.0 | Self::RESPONSE),
        }
    }
}

identifier! {
    /// The outcome that a response reports.
    Status(pub u16), "{:#06x}"
}

impl Status {
    /// Success.
    pub const OK: Self = Self(0);
    /// The request was discarded; try again.
    pub const BUSY: Self = Self(0x0001);
    /// Repeat the request where the enclosed ClassPortInfo says.
    pub const REDIRECT: Self = Self(0x0002);
    /// The base or class version is not supported.
    pub const BAD_VERSION: Self = Self(0x0004);
    /// The method is not supported.
    pub const UNSUPPORTED_METHOD: Self = Self(0x0008);
    /// The method is not supported for this attribute.
    pub const UNSUPPORTED_ATTRIBUTE: Self = Self(0x000c);
    /// A field of the attribute, or the modifier, is invalid.
    pub const INVALID_FIELD: Self = Self(0x001c);
    /// The administrator is out of room.
    pub const NO_RESOURCES: Self = Self(0x0100);
    /// The administrator refuses the request as it stands.
    pub const INVALID_REQUEST: Self = Self(0x0200);
    /// The administrator has no matching record.
    pub const NO_RECORDS: Self = Self(0x0300);
    /// A Get matched more than one record.
    pub const TOO_MANY_RECORDS: Self = Self(0x0400);
    /// A GID names nothing that the administrator knows.
    pub const INVALID_GID: Self = Self(0x0500);
    /// The component mask lacks a field that is needed.
    pub const TOO_FEW_COMPONENTS: Self = Self(0x0600);
    /// The requester may not do this.
    pub const DENIED: Self = Self(0x0700);
    /// No outcome, but the bit that marks a directed SMP on its way back.
    pub const RETURNING: Self = Self(0x8000);

    /// Whether any bit of `flag` is set, as for [`Status::BUSY`] and [`Status::REDIRECT`].
    #[inline]
    pub const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

impl BitOr for Status {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

wire!(AttributeId: u16[2], Status: u16[2], TransactionId: u64[8]);

layout! {
    /// The first 24 bytes of every MAD.
    pub struct Header[24] {
        /// Always [`Header::BASE_VERSION`].
        pub base_version: u8,
        /// The service.
        pub class: Class,
        /// The version of that service.
        pub class_version: u8,
        /// The operation.
        pub method: Method,
        /// The outcome, in a response.
        pub status: Be<Status>,
        /// In a directed SMP, how far along its path it is.
        pub hop_pointer: u8,
        /// In a directed SMP, how many links its path has.
        pub hop_count: u8,
        /// The exchange that this is part of.
        pub transaction: Be<TransactionId>,
        /// What the data is.
        pub attribute: Be<AttributeId>,
        /// Zero.
        pub reserved: [u8; 2],
        /// Which instance of the attribute, such as a port or a block of a table.
        pub modifier: Be<u32>,
    }
}

impl Header {
    /// The only version of the common header.
    pub const BASE_VERSION: u8 = 1;

    /// The header of a request, with the class's current version and a modifier of 0.
    pub fn new(
        class: Class,
        method: Method,
        attribute: AttributeId,
        transaction: TransactionId,
    ) -> Self {
        Self {
            base_version: Self::BASE_VERSION,
            class,
            class_version: class.version(),
            method,
            transaction: transaction.into(),
            attribute: attribute.into(),
            ..Self::default()
        }
    }

    /// Whether both versions are those that these layouts describe.
    #[inline]
    pub fn has_known_version(&self) -> bool {
        self.base_version == Self::BASE_VERSION && self.class_version == self.class.version()
    }

    /// Turns a request's header into its response's. A directed SMP then needs
    /// [`Smp::turn_back`](super::subnet::Smp::turn_back) too.
    #[inline]
    pub fn respond(&mut self, status: Status) {
        self.method = self.method.response();
        self.status.set(status);
    }
}

layout! {
    /// A MAD of any class, with the data straight after the header.
    pub struct Mad[256] {
        /// The common header.
        pub header: Header,
        /// The rest.
        pub data: [u8; 232],
    }
}

view!(Mad[232]);
