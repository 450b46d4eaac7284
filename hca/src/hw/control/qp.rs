//! Queue pair contexts.

use tavor_ib::{CqNumber, Psn, Qpn, RnrTimer, SrqNumber};
use zerocopy::big_endian::{U32, U64};

use super::QpPath;
use super::field::{Low24, Pd, UarPage, codes, layout, word};

layout! {
    /// The input of a transition, and the output of QUERY_QP.
    QpMailbox[0x200] {
        /// Which optional fields of the context count.
        0x00 options: QpOptions,
        _04 = 4,
        /// The values.
        0x08 context: QpContext,
        _c0 = 0x140,
    }

    /// The state of a queue pair. It holds no base, size or stride of a queue.
    QpContext[0xb8] {
        /// Its state and service.
        0x00 flags: QpFlags,
        /// The scheduling queue, in the low four bits.
        0x04 schedule: U32,
        /// The sizes of packets and messages.
        0x08 sizes: QpSizes,
        /// The page that may ring it.
        0x0c uar: Low24<UarPage>,
        /// Its own number.
        0x10 qpn: Low24<Qpn>,
        /// Its peer's number.
        0x14 remote_qpn: Low24<Qpn>,
        _18 = 8,
        /// The path in use.
        0x20 primary: QpPath,
        /// The path to migrate to.
        0x40 alternate: QpPath,
        _60 = 4,
        /// Its domain.
        0x64 pd: Low24<Pd>,
        /// Bits 63:32 of every WQE's address.
        0x68 wqe_base: U32,
        /// The key by which WQEs are fetched.
        0x6c wqe_key: U32,
        /// How it sends.
        0x70 requester: QpRequester,
        _74 = 4,
        /// The next sequence number sent.
        0x78 send_psn: Low24<Psn>,
        /// Where sends complete.
        0x7c send_cq: Low24<CqNumber>,
        /// The link to the next send WQE; read-only.
        0x80 next_send: U64,
        /// The last sequence number acknowledged; read-only.
        0x88 acknowledged_psn: Low24<Psn>,
        /// Messages sent; read-only.
        0x8c sent_messages: Low24<u32>,
        /// How it receives.
        0x90 responder: QpResponder,
        /// What it expects next.
        0x94 expected: QpExpected,
        /// The low word of the address of its responder read buffers.
        0x98 read_buffers: U32,
        /// Where receives complete.
        0x9c receive_cq: Low24<CqNumber>,
        /// The link to the next receive WQE; read-only.
        0xa0 next_receive: U64,
        /// The key that datagrams must carry.
        0xa8 qkey: U32,
        /// Its shared receive queue.
        0xac srq: QpSrq,
        /// Messages received; read-only.
        0xb0 received_messages: Low24<u32>,
        _b4 = 4,
    }
}

word! {
    /// The optional fields that a transition sets.
    QpOptions {
        _ = 15,
        /// The scheduling queue.
        schedule: bool = 1,
        /// The primary path's RNR retries.
        rnr_retries: bool = 1,
        /// The primary path's acknowledgement timeout.
        ack_timeout: bool = 1,
        /// The alternate path's RNR retries.
        alternate_rnr_retries: bool = 1,
        /// The retry count.
        retries: bool = 1,
        /// The primary path's port.
        port: bool = 1,
        /// The migration state.
        migration: bool = 1,
        /// How many reads it serves.
        responder_reads: bool = 1,
        /// How many reads it keeps open.
        requester_reads: bool = 1,
        /// The primary path, without its port, partition, timeout and RNR retries.
        primary: bool = 1,
        /// The RNR timer.
        rnr_timer: bool = 1,
        /// The Q_Key.
        qkey: bool = 1,
        /// The primary path's partition.
        pkey_index: bool = 1,
        /// Whether the peer may write.
        remote_write: bool = 1,
        /// Whether the peer may run atomics.
        remote_atomic: bool = 1,
        /// Whether the peer may read.
        remote_read: bool = 1,
        /// The alternate path, with its port, partition and timeout.
        alternate: bool = 1,
    }

    /// The state and service of a queue pair.
    QpFlags {
        /// Its state.
        state: QpStateCode = 4,
        _ = 9,
        /// Its transport.
        service: ServiceCode = 3,
        _ = 3,
        /// Whether it can move to its alternate path.
        migration: MigrationCode = 2,
        _ = 2,
        /// WQEs may ask for events.
        wqe_events: bool = 1,
        _ = 8,
    }

    /// The sizes of a queue pair's packets and messages.
    QpSizes {
        /// The code of the path MTU.
        mtu: u8 = 3,
        /// Bytes in the largest message.
        log_message_bytes: u8 = 5,
        _ = 24,
    }

    /// How a queue pair sends.
    QpRequester {
        /// Packets between requests for an acknowledgement.
        log_ack_interval: u8 = 4,
        /// Messages in flight, or 15 for any number.
        log_in_flight: u8 = 4,
        /// Reads and atomics kept open.
        log_reads: u8 = 3,
        _ = 2,
        /// Resends after a timeout or sequence error.
        retries: u8 = 3,
        /// It may send reads.
        read: bool = 1,
        /// It may send writes.
        write: bool = 1,
        /// It may send atomics.
        atomic: bool = 1,
        _ = 2,
        /// RNR retries left; read-only.
        rnr_retries_left: u8 = 3,
        /// Retries left; read-only.
        retries_left: u8 = 3,
        /// It ignores its peer's credits.
        ignore_credits: bool = 1,
        /// Every send completes with an entry.
        signal_all: bool = 1,
        _ = 3,
    }

    /// How a queue pair receives.
    QpResponder {
        _ = 8,
        /// Reads and atomics served at once.
        log_reads: u8 = 3,
        _ = 5,
        /// The peer may read.
        read: bool = 1,
        /// The peer may write.
        write: bool = 1,
        /// The peer may run atomics.
        atomic: bool = 1,
        _ = 8,
        /// It advertises no credits, as it must with a shared receive queue.
        no_credits: bool = 1,
        /// Every receive completes with an entry.
        signal_all: bool = 1,
        _ = 3,
    }

    /// What a queue pair expects next.
    QpExpected {
        _ = 3,
        /// How long its peer is told to wait when no receive is posted.
        rnr_timer: RnrTimer = 5,
        /// The sequence number.
        psn: Psn = 24,
    }

    /// A queue pair's shared receive queue.
    QpSrq {
        _ = 7,
        /// It has one.
        enabled: bool = 1,
        /// Which.
        number: SrqNumber = 24,
    }
}

codes! {
    /// The chip's code for the state of a queue pair.
    QpStateCode(u8) {
        /// Reset.
        RESET = 0,
        /// Init.
        INIT = 1,
        /// Ready to receive.
        RTR = 2,
        /// Ready to send.
        RTS = 3,
        /// Send queue error.
        SQE = 4,
        /// Send queue drained.
        SQD = 5,
        /// Error.
        ERROR = 6,
        /// On the way to drained.
        DRAINING = 7,
    }

    /// The chip's code for a transport.
    ServiceCode(u8) {
        /// Reliable connection.
        RC = 0,
        /// Unreliable connection.
        UC = 1,
        /// Unreliable datagram.
        UD = 3,
        /// QP0 or QP1, whose sends carry their own headers.
        MLX = 7,
    }

    /// The chip's code for a migration state.
    MigrationCode(u8) {
        /// Both ends have an alternate path.
        ARMED = 0,
        /// This end has one.
        REARM = 1,
        /// There is none to move to.
        MIGRATED = 3,
    }
}
