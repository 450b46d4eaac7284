//! What both ends of a verbs job share.

use fastrand::Rng;
use tavor_hca::{Cq, Qp};
use tavor_ib::verbs::{
    Control, Error, Event, Pool as _, QpCapacity, QpConfig, RemoteAccess, Service,
};
use tavor_ib::{Qpn, ServiceId};
use tavor_ulp::cm::{Connection, Endpoint, EventKind};

use super::random::any_scale;
use super::worker::Turn;
use crate::frames::pattern;

pub(super) const SERVICE: ServiceId = ServiceId(0x50ac);
/// How many requests either queue holds.
pub(super) const DEPTH: u32 = 4;

/// A queue pair with its completion queue and its connection, as far as they exist.
#[derive(Debug, Default)]
pub(super) struct Channel {
    pub cq: Option<Cq>,
    pub qp: Option<(Qp, Qpn)>,
    pub connection: Option<Connection>,
}

impl Channel {
    pub(super) fn open(&mut self, turn: &mut Turn<'_>) -> Result<Endpoint<'static, Qp>, Error> {
        let device = turn.host.stack.device_mut();
        let cq = *self.cq.insert(device.create_cq(DEPTH)?);
        let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(DEPTH, DEPTH));
        let (qp, qpn) = *self.qp.insert(device.create_qp(&config)?);
        let mut endpoint = Endpoint::new(qp, qpn);
        // A peer whose software has stopped must not be asked for ever.
        endpoint.options.rnr_retries = 6;
        endpoint.options.rnr_timer = tavor_ib::RnrTimer::new(0);
        endpoint.options.access = RemoteAccess::ALL;
        Ok(endpoint)
    }

    pub(super) fn news<'a>(&self, turn: &Turn<'a>) -> impl Iterator<Item = EventKind> + use<'a> {
        let connection = self.connection;
        let own = turn
            .news
            .iter()
            .filter(move |it| Some(it.connection) == connection);
        own.map(|it| it.kind)
    }

    /// Whether completions have stopped for good.
    pub(super) fn is_deaf(&self, turn: &mut Turn<'_>) -> bool {
        let device = turn.host.stack.device_mut();
        let number = self.cq.and_then(|cq| device.group.cq_number(cq).ok());
        device.hca.fault().is_some()
            || number.is_some_and(|it| turn.events.contains(&Event::CqFatal(it)))
    }

    pub(super) fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        let stack = &mut turn.host.stack;
        self.connection
            .take()
            .inspect(|&it| stack.context().release(it));
        let mut reclaim = |buffer, _| turn.pool.put(buffer).expect("it is the pool's");
        let device = stack.device_mut();
        self.qp
            .take_if(|(qp, _)| device.destroy_qp(*qp, &mut reclaim).is_ok());
        self.cq.take_if(|cq| device.destroy_cq(*cq).is_ok());
        self.cq.is_none()
    }
}

/// The message numbered `number` on the connection of the job `seed`, which also gives its length.
pub(super) fn message(seed: u64, number: u32) -> Vec<u8> {
    let seed = seed ^ u64::from(number);
    pattern(any_scale(&mut Rng::with_seed(seed), Turn::BUFFER), seed)
}
