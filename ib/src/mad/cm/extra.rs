//! The messages that find a datagram service or load an alternate path.

use super::Ids;
use crate::mad::Be;
use crate::{PKey, QKey, Qpn, ServiceId};

layout! {
    /// SIDR_REQ: asks for the queue pair of a datagram service.
    pub struct ServiceRequest[232] = 0x0017 {
        /// The requester's name for the question.
        pub id: Be<u32>,
        /// The partition.
        pub pkey: Be<PKey>,
        /// Zero.
        pub reserved: [u8; 2],
        /// The service.
        pub service: Be<ServiceId>,
        /// For the application.
        pub private_data: [u8; 216],
    }
}

layout! {
    /// SIDR_REP: names the queue pair of a datagram service.
    pub struct ServiceReply[232] = 0x0018 {
        /// The requester's name for the question.
        pub id: Be<u32>,
        /// [`ServiceReply::FOUND`], or why not.
        pub status: u8,
        /// How many bytes of `info` count.
        pub info_length: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The queue pair.
        pub qpn: Be<Qpn>,
        /// Zero.
        pub reserved_after_qpn: u8,
        /// The service.
        pub service: Be<ServiceId>,
        /// The key that the queue pair expects.
        pub qkey: Be<QKey>,
        /// Details.
        pub info: [u8; 72],
        /// For the application.
        pub private_data: [u8; 136],
    }
}

impl ServiceReply {
    /// The queue pair and key are valid.
    pub const FOUND: u8 = 0;
    /// Nothing offers the service.
    pub const UNKNOWN_SERVICE: u8 = 1;
}

layout! {
    /// LAP: offers a connection an alternate path.
    pub struct LoadAlternatePath[232] = 0x0019 {
        /// The connection.
        pub ids: Ids,
        /// Zero.
        pub reserved: [u8; 4],
        /// The receiver's queue pair.
        pub remote_qpn: Be<Qpn>,
        /// The response timeout and the path.
        pub path: [u8; 49],
        /// For the application.
        pub private_data: [u8; 168],
    }
}

layout! {
    /// APR: answers an offer of an alternate path.
    pub struct AlternatePathReply[232] = 0x001a {
        /// The connection.
        pub ids: Ids,
        /// How many bytes of `info` count.
        pub info_length: u8,
        /// 0 if the path is loaded, or why not.
        pub status: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// Details.
        pub info: [u8; 72],
        /// For the application.
        pub private_data: [u8; 148],
    }
}

impl AlternatePathReply {
    /// No such connection is established.
    pub const UNKNOWN_CONNECTION: u8 = 1;
    /// The receiver takes no alternate paths.
    pub const UNSUPPORTED: u8 = 2;
}
