//! Which changes of state a queue pair has, and the attributes that each takes.

use tavor_ib::verbs::{QpAttributes, QpState, RemoteAccess, Service};
use tavor_ib::{Mtu, PKeyIndex, PortNumber, Psn, RnrTimer, Timeout};
use zerocopy::FromZeros;

use super::{Group, Qp, QpStatus, attributes};
use crate::boundary::{ContextRequest, Privileged, Verb};
use crate::error::Error;
use crate::hw::control::Opcode;
use crate::platform::Mapping;

macro_rules! attributes {
    ($($name:ident: $field:ident,)+) => {
        /// A field of [`QpAttributes`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "defmt", derive(defmt::Format))]
        pub enum Attribute {
            $(#[doc = concat!("[`QpAttributes::", stringify!($field), "`].")] $name,)+
        }

        impl Set {
            /// Those that `attributes` has.
            fn of(attributes: &QpAttributes) -> Self {
                Self(0 $(| u32::from(attributes.$field.is_some()) << Attribute::$name as u32)+)
            }

            /// Those of `attributes` that are among these.
            fn select(self, attributes: &QpAttributes) -> QpAttributes {
                QpAttributes { $($field: self.pick(Attribute::$name, attributes.$field),)+ }
            }

            fn first(self) -> Option<Attribute> {
                [$(Attribute::$name,)+].get(self.0.trailing_zeros() as usize).copied()
            }
        }
    };
}

attributes! {
    Port: port,
    PKeyIndex: pkey_index,
    QKey: qkey,
    Access: access,
    Path: path,
    Mtu: mtu,
    RemoteQpn: remote_qpn,
    ReceivePsn: receive_psn,
    ResponderResources: responder_resources,
    RnrTimer: rnr_timer,
    SendPsn: send_psn,
    AckTimeout: ack_timeout,
    Retries: retries,
    RnrRetries: rnr_retries,
    InitiatorDepth: initiator_depth,
    Alternate: alternate,
    Migration: migration,
}

/// Some attributes.
#[derive(Clone, Copy)]
pub(super) struct Set(u32);

macro_rules! set {
    ($($name:ident),*) => { Set(0 $(| 1 << Attribute::$name as u32)*) };
}

impl Set {
    /// `value`, if `attribute` is one of these.
    #[inline(always)]
    pub(super) fn pick<T>(self, attribute: Attribute, value: Option<T>) -> Option<T> {
        value.filter(|_| self.0 >> attribute as u32 & 1 != 0)
    }

    /// Those that mean anything to a queue pair of `service`.
    fn for_service(service: Service) -> Self {
        match service {
            Service::Ud => set!(Port, PKeyIndex, QKey, SendPsn),
            Service::Uc => set!(
                Port, PKeyIndex, Access, Path, Mtu, RemoteQpn, ReceivePsn, SendPsn, Alternate,
                Migration
            ),
            Service::Rc => Self(!set!(QKey).0),
        }
    }
}

struct Transition {
    from: QpState,
    to: QpState,
    opcode: Opcode,
    required: Set,
    allowed: Set,
}

macro_rules! transitions {
    ($($from:ident -> $to:ident, $opcode:ident: $required:expr, $optional:expr;)+) => {
        [$(Transition {
            from: QpState::$from,
            to: QpState::$to,
            opcode: Opcode::$opcode,
            required: $required,
            allowed: Set($required.0 | $optional.0),
        },)+]
    };
}

const LOCAL: Set = set!(Port, PKeyIndex, QKey, Access);
const PEER: Set = set!(
    Path,
    Mtu,
    RemoteQpn,
    ReceivePsn,
    ResponderResources,
    RnrTimer
);
const SENDER: Set = set!(SendPsn, AckTimeout, Retries, RnrRetries, InitiatorDepth);
const LIVE: Set = set!(QKey, Access, RnrTimer, Alternate, Migration);
const FIXED: Set = set!(Mtu, RemoteQpn, ReceivePsn, SendPsn);

/// Each with the attributes that it requires, and those that it may have as well.
static TRANSITIONS: [Transition; 10] = transitions! {
    Reset -> Init, RST2INIT: LOCAL, set!();
    Init -> Init, INIT2INIT: set!(), LOCAL;
    Init -> ReadyToReceive, INIT2RTR: PEER, set!(PKeyIndex, QKey, Access, Alternate);
    ReadyToReceive -> ReadyToSend, RTR2RTS: SENDER, LIVE;
    ReadyToSend -> ReadyToSend, RTS2RTS: set!(), LIVE;
    ReadyToSend -> SendQueueDrained, RTS2SQD: set!(), set!();
    SendQueueDrained -> ReadyToSend, SQD2RTS: set!(), LIVE;
    SendQueueDrained -> SendQueueDrained, SQD2SQD: set!(), Set(!FIXED.0);
    SendQueueError -> ReadyToSend, SQERR2RTS: set!(), set!(QKey, Access);
    Error -> Error, TO_ERROR: set!(), set!();
};

impl Transition {
    fn between(from: QpState, to: QpState) -> Result<&'static Self, Error> {
        // Every state but reset fails in the same way.
        let fails = to == QpState::Error && from != QpState::Reset;
        let known = TRANSITIONS
            .iter()
            .find(|it| it.to == to && (fails || it.from == from));
        known.ok_or(Error::Transition { from, to })
    }
}

impl<M: Mapping> Group<M> {
    /// Moves a queue pair to any state but reset (`ibv_modify_qp`). The transition must have each
    /// attribute that InfiniBand requires of it, and none that it does not allow.
    pub fn modify_qp(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        to: QpState,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        let (caller, record) = (&mut self.caller(privileged), self.qps.get(qp.0)?);
        let (mut from, mut request) = (record.state(), ContextRequest::default());
        request.number = record.number;
        // A queue pair that sends may have failed by itself.
        if matches!(from, QpState::ReadyToSend | QpState::SendQueueDrained) && to != QpState::Error
        {
            caller.call(Verb::QueryQp, &mut request)?;
            from = attributes::state(&request.mailbox.context)?;
            request.mailbox.zero();
        }
        let (transition, given) = (Transition::between(from, to)?, Set::of(attributes));
        let meaningful = Set::for_service(record.service).0;
        if let Some(attribute) = Set(given.0 & !(transition.allowed.0 & meaningful)).first() {
            return Err(Error::ForbiddenAttribute(attribute));
        }
        if let Some(attribute) = Set(transition.required.0 & meaningful & !given.0).first() {
            return Err(Error::MissingAttribute(attribute));
        }
        request.opcode = transition.opcode.0.into();
        attributes::encode(&mut request.mailbox, to, attributes, &self.card)?;
        let (access, reads) = (attributes.access, attributes.responder_resources);
        let responder = (
            access.unwrap_or(record.access),
            reads.unwrap_or(record.responder_resources),
        );
        if given.0 & set!(Access, ResponderResources).0 != 0 {
            attributes::encode_access(&mut request.mailbox, responder);
        }
        caller.call(Verb::ModifyQp, &mut request)?;
        (record.access, record.responder_resources) = responder;
        record.set_state(to);
        Ok(())
    }

    /// Takes a queue pair from reset to ready to send, giving each step the attributes that it
    /// takes. A failure leaves it in the last state that it reached.
    ///
    /// A connection needs `path` and `remote_qpn`, and a datagram queue pair `qkey`. The defaults
    /// are the path's port or else the first, the first partition, no remote access, an MTU of
    /// 1024, sequence numbers 0, as many reads as the profile allows, an RNR timer of 0.64 ms, an
    /// acknowledgement timeout of 67 ms, 7 retries and endless RNR retries.
    pub fn make_ready(
        &mut self,
        privileged: &mut dyn Privileged,
        qp: Qp,
        attributes: &QpAttributes,
    ) -> Result<(), Error> {
        let limits = self.limits();
        let reads = limits.responder_resources;
        let mut all = *attributes;
        all.port
            .get_or_insert(all.path.map_or(PortNumber::ONE, |path| path.port));
        all.pkey_index.get_or_insert(PKeyIndex::new(0));
        all.access.get_or_insert(RemoteAccess::NONE);
        all.mtu.get_or_insert(Mtu::Bytes1024);
        all.receive_psn.get_or_insert(Psn::new(0));
        all.send_psn.get_or_insert(Psn::new(0));
        all.responder_resources.get_or_insert(reads);
        all.initiator_depth
            .get_or_insert(reads.min(limits.initiator_depth));
        all.rnr_timer.get_or_insert(RnrTimer::new(12));
        all.ack_timeout.get_or_insert(Timeout::new(14));
        all.retries.get_or_insert(7);
        all.rnr_retries.get_or_insert(7);
        for to in [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend] {
            let record = self.qps.get(qp.0)?;
            let transition = Transition::between(record.state(), to)?;
            let allowed = Set(transition.allowed.0 & Set::for_service(record.service).0);
            self.modify_qp(privileged, qp, to, &allowed.select(&all))?;
        }
        Ok(())
    }

    /// What the card holds of a queue pair (`ibv_query_qp`).
    pub fn query_qp(&mut self, privileged: &mut dyn Privileged, qp: Qp) -> Result<QpStatus, Error> {
        let record = self.qps.get(qp.0)?;
        if record.state() == QpState::Reset {
            return Ok(QpStatus::reset());
        }
        let mut request = ContextRequest {
            number: record.number,
            ..ContextRequest::default()
        };
        let service = record.service;
        self.caller(privileged).call(Verb::QueryQp, &mut request)?;
        attributes::decode(&request.mailbox.context, Set::for_service(service))
    }
}
