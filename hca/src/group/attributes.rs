//! A queue pair's attributes, to and from its context.

use tavor_ib::verbs::{AlternatePath, MigrationState, QpAttributes, QpState, RemoteAccess};
use tavor_ib::{Mtu, PKeyIndex, QKey};

use super::CardLimits;
use super::transition::{Attribute as A, Set};
use crate::error::{Error, ensure};
use crate::hw::control::{
    MigrationCode, Opcode, QpContext, QpFlags, QpMailbox, QpOptions, QpPath, QpRequester,
    QpStateCode,
};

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

fn state_code(state: QpState) -> QpStateCode {
    match state {
        QpState::Reset => QpStateCode::RESET,
        QpState::Init => QpStateCode::INIT,
        QpState::ReadyToReceive => QpStateCode::RTR,
        QpState::ReadyToSend => QpStateCode::RTS,
        QpState::SendQueueError => QpStateCode::SQE,
        QpState::SendQueueDrained => QpStateCode::SQD,
        QpState::Error => QpStateCode::ERROR,
    }
}

/// The logarithm of the power of two that holds `reads`.
#[inline(never)]
fn log_reads(reads: u8) -> u8 {
    reads.saturating_sub(1).bit_width() as u8
}

/// Checks the attributes, and writes all but remote access into an empty mailbox.
#[inline(never)]
pub(super) fn encode(
    mailbox: &mut QpMailbox,
    to: QpState,
    it: &QpAttributes,
    card: &CardLimits,
) -> Result<(), Error> {
    let check = |attribute, valid| ensure(valid, Error::InvalidAttribute(attribute));
    let has_pkey = |index: PKeyIndex| index.get() < card.pkeys;
    let (mut options, context) = (QpOptions::new(), &mut mailbox.context);
    let flags = QpFlags::new().with_state(state_code(to));
    options.set_migration(it.migration.is_some());
    context.flags = flags.with_migration(match it.migration {
        Some(MigrationState::Armed) => MigrationCode::ARMED,
        Some(MigrationState::Rearm) => MigrationCode::REARM,
        Some(MigrationState::Migrated) | None => MigrationCode::MIGRATED,
    });
    // How often to ask for an acknowledgement, and how many messages to keep in flight, as Linux.
    let mut requester = QpRequester::new()
        .with_log_ack_interval(10)
        .with_log_in_flight(9)
        .with_write(true);

    if let Some(path) = &it.path {
        check(A::Path, card.has_path(path))?;
        options.set_primary(true);
        context.primary = QpPath::new(path);
    }
    if let Some(alternate) = &it.alternate {
        check(
            A::Alternate,
            card.has_path(&alternate.path) && has_pkey(alternate.pkey_index),
        )?;
        options.set_alternate(true);
        let path = &mut context.alternate;
        *path = QpPath::new(&alternate.path);
        path.local = path
            .local
            .with_port(alternate.path.port)
            .with_pkey_index(alternate.pkey_index);
        path.limits.set_ack_timeout(alternate.ack_timeout);
    }
    if let Some(port) = it.port {
        check(A::Port, card.has_port(port))?;
        options.set_port(true);
        context.primary.local.set_port(port);
    }
    if let Some(index) = it.pkey_index {
        check(A::PKeyIndex, has_pkey(index))?;
        options.set_pkey_index(true);
        context.primary.local.set_pkey_index(index);
    }
    if let Some(qkey) = it.qkey {
        options.set_qkey(true);
        context.qkey = qkey.0.into();
    }
    if let Some(mtu) = it.mtu {
        check(A::Mtu, mtu <= Mtu::Bytes2048)?;
        context.sizes = context
            .sizes
            .with_mtu(mtu.code())
            .with_log_message_bytes(31);
    }
    if let Some(qpn) = it.remote_qpn {
        context.remote_qpn = qpn.into();
    }
    if let Some(psn) = it.receive_psn {
        context.expected.set_psn(psn);
    }
    if let Some(psn) = it.send_psn {
        context.send_psn = psn.into();
    }
    if let Some(reads) = it.responder_resources {
        check(
            A::ResponderResources,
            reads <= card.limits.responder_resources,
        )?;
        options.set_responder_reads(true);
        context.responder.set_log_reads(log_reads(reads));
    }
    if let Some(reads) = it.initiator_depth {
        check(A::InitiatorDepth, reads <= card.limits.initiator_depth)?;
        options.set_requester_reads(true);
        requester.set_log_reads(log_reads(reads));
        requester = requester.with_read(reads != 0).with_atomic(reads != 0);
    }
    if let Some(timer) = it.rnr_timer {
        options.set_rnr_timer(true);
        context.expected.set_rnr_timer(timer);
    }
    if let Some(timeout) = it.ack_timeout {
        options.set_ack_timeout(true);
        context.primary.limits.set_ack_timeout(timeout);
    }
    if let Some(count) = it.retries {
        check(A::Retries, count <= 7)?;
        options.set_retries(true);
        requester.set_retries(count);
    }
    if let Some(count) = it.rnr_retries {
        check(A::RnrRetries, count <= 7)?;
        options = options
            .with_rnr_retries(true)
            .with_alternate_rnr_retries(true);
        context.primary.link.set_rnr_retries(count);
        context.alternate.link.set_rnr_retries(count);
    }
    (mailbox.options, context.requester) = (options, requester);
    Ok(())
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
    Ok(match context.flags.state() {
        QpStateCode::RESET => QpState::Reset,
        QpStateCode::INIT => QpState::Init,
        QpStateCode::RTR => QpState::ReadyToReceive,
        QpStateCode::RTS => QpState::ReadyToSend,
        QpStateCode::SQE => QpState::SendQueueError,
        QpStateCode::SQD | QpStateCode::DRAINING => QpState::SendQueueDrained,
        QpStateCode::ERROR => QpState::Error,
        _ => return Err(Error::BadAnswer(Opcode::QUERY_QP)),
    })
}

/// Reads the `wanted` attributes.
pub(super) fn decode(context: &QpContext, wanted: Set) -> Result<QpStatus, Error> {
    let (primary, alternate) = (&context.primary, &context.alternate);
    let (requester, responder) = (context.requester, context.responder);
    let path = primary.route();
    let alternate = (alternate.local.port().0 != 0).then(|| AlternatePath {
        path: alternate.route(),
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
