//! The messages that refuse or end a connection.

use super::{Ids, RejectReason, Subject};
use crate::Qpn;
use crate::mad::Be;

wire!(RejectReason: u16[2], RejectReason, |reason: RejectReason| reason.0);

layout! {
    /// REJ: refuses a request or reply, or gives up on one.
    pub struct Reject[232] = 0x0012 {
        /// The connection. A name that was never given is 0.
        pub ids: Ids,
        /// What is refused.
        pub subject: Subject,
        /// Twice the number of bytes of `info` that count.
        pub info_length: u8,
        /// Why.
        pub reason: Be<RejectReason>,
        /// Details. For [`RejectReason::TIMEOUT`], the GUID of the sender's adapter.
        pub info: [u8; 72],
        /// For the application.
        pub private_data: [u8; 148],
    }
}

layout! {
    /// DREQ: ends a connection.
    pub struct DisconnectRequest[232] = 0x0015 {
        /// The connection.
        pub ids: Ids,
        /// The **receiver's** queue pair.
        pub remote_qpn: Be<Qpn>,
        /// Zero.
        pub reserved: u8,
        /// For the application.
        pub private_data: [u8; 220],
    }
}

layout! {
    /// DREP: acknowledges the end.
    pub struct DisconnectReply[232] = 0x0016 {
        /// The connection.
        pub ids: Ids,
        /// For the application.
        pub private_data: [u8; 224],
    }
}
