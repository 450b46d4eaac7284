//! The passive end of a verbs job, and what both ends share.

use tavor_hca::{Buffer, Cq, Qp, Region};
use tavor_ib::verbs::{
    Control, Error, Event, Operation, Part, Pool as _, QpCapacity, QpConfig, Queues, ReceiveQueue,
    Region as _, RemoteAccess, Service, Status, Tag,
};
use tavor_ib::{Qpn, ServiceId};
use tavor_sim::host::IpHost;
use tavor_sim::machine::MachineMapping;
use tavor_ulp::Token;
use tavor_ulp::cm::{Connection, Endpoint, EventKind, Listen, RejectReason};

use super::job::Outcome;
use super::worker::{Task, Turn};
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

/// The message numbered `number` on the connection of the job `seed`.
pub(super) fn message(seed: u64, number: u32, length: usize) -> Vec<u8> {
    pattern(length, seed ^ u64::from(number))
}

/// Receives messages, which must come once each and in order, and lends a region.
#[derive(Debug, Default)]
struct Responder {
    channel: Channel,
    region: Option<Region<MachineMapping>>,
    seed: u64,
    received: u32,
    over: bool,
}

impl Responder {
    fn accept(&mut self, turn: &mut Turn<'_>, connection: Connection) -> anyhow::Result<()> {
        self.channel.connection = Some(connection);
        let endpoint = self.channel.open(turn)?;
        let mut buffer = turn.pool.take().ok_or(Error::OutOfMemory)?;
        buffer.fill(0);
        let granted = turn
            .host
            .stack
            .device_mut()
            .grant(Part::whole(buffer), RemoteAccess::ALL);
        let region = granted.map_err(|refused| {
            turn.pool.put(refused.returned).expect("it is the pool's");
            refused.error
        })?;
        let remote = self.region.insert(region).remote();
        let private_data = &[
            &remote.address.to_be_bytes()[..],
            &remote.key.0.to_be_bytes(),
        ]
        .concat();
        let mut context = turn.host.stack.context();
        let greeting = context
            .peer(connection)
            .and_then(|it| it.private_data.first_chunk());
        self.seed = u64::from_be_bytes(*greeting.ok_or(Error::InvalidState)?);
        context.accept(
            connection,
            &Endpoint {
                private_data,
                ..endpoint
            },
            Token(0),
        )?;
        Ok(())
    }

    fn poll(&mut self, turn: &mut Turn<'_>) {
        self.over |= self
            .channel
            .news(turn)
            .any(|it| matches!(it, EventKind::Closed(_)));
        self.over |= self.channel.is_deaf(turn);
        let (false, Some(cq), Some((qp, _))) = (self.over, self.channel.cq, self.channel.qp) else {
            return;
        };
        let device = turn.host.stack.device_mut();
        while let Some(done) = device.poll(cq).expect("the model's completions are sound") {
            let buffer: Buffer = done.buffer.expect("a receive has a buffer");
            self.over |= done.status != Status::Success;
            if done.status == Status::Success {
                assert_eq!(done.operation, Operation::ReceiveImmediate(self.received));
                let sent = message(self.seed, self.received, done.length as usize);
                assert!(
                    buffer.starts_with(&sent),
                    "message {} was damaged",
                    self.received
                );
                self.received += 1;
            }
            turn.pool.put(buffer).expect("it is the pool's");
        }
        let buffers = std::iter::from_fn(|| Some((Part::whole(turn.pool.take()?), Tag(0))));
        device
            .receive(ReceiveQueue::Own(qp), buffers)
            .expect("it has left the reset state");
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        let released = self.channel.release(turn);
        match self
            .region
            .take()
            .map(|it| turn.host.stack.device_mut().revoke(it))
        {
            Some(Ok(buffer)) => turn.pool.put(buffer).expect("it is the pool's"),
            Some(Err(refused)) => self.region = Some(refused.returned),
            None => {}
        }
        released && self.region.is_none()
    }
}

/// Accepts the connections of verbs jobs.
#[derive(Debug)]
pub(super) struct VerbsServer(Vec<Responder>);

impl VerbsServer {
    pub(super) fn new(host: &mut IpHost) -> Self {
        let listener = host.stack.context().listen(&Listen::new(SERVICE), Token(0));
        listener.expect("the service is free");
        Self(Vec::new())
    }
}

impl Task for VerbsServer {
    fn poll(&mut self, turn: &mut Turn<'_>) -> Option<Outcome> {
        for event in turn
            .news
            .iter()
            .filter(|it| it.kind == EventKind::Requested)
        {
            let responder = self.0.push_mut(Responder::default());
            if responder.accept(turn, event.connection).is_err() {
                responder.over = true;
                // If it is too late for this, the release ends it.
                let _ = turn.host.stack.context().reject(
                    event.connection,
                    RejectReason::NO_RESOURCES,
                    &[],
                );
            }
        }
        self.0.retain_mut(|responder| {
            responder.poll(turn);
            !(responder.over && responder.release(turn))
        });
        if self.0.iter().any(|it| it.over) {
            turn.retry();
        }
        None
    }

    fn release(&mut self, turn: &mut Turn<'_>) -> bool {
        self.0.retain_mut(|responder| !responder.release(turn));
        self.0.is_empty()
    }
}
