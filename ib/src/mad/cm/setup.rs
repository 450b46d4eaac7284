//! The messages that set a connection up.

use super::{CommunicationId, Ids, Subject};
use crate::mad::Be;
use crate::mad::field::low;
use crate::{
    FlowLabel, Gid, Guid, Lid, PKey, Psn, QKey, Qpn, Rate, ServiceId, ServiceLevel, Timeout,
};

layout! {
    /// REQ: asks for a connection.
    pub struct Request[232] = 0x0010 {
        /// The requester's name for it.
        pub id: Be<CommunicationId>,
        /// Zero.
        pub reserved: [u8; 4],
        /// What it is for.
        pub service: Be<ServiceId>,
        /// The requester's adapter.
        pub guid: Be<Guid>,
        /// Zero.
        pub reserved_after_guid: [u8; 4],
        /// For reliable datagrams only.
        pub qkey: Be<QKey>,
        /// The requester's queue pair.
        pub qpn: Be<Qpn>,
        /// How many reads and atomics it serves at once.
        pub responder_resources: u8,
        /// For reliable datagrams only.
        pub local_context: [u8; 3],
        /// How many reads and atomics it would keep open.
        pub initiator_depth: u8,
        /// For reliable datagrams only.
        pub remote_context: [u8; 3],
        /// The transport, and how long the requester waits.
        pub transport: RequestTransport,
        /// The first sequence number that the requester **expects**.
        pub psn: Be<Psn>,
        /// The retry count, and how long the replier is to wait.
        pub retry: RequestRetry,
        /// The partition.
        pub pkey: Be<PKey>,
        /// The MTU and further counts.
        pub flags: RequestFlags,
        /// The way between the two.
        pub primary: RequestPath,
        /// A second way, or zeros.
        pub alternate: RequestPath,
        /// For the application.
        pub private_data: [u8; 92],
    }
}

bits! {
    /// Byte 43 of a [`Request`].
    pub struct RequestTransport(u8) {
        /// How long the receiver may take to answer.
        #[bits(5)]
        pub remote_timeout: Timeout,
        /// 0 for RC, 1 for UC.
        #[bits(2, into = low::<2>)]
        pub service: u8,
        /// The requester's adapter sends credits.
        pub flow_control: bool,
    }
}

bits! {
    /// Byte 47 of a [`Request`].
    pub struct RequestRetry(u8) {
        /// How long the requester may take to answer.
        #[bits(5)]
        pub local_timeout: Timeout,
        /// How often either queue pair resends a packet.
        #[bits(3, into = low::<3>)]
        pub retries: u8,
    }
}

bits! {
    /// Bytes 50 and 51 of a [`Request`].
    pub struct RequestFlags(u16 as U16) {
        /// The code of the path MTU.
        #[bits(4, into = low::<4>)]
        pub mtu: u8,
        __: bool,
        /// How often the receiver's queue pair resends when no receive is posted.
        #[bits(3, into = low::<3>)]
        pub rnr_retries: u8,
        /// How often either manager repeats a message.
        #[bits(4, into = low::<4>)]
        pub message_retries: u8,
        /// The requester uses a shared receive queue.
        pub srq: bool,
        #[bits(3)]
        __: u8,
    }
}

layout! {
    /// A path, as the requester sees it.
    pub struct RequestPath[44] {
        /// The requester's port.
        pub local_lid: Be<Lid>,
        /// The receiver's port.
        pub remote_lid: Be<Lid>,
        /// The requester's port.
        pub local_gid: Gid,
        /// The receiver's port.
        pub remote_gid: Gid,
        /// The flow label and rate.
        pub speed: PathSpeed,
        /// The traffic class.
        pub traffic_class: u8,
        /// How many routers a packet may cross.
        pub hop_limit: u8,
        /// The service level.
        pub class: PathClass,
        /// How long the receiver's queue pair is to wait for an acknowledgement.
        pub ack_timeout: TimeoutField,
    }
}

bits! {
    /// Bytes 36 to 39 of a [`RequestPath`].
    pub struct PathSpeed(u32 as U32) {
        /// The flow label.
        #[bits(20)]
        pub flow_label: FlowLabel,
        #[bits(6)]
        __: u8,
        /// The rate of the slowest link.
        #[bits(6)]
        pub rate: Rate,
    }
}

bits! {
    /// Byte 42 of a [`RequestPath`].
    pub struct PathClass(u8) {
        /// The class of service.
        #[bits(4)]
        pub service_level: ServiceLevel,
        /// Both ports are on one subnet.
        pub subnet_local: bool,
        #[bits(3)]
        __: u8,
    }
}

bits! {
    /// A timeout in the top of a byte.
    pub struct TimeoutField(u8) {
        /// The timeout.
        #[bits(5)]
        pub timeout: Timeout,
        #[bits(3)]
        __: u8,
    }
}

layout! {
    /// MRA: says that a message has arrived and that its answer will take long.
    pub struct Receipt[232] = 0x0011 {
        /// The connection.
        pub ids: Ids,
        /// The message.
        pub subject: Subject,
        /// How long the answer may take.
        pub service_timeout: TimeoutField,
        /// For the application.
        pub private_data: [u8; 222],
    }
}

layout! {
    /// REP: accepts a request.
    pub struct Reply[232] = 0x0013 {
        /// The connection.
        pub ids: Ids,
        /// For reliable datagrams only.
        pub qkey: Be<QKey>,
        /// The replier's queue pair.
        pub qpn: Be<Qpn>,
        /// Zero, but for reliable datagrams.
        pub context: [u8; 5],
        /// The first sequence number that the replier **expects**.
        pub psn: Be<Psn>,
        /// Zero.
        pub reserved: u8,
        /// How many reads and atomics it serves at once.
        pub responder_resources: u8,
        /// How many reads and atomics it will keep open.
        pub initiator_depth: u8,
        /// Its speed and further counts.
        pub flags: ReplyFlags,
        /// Its adapter.
        pub guid: Be<Guid>,
        /// For the application.
        pub private_data: [u8; 196],
    }
}

bits! {
    /// Bytes 26 and 27 of a [`Reply`].
    pub struct ReplyFlags(u16 as U16) {
        /// The longest that the replier's adapter takes to acknowledge.
        #[bits(5)]
        pub ack_delay: Timeout,
        /// 0 if the alternate path is accepted, 1 if there is no failover, 2 if it is refused.
        #[bits(2, into = low::<2>)]
        pub failover: u8,
        /// The replier's adapter sends credits.
        pub flow_control: bool,
        /// How often the requester's queue pair resends when no receive is posted.
        #[bits(3, into = low::<3>)]
        pub rnr_retries: u8,
        /// The replier uses a shared receive queue.
        pub srq: bool,
        #[bits(4)]
        __: u8,
    }
}

layout! {
    /// RTU: accepts a reply.
    pub struct ReadyToUse[232] = 0x0014 {
        /// The connection.
        pub ids: Ids,
        /// For the application.
        pub private_data: [u8; 224],
    }
}
