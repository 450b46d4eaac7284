//! What the manager knows of one connection, and the queue pair attributes that follow from it.

use tavor_ib::mad::TransactionId;
use tavor_ib::mad::cm::{CommunicationId, Ids, Subject};
use tavor_ib::verbs::{self, Control, QpAttributes, QpState, Service};
use tavor_ib::{Guid, PKeyIndex, Psn, Qpn, RnrTimer, ServiceId, Timeout};

use super::{Cause, Endpoint, EventKind};
use crate::mad::Span;
use crate::tools::{Key, copy};
use crate::{Error, Path};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    RequestSent,
    /// The peer called the request stale; a new one follows when the timer runs out.
    Retrying,
    ReplyReceived,
    /// The client has confirmed the reply, and the next poll acts on that.
    Confirming,
    RequestReceived,
    /// The client has accepted the request, and the next poll acts on that.
    Accepting,
    ReplySent,
    Established,
    DisconnectSent,
    /// Over, but repeats are still recognised.
    Timewait,
    /// Waits only to be released.
    Idle,
}

impl State {
    /// The peer's message that awaits an answer, if one does.
    pub(super) const fn undecided(self) -> Option<Subject> {
        match self {
            Self::RequestReceived | Self::Accepting => Some(Subject::REQUEST),
            Self::ReplyReceived | Self::Confirming => Some(Subject::REPLY),
            _ => None,
        }
    }

    pub(super) const fn is_ending(self) -> bool {
        matches!(self, Self::DisconnectSent | Self::Timewait | Self::Idle)
    }
}

/// Events that the client has not taken, as bits in the order in which they happen.
#[derive(Clone, Copy, Default)]
pub(super) struct News(pub(super) u8);

impl News {
    pub(super) const REQUESTED: u8 = 1;
    pub(super) const REPLIED: u8 = 2;
    pub(super) const ESTABLISHED: u8 = 4;
    pub(super) const CLOSED: u8 = 8;
    pub(super) const TIMEWAIT_OVER: u8 = 16;

    pub(super) fn take(&mut self, cause: Option<Cause>) -> Option<EventKind> {
        let oldest = self.0.isolate_lowest_one();
        self.0 ^= oldest;
        Some(match oldest {
            Self::REQUESTED => EventKind::Requested,
            Self::REPLIED => EventKind::Replied,
            Self::ESTABLISHED => EventKind::Established,
            Self::CLOSED => EventKind::Closed(cause?),
            Self::TIMEWAIT_OVER => EventKind::TimewaitOver,
            _ => return None,
        })
    }
}

/// What the two ends agree on for the local queue pair.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub(super) reliable: bool,
    pub(super) receive_psn: Psn,
    pub(super) send_psn: Psn,
    pub(super) ack_timeout: Timeout,
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    pub(super) rnr_timer: RnrTimer,
    pub(super) responder_resources: u8,
    pub(super) initiator_depth: u8,
}

/// The small fields come first, within reach of the shortest loads.
#[repr(C)]
pub(crate) struct Record<Qp> {
    pub(super) state: State,
    pub(super) news: News,
    /// How often either end repeats a message.
    pub(super) retries: u8,
    /// The peer has asked for more time, which it may do once.
    pub(super) extended: bool,
    pub(super) stale_retries: u8,
    private_length: u8,
    /// Why it ended, once the client has been or is being told.
    pub(super) cause: Option<Cause>,
    pub(super) terms: Terms,
    /// The queue pair, while the manager may change it.
    pub(super) qp: Option<Qp>,
    pub(super) local_qpn: Qpn,
    pub(super) remote_qpn: Qpn,
    pub(super) remote_guid: Guid,
    pub(super) local_id: CommunicationId,
    pub(super) remote_id: CommunicationId,
    /// That of the request, which every message of the set-up repeats.
    pub(super) transaction: TransactionId,
    pub(super) service: ServiceId,
    /// How long this end waits before it repeats a message.
    pub(super) timeout: Span,
    /// How long the peer waits before it does.
    pub(super) peer_timeout: Span,
    /// The listener in whose backlog it counts.
    pub(super) listener: Option<Key>,
    pub(super) path: Path,
    private_data: [u8; 196],
}

impl<Qp: Copy> Record<Qp> {
    pub(super) fn new(service: ServiceId, path: &Path) -> Self {
        Self {
            state: State::Idle,
            news: News::default(),
            cause: None,
            qp: None,
            local_qpn: Qpn::default(),
            remote_qpn: Qpn::default(),
            remote_guid: Guid::default(),
            local_id: CommunicationId(0),
            remote_id: CommunicationId(0),
            transaction: TransactionId(0),
            service,
            path: *path,
            terms: Terms::default(),
            retries: 0,
            timeout: Span(0),
            peer_timeout: Span(0),
            listener: None,
            extended: false,
            stale_retries: 0,
            private_data: [0; 196],
            private_length: 0,
        }
    }

    /// The connection's names, as this end sends them.
    pub(super) fn ids(&self) -> Ids {
        Ids::new(self.local_id, self.remote_id)
    }

    /// How long it takes to be sure that the peer is no longer repeating a message.
    #[inline(never)]
    pub(super) const fn repeat_time(&self) -> Span {
        Span(self.peer_timeout.0.saturating_mul(3))
    }

    pub(super) fn private_data(&self) -> &[u8] {
        let data = self.private_data.get(..self.private_length.into());
        data.unwrap_or_default()
    }

    pub(super) fn keep_private_data(&mut self, data: &[u8]) {
        copy(&mut self.private_data, data);
        self.private_length = data.len() as u8;
    }

    /// Moves the queue pair, if it is still the manager's, to a state that the terms describe.
    pub(super) fn modify<D>(&self, device: &mut D, to: QpState) -> Result<(), verbs::Error>
    where
        D: Control<Qp = Qp>,
    {
        let terms = &self.terms;
        let mut attributes = no_attributes();
        if to == QpState::ReadyToReceive {
            attributes.path = Some(self.path.address_vector());
            attributes.mtu = Some(self.path.mtu);
            attributes.remote_qpn = Some(self.remote_qpn);
            attributes.receive_psn = Some(terms.receive_psn);
            if terms.reliable {
                attributes.responder_resources = Some(terms.responder_resources);
                attributes.rnr_timer = Some(terms.rnr_timer);
            }
        } else if to == QpState::ReadyToSend {
            attributes.send_psn = Some(terms.send_psn);
            if terms.reliable {
                attributes.ack_timeout = Some(terms.ack_timeout);
                attributes.retries = Some(terms.retries);
                attributes.rnr_retries = Some(terms.rnr_retries);
                attributes.initiator_depth = Some(terms.initiator_depth);
            }
        }
        self.qp
            .map_or(Ok(()), |qp| device.modify_qp(qp, to, &attributes))
    }
}

impl<Qp: Copy> Endpoint<'_, Qp> {
    /// Takes the queue pair from reset to Init.
    pub(super) fn initialise<D: Control<Qp = Qp>>(
        &self,
        device: &mut D,
        path: &Path,
        pkey_index: PKeyIndex,
    ) -> Result<(), verbs::Error> {
        let mut attributes = no_attributes();
        (attributes.port, attributes.pkey_index) = (Some(path.port), Some(pkey_index));
        attributes.access = Some(self.options.access);
        device.modify_qp(self.qp, QpState::Init, &attributes)
    }
}

/// Attributes that change nothing. They take many stores to write, which are kept in one place.
#[inline(never)]
pub(crate) fn no_attributes() -> QpAttributes {
    QpAttributes::default()
}

/// The code of a transport in a request, if it is one that connects.
pub(super) const fn transport_code(transport: Service) -> Option<u8> {
    match transport {
        Service::Rc => Some(0),
        Service::Uc => Some(1),
        Service::Ud => None,
    }
}

/// Refuses private data that is longer than `limit`.
pub(super) fn check_length(data: &[u8], limit: u8) -> Result<(), Error> {
    let fits = data.len() <= limit.into();
    fits.ok_or(Error::TooLong { limit })
}

/// The timeout nearest to a round trip on `path` and the peer's `delay` in acknowledging.
pub(super) fn ack_timeout(path: &Path, delay: Timeout) -> Timeout {
    let (trip, delay) = (path.lifetime.get() + 1, delay.get());
    // The sum is nearer the next power of two when the terms differ by a factor of two at most.
    let nearest = trip.max(delay) + u8::from(trip.abs_diff(delay) <= 1);
    Timeout::new(nearest.min(31))
}

/// How long to wait for a message that the peer takes `response` to make.
#[inline(never)]
pub(super) fn answer_time(path: &Path, response: Timeout) -> Span {
    Span(capped(response).0 + (2 << path.lifetime.get().min(22)))
}

/// A timeout, cut to 69 s since a peer may have chosen it and the codes run to hours.
pub(super) fn capped(timeout: Timeout) -> Span {
    Span(1 << timeout.get().min(24))
}
