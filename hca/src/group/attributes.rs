//! A queue pair's attributes, to and from its context.

use tavor_ib::verbs::{AlternatePath, MigrationState, QpAttributes, QpState, RemoteAccess};
use tavor_ib::{Mtu, PKeyIndex, QKey};

use super::CardLimits;
use super::address::{decode_route, encode_route};
use super::transition::{Attribute as A, Set};
use crate::Error;
use crate::hw::control::{MigrationCode, Opcode, QpContext, QpMailbox, QpStateCode};

/// What the card holds of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct QpStatus {
    /// Its state.
    pub state: QpState,
    /// Whether it is drained only in name, with sends still to finish.
    pub draining: bool,
    /// Those that its service has. Sequence numbers are the next ones, and the card rounds the
    /// numbers of reads up to a power of two.
    pub attributes: QpAttributes,
}

impl QpStatus {
    pub(super) fn reset() -> Self {
        Self {
            state: QpState::Reset,
            draining: false,
            attributes: QpAttributes::default(),
        }
    }
}

const STATES: [(QpState, QpStateCode); 8] = [
    (QpState::Reset, QpStateCode::RESET),
    (QpState::Init, QpStateCode::INIT),
    (QpState::ReadyToReceive, QpStateCode::RTR),
    (QpState::ReadyToSend, QpStateCode::RTS),
    (QpState::SendQueueError, QpStateCode::SQE),
    (QpState::SendQueueDrained, QpStateCode::SQD),
    (QpState::SendQueueDrained, QpStateCode::DRAINING),
    (QpState::Error, QpStateCode::ERROR),
];

/// For each attribute that can be out of range and is present, whether it is in range.
pub(super) fn validity(it: &QpAttributes, card: &CardLimits) -> [(A, Option<bool>); 9] {
    let has_pkey = |index: PKeyIndex| index.get() < card.pkeys;
    let has_alternate = |to: AlternatePath| card.has_path(&to.path) && has_pkey(to.pkey_index);
    let (serves, opens) = (card.limits.responder_resources, card.limits.initiator_depth);
    [
        (A::Port, it.port.map(|port| card.has_port(port))),
        (A::PKeyIndex, it.pkey_index.map(has_pkey)),
        (A::Path, it.path.map(|path| card.has_path(&path))),
        (A::Mtu, it.mtu.map(|mtu| mtu <= Mtu::Bytes2048)),
        (
            A::ResponderResources,
            it.responder_resources.map(|reads| reads <= serves),
        ),
        (A::Retries, it.retries.map(|count| count <= 7)),
        (A::RnrRetries, it.rnr_retries.map(|count| count <= 7)),
        (
            A::InitiatorDepth,
            it.initiator_depth.map(|reads| reads <= opens),
        ),
        (A::Alternate, it.alternate.map(has_alternate)),
    ]
}

/// The logarithm of the power of two that holds `reads`.
fn log_reads(reads: u8) -> u8 {
    (u8::BITS - reads.saturating_sub(1).leading_zeros()) as u8
}

/// Writes the `given` attributes, but for remote access, into an empty mailbox.
pub(super) fn encode(mailbox: &mut QpMailbox, to: QpState, it: &QpAttributes, given: Set) {
    let (options, context) = (&mut mailbox.options, &mut mailbox.context);
    let state = STATES.iter().find(|known| known.0 == to);
    context
        .flags
        .set_state(state.map_or(QpStateCode::ERROR, |known| known.1));
    let migration = given.pick(A::Migration, it.migration);
    options.set_migration(migration.is_some());
    context.flags.set_migration(match migration {
        Some(MigrationState::Armed) => MigrationCode::ARMED,
        Some(MigrationState::Rearm) => MigrationCode::REARM,
        Some(MigrationState::Migrated) | None => MigrationCode::MIGRATED,
    });
    // How often to ask for an acknowledgement, and how many messages to keep in flight, as Linux.
    let requester = context
        .requester
        .with_log_ack_interval(10)
        .with_log_in_flight(9);
    context.requester = requester.with_write(true);

    if let Some(path) = given.pick(A::Path, it.path) {
        options.set_primary(true);
        context.primary = encode_route(&path);
    }
    if let Some(alternate) = given.pick(A::Alternate, it.alternate) {
        options.set_alternate(true);
        let path = &mut context.alternate;
        *path = encode_route(&alternate.path);
        path.local = path
            .local
            .with_port(alternate.path.port)
            .with_pkey_index(alternate.pkey_index);
        path.limits.set_ack_timeout(alternate.ack_timeout);
    }
    if let Some(port) = given.pick(A::Port, it.port) {
        options.set_port(true);
        context.primary.local.set_port(port);
    }
    if let Some(index) = given.pick(A::PKeyIndex, it.pkey_index) {
        options.set_pkey_index(true);
        context.primary.local.set_pkey_index(index);
    }
    if let Some(qkey) = given.pick(A::QKey, it.qkey) {
        options.set_qkey(true);
        context.qkey = qkey.0.into();
    }
    if let Some(mtu) = given.pick(A::Mtu, it.mtu) {
        context.sizes = context
            .sizes
            .with_mtu(mtu.code())
            .with_log_message_bytes(31);
    }
    if let Some(qpn) = given.pick(A::RemoteQpn, it.remote_qpn) {
        context.remote_qpn = qpn.into();
    }
    if let Some(psn) = given.pick(A::ReceivePsn, it.receive_psn) {
        context.expected.set_psn(psn);
    }
    if let Some(psn) = given.pick(A::SendPsn, it.send_psn) {
        context.send_psn = psn.into();
    }
    if let Some(reads) = given.pick(A::ResponderResources, it.responder_resources) {
        options.set_responder_reads(true);
        context.responder.set_log_reads(log_reads(reads));
    }
    if let Some(reads) = given.pick(A::InitiatorDepth, it.initiator_depth) {
        options.set_requester_reads(true);
        let requester = context.requester.with_log_reads(log_reads(reads));
        context.requester = requester.with_read(reads != 0).with_atomic(reads != 0);
    }
    if let Some(timer) = given.pick(A::RnrTimer, it.rnr_timer) {
        options.set_rnr_timer(true);
        context.expected.set_rnr_timer(timer);
    }
    if let Some(timeout) = given.pick(A::AckTimeout, it.ack_timeout) {
        options.set_ack_timeout(true);
        context.primary.limits.set_ack_timeout(timeout);
    }
    if let Some(count) = given.pick(A::Retries, it.retries) {
        options.set_retries(true);
        context.requester.set_retries(count);
    }
    if let Some(count) = given.pick(A::RnrRetries, it.rnr_retries) {
        *options = options
            .with_rnr_retries(true)
            .with_alternate_rnr_retries(true);
        context.primary.link.set_rnr_retries(count);
        context.alternate.link.set_rnr_retries(count);
    }
}

/// Writes what the peer may do. The card cannot serve fewer than one read, so with no responder
/// resources it must refuse them all.
pub(super) fn encode_access(mailbox: &mut QpMailbox, (access, reads): (RemoteAccess, u8)) {
    let options = mailbox.options.with_remote_write(true);
    mailbox.options = options.with_remote_read(true).with_remote_atomic(true);
    let responder = &mut mailbox.context.responder;
    responder.set_write(access.write);
    responder.set_read(access.read && reads != 0);
    responder.set_atomic(access.atomic && reads != 0);
}

pub(super) fn state(context: &QpContext) -> Result<QpState, Error> {
    let known = STATES.iter().find(|known| known.1 == context.flags.state());
    known
        .map(|known| known.0)
        .ok_or(Error::BadAnswer(Opcode::QUERY_QP))
}

/// Reads the `wanted` attributes.
pub(super) fn decode(context: &QpContext, wanted: Set) -> Result<QpStatus, Error> {
    let (primary, alternate) = (&context.primary, &context.alternate);
    let (requester, responder) = (context.requester, context.responder);
    let path = decode_route(primary);
    let alternate = (alternate.local.port().0 != 0).then(|| AlternatePath {
        path: decode_route(alternate),
        pkey_index: alternate.local.pkey_index(),
        ack_timeout: alternate.limits.ack_timeout(),
    });
    let access = RemoteAccess {
        read: responder.read(),
        write: responder.write(),
        atomic: responder.atomic(),
    };
    let migration = match context.flags.migration() {
        MigrationCode::ARMED => MigrationState::Armed,
        MigrationCode::REARM => MigrationState::Rearm,
        _ => MigrationState::Migrated,
    };
    let open_reads = u8::from(requester.read()) << requester.log_reads();
    let attributes = QpAttributes {
        port: Some(path.port),
        pkey_index: Some(primary.local.pkey_index()),
        qkey: wanted.pick(A::QKey, Some(QKey(context.qkey.get()))),
        access: wanted.pick(A::Access, Some(access)),
        path: wanted.pick(A::Path, Some(path)),
        mtu: wanted.pick(A::Mtu, Mtu::from_code(context.sizes.mtu())),
        remote_qpn: wanted.pick(A::RemoteQpn, Some(context.remote_qpn.get())),
        receive_psn: wanted.pick(A::ReceivePsn, Some(context.expected.psn())),
        responder_resources: wanted.pick(A::ResponderResources, Some(1 << responder.log_reads())),
        rnr_timer: wanted.pick(A::RnrTimer, Some(context.expected.rnr_timer())),
        send_psn: Some(context.send_psn.get()),
        ack_timeout: wanted.pick(A::AckTimeout, Some(primary.limits.ack_timeout())),
        retries: wanted.pick(A::Retries, Some(requester.retries())),
        rnr_retries: wanted.pick(A::RnrRetries, Some(primary.link.rnr_retries())),
        initiator_depth: wanted.pick(A::InitiatorDepth, Some(open_reads)),
        alternate: wanted.pick(A::Alternate, alternate),
        migration: wanted.pick(A::Migration, Some(migration)),
    };
    Ok(QpStatus {
        state: state(context)?,
        draining: context.flags.state() == QpStateCode::DRAINING,
        attributes,
    })
}
