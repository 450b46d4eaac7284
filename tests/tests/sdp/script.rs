//! A peer that writes raw messages on a queue pair of its own, with none of our SDP code.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use tavor_ib::verbs::{
    Control, Part, Pool, QpCapacity, QpConfig, Queues, ReceiveQueue, Region, RemoteAccess,
    RemoteMemory, SendOptions, Service, Status, Tag,
};
use tavor_ib::{FlowLabel, PKey, PortNumber, RemoteKey, ServiceId, ServiceLevel, Timeout};
use tavor_sim::host::Device;
use tavor_ulp::cm::{self, Cause, Endpoint, EventKind, Listen};
use tavor_ulp::sdp::{Config, Error, Socket};
use tavor_ulp::{Path, Token};

use crate::pair::{Card, End, PORT, Pair, SERVER, mid};

/// What the scripted peer announces: how many receive buffers, and of what size.
pub(crate) const BUFFERS: u16 = 7;
pub(crate) const BUFFER_SIZE: usize = 4096;
const SERVICE: ServiceId = ServiceId(0x1_0000 + PORT as u64);

/// The 16 bytes that begin every message.
pub(crate) fn header(kind: u8, flags: u8, buffers: u16, words: [u32; 3]) -> Vec<u8> {
    let words = words.map(u32::to_be_bytes);
    [
        &[kind, flags],
        &buffers.to_be_bytes()[..],
        words.as_flattened(),
    ]
    .concat()
}

/// A Hello from 192.0.2.1:1234 to 192.0.2.2.
pub(crate) fn hello(version: u8) -> Vec<u8> {
    let mut bytes = header(0x00, 0, BUFFERS, [92, 0, 0]);
    bytes.extend([version, 0x40, 0, 1]);
    bytes.extend([(BUFFER_SIZE as u32).to_be_bytes(); 2].as_flattened());
    bytes.extend([0x04, 0xd2, 0, 0]);
    for host in [1, 2] {
        bytes.extend([0; 12].into_iter().chain([192, 0, 2, host]));
    }
    bytes
}

pub(crate) fn hello_ack(version: u8) -> Vec<u8> {
    let mut bytes = header(0x01, 0, BUFFERS, [196, 0, 0]);
    bytes.extend(
        [version, 0, 0, 1]
            .into_iter()
            .chain((BUFFER_SIZE as u32).to_be_bytes()),
    );
    bytes
}

/// What follows the header of a SrcAvail, and begins that of a SinkAvail.
pub(crate) fn advert(length: usize, memory: RemoteMemory) -> Vec<u8> {
    let words = [length as u32, memory.key.0].map(u32::to_be_bytes);
    [words.as_flattened(), &memory.address.to_be_bytes()].concat()
}

pub(crate) fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

/// The memory that a whole SrcAvail or SinkAvail message names.
pub(crate) fn advertised(message: &[u8]) -> RemoteMemory {
    RemoteMemory {
        address: u64::from(word(message, 24)) << 32 | u64::from(word(message, 28)),
        key: RemoteKey(word(message, 20)),
    }
}

pub(crate) struct Script {
    pub(crate) pair: Pair,
    /// Our stack's end, once it has one.
    pub(crate) end: Option<End>,
    /// What our stack said in its request or reply.
    pub(crate) greeting: Vec<u8>,
    /// The numbers of the last messages sent and taken, and the buffers to announce.
    pub(crate) sent: u32,
    pub(crate) taken: u32,
    pub(crate) buffers: u16,
    host: tavor_sim::host::HostId<tavor_sim::host::Host>,
    cq: <Device as Queues>::Cq,
    endpoint: Endpoint<'static, <Device as Queues>::Qp>,
    pool: <Device as Control>::Pool,
    regions: Vec<<Device as Control>::Region>,
    connection: Option<cm::Connection>,
    inbox: VecDeque<Vec<u8>>,
    /// How the latest request on the send queue ended, and what its buffer held.
    done: Option<(Status, Vec<u8>)>,
}

impl Script {
    /// A scripted peer that has not connected. It runs on the client, if it is to call.
    pub(crate) fn new(card: Card, config: Config, calls: bool) -> Result<Self> {
        let mut pair = Pair::new(card, config)?;
        let host = if calls { pair.client } else { pair.server };
        let device = pair.bed[host].stack.device_mut();
        let cq = Control::create_cq(device, 16)?;
        let capacity = QpCapacity::new(2, BUFFERS.into());
        let (qp, qpn) = Control::create_qp(device, &QpConfig::new(Service::Rc, cq, capacity))?;
        let pool = Control::create_pool(device, 64 << 10, 12)?;
        // As OFED asks.
        let mut endpoint = Endpoint::new(qp, qpn);
        endpoint.options.access = RemoteAccess {
            atomic: false,
            ..RemoteAccess::ALL
        };
        (endpoint.options.retries, endpoint.options.rnr_retries) = (5, 0);
        Ok(Self {
            pair,
            end: None,
            greeting: Vec::new(),
            sent: 0,
            taken: 0,
            buffers: BUFFERS,
            host,
            cq,
            endpoint,
            pool,
            regions: Vec::new(),
            connection: None,
            inbox: VecDeque::new(),
            done: None,
        })
    }

    /// A scripted peer that has called our stack with a plain Hello of that version.
    pub(crate) fn connected(card: Card, config: Config, version: u8) -> Result<Self> {
        let mut script = Self::new(card, config, true)?;
        script.call(&hello(version))??;
        Ok(script)
    }

    /// Sends a request to a new listener of our stack's.
    pub(crate) fn call(&mut self, hello: &[u8]) -> Result<Result<(), Cause>> {
        let server = self.pair.server;
        let listener = self.pair.sdp(server).listen(PORT, 1)?;
        let [local, remote] = [self.host, server].map(|host| {
            self.pair.bed[host]
                .stack
                .context()
                .port(PortNumber::ONE)
                .unwrap()
        });
        let path = Path {
            port: PortNumber::ONE,
            local_gid: local.gid,
            local_lid: local.lid,
            path_bits: 0,
            remote_gid: remote.gid,
            remote_lid: remote.lid,
            pkey: PKey::DEFAULT,
            service_level: ServiceLevel::new(0),
            mtu: local.mtu,
            rate: local.rate,
            lifetime: Timeout::new(14),
            flow_label: FlowLabel::new(0),
            traffic_class: 0,
            hop_limit: 0,
        };
        let endpoint = Endpoint {
            private_data: hello,
            ..self.endpoint
        };
        self.connection = Some(
            self.context()
                .connect(&path, SERVICE, &endpoint, Token(0))?,
        );
        (0..BUFFERS).for_each(|_| self.post_receive());
        let outcome = match self.event() {
            (_, EventKind::Closed(cause)) => Err(cause),
            (connection, _) => {
                self.context().confirm(connection)?;
                ensure!(self.event().1 == EventKind::Established);
                let id = self.pair.wait(|pair| pair.sdp(server).accept(listener))?;
                self.end = Some(End(server, id));
                Ok(())
            }
        };
        self.pair.sdp(server).unlisten(listener);
        Ok(outcome)
    }

    /// Has our stack call, and answers it.
    pub(crate) fn answer(&mut self, hello_ack: &[u8]) -> Result<EventKind> {
        self.context().listen(&Listen::new(SERVICE), Token(0))?;
        self.end = Some(self.pair.dial(SERVER)?);
        let (connection, _) = self.event();
        let endpoint = Endpoint {
            private_data: hello_ack,
            ..self.endpoint
        };
        self.context().accept(connection, &endpoint, Token(0))?;
        self.connection = Some(connection);
        (0..BUFFERS).for_each(|_| self.post_receive());
        Ok(self.event().1)
    }

    fn context(&mut self) -> tavor_ulp::Context<'_, 'static, Device> {
        self.pair.bed[self.host].stack.context()
    }

    /// The connection manager's next news.
    pub(crate) fn event(&mut self) -> (cm::Connection, EventKind) {
        let host = self.host;
        let event = self
            .pair
            .until(|pair| pair.bed[host].stack.context().next_connection_event());
        if let EventKind::Requested | EventKind::Replied = event.kind {
            self.greeting = self
                .context()
                .peer(event.connection)
                .unwrap()
                .private_data
                .to_vec();
        }
        (event.connection, event.kind)
    }

    pub(crate) fn disconnect(&mut self) {
        let connection = self.connection.unwrap();
        self.context().disconnect(connection);
    }

    pub(crate) fn socket(&mut self) -> Socket<'_, 'static, Device> {
        self.pair.socket(self.end.unwrap())
    }

    pub(crate) fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        self.pair.read_exact(self.end.unwrap(), length)
    }

    pub(crate) fn read_to_end(&mut self) -> (Vec<u8>, Result<(), Error>) {
        self.pair.read_to_end(self.end.unwrap())
    }

    fn post_receive(&mut self) {
        let part = Part::prefix(Pool::take(&mut self.pool).unwrap(), BUFFER_SIZE);
        let (queue, one) = (ReceiveQueue::Own(self.endpoint.qp), [(part, Tag(0))]);
        assert_eq!(
            Queues::receive(self.context().device, queue, one.into_iter()).unwrap(),
            1
        );
    }

    fn part(&mut self, bytes: &[u8]) -> Part<crate::pair::Buffer> {
        let mut buffer = Pool::take(&mut self.pool).unwrap();
        buffer[..bytes.len()].copy_from_slice(bytes);
        Part::prefix(buffer, bytes.len())
    }

    /// Lets things happen, and collects the completions.
    fn collect(&mut self) {
        self.pair.pause();
        let cq = self.cq;
        while let Some(done) = Queues::poll(self.context().device, cq).unwrap() {
            let buffer = done.buffer.unwrap();
            if !done.operation.is_receive() {
                self.done = Some((done.status, buffer.to_vec()));
            } else if done.status == Status::Success {
                self.inbox
                    .push_back(buffer[..done.length as usize].to_vec());
            }
            Pool::put(&mut self.pool, buffer).unwrap();
        }
    }

    fn complete(&mut self) -> (Status, Vec<u8>) {
        self.collect();
        self.done.take().expect("a request completes at once")
    }

    pub(crate) fn send_raw(&mut self, bytes: &[u8]) {
        let (part, qp) = (self.part(bytes), self.endpoint.qp);
        let options = SendOptions::default();
        Queues::send(self.context().device, qp, None, part, options, Tag(0)).unwrap();
        self.complete();
    }

    pub(crate) fn send(&mut self, kind: u8, body: &[u8]) {
        self.send_flagged(kind, 0, body);
    }

    pub(crate) fn send_flagged(&mut self, kind: u8, flags: u8, body: &[u8]) {
        self.sent += 1;
        let words = [16 + body.len() as u32, self.sent, self.taken];
        self.send_raw(&[&header(kind, flags, self.buffers, words), body].concat());
    }

    /// Takes our stack's next message, checks its header as Solaris does, and reposts its buffer.
    pub(crate) fn take(&mut self) -> Option<Vec<u8>> {
        self.collect();
        let message = self.inbox.pop_front()?;
        self.taken += 1;
        assert_eq!(
            (word(&message, 4), word(&message, 8)),
            (message.len() as u32, self.taken)
        );
        self.post_receive();
        Some(message)
    }

    /// The next message that is not a credit update, which must be of that type.
    #[track_caller]
    pub(crate) fn expect(&mut self, kind: u8) -> Vec<u8> {
        let message = self.news().expect("a message");
        assert_eq!(message[0], kind);
        message
    }

    pub(crate) fn news(&mut self) -> Option<Vec<u8>> {
        std::iter::from_fn(|| self.take()).find(|it| (it[0], it.len()) != (mid::DATA, 16))
    }

    /// Opens a copy of `bytes` to our stack.
    pub(crate) fn grant(&mut self, bytes: &[u8], access: RemoteAccess) -> RemoteMemory {
        let part = self.part(bytes);
        let region = Control::grant(self.context().device, part, access).unwrap();
        self.regions.push_mut(region).remote()
    }

    /// What the latest grant holds now.
    pub(crate) fn granted(&self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        Region::read(self.regions.last().unwrap(), 0, &mut bytes).unwrap();
        bytes
    }

    pub(crate) fn rdma_read(
        &mut self,
        from: RemoteMemory,
        length: usize,
    ) -> Result<Vec<u8>, Status> {
        let (part, qp) = (self.part(&vec![0; length]), self.endpoint.qp);
        Queues::read(self.context().device, qp, part, from, Tag(0)).unwrap();
        match self.complete() {
            (Status::Success, bytes) => Ok(bytes[..length].to_vec()),
            (status, _) => Err(status),
        }
    }

    pub(crate) fn rdma_write(&mut self, to: RemoteMemory, bytes: &[u8]) -> Status {
        let (part, qp) = (self.part(bytes), self.endpoint.qp);
        Queues::write(self.context().device, qp, Some(part), to, Tag(0)).unwrap();
        self.complete().0
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let mut cx = self.pair.bed[self.host].stack.context();
        self.connection
            .into_iter()
            .for_each(|connection| cx.release(connection));
        let mut put = |buffer| Pool::put(&mut self.pool, buffer).unwrap();
        Control::destroy_qp(cx.device, self.endpoint.qp, |buffer, _| put(buffer))?;
        for region in self.regions {
            put(Control::revoke(cx.device, region).unwrap());
        }
        Control::destroy_pool(cx.device, self.pool).unwrap();
        Control::destroy_cq(cx.device, self.cq)?;
        self.pair.finish()
    }
}
