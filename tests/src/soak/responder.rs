//! The passive end of a verbs job.

use tavor_hca::{Buffer, Region};
use tavor_ib::verbs::{
    Control, Error, Operation, Part, Pool as _, Queues, ReceiveQueue, Region as _, RemoteAccess,
    Status, Tag,
};
use tavor_sim::host::IpHost;
use tavor_sim::machine::MachineMapping;
use tavor_ulp::Token;
use tavor_ulp::cm::{Connection, Endpoint, EventKind, Listen, RejectReason};

use super::channel::{Channel, SERVICE, message};
use super::job::Outcome;
use super::worker::{Task, Turn};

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
                assert!(
                    buffer[..done.length as usize] == message(self.seed, self.received),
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
