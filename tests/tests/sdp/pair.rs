//! Two hosts, and the steps that most tests share.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::Receiver;

use anyhow::{Result, bail, ensure};
use tavor_ib::packet::Operation;
use tavor_ib::verbs::{Control, Pool, Queues};
use tavor_ib::{Duration, PortNumber};
use tavor_sim::fabric::{Fabric, NodeId};
use tavor_sim::host::{Device, Host, HostConfig, HostId, Program, Testbed};
use tavor_sim::machine::{Machine, MachineConfig};
use tavor_ulp::sdp::{Config, Error, Options, Socket, SocketId, Sockets, State};

pub(crate) type Buffer = <Device as Queues>::Buffer;

/// Longer than anything takes, in virtual time, unless it is stuck.
pub(crate) const PATIENCE: Duration = Duration::from_secs(36_000);
pub(crate) const PORT: u16 = 5001;
pub(crate) const SERVER: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), PORT);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Card {
    Real,
    /// The shortest queues that the driver works with, and CQs that ten sockets fill.
    Small,
}

/// One end of a connection.
#[derive(Clone, Copy)]
pub(crate) struct End(pub(crate) HostId<Host>, pub(crate) SocketId);

pub(crate) struct Pair {
    pub(crate) bed: Testbed,
    pub(crate) client: HostId<Host>,
    pub(crate) server: HostId<Host>,
    pools: Vec<(HostId<Host>, <Device as Control>::Pool)>,
}

/// How a [`Pair`] is made.
pub(crate) struct Plan {
    pub(crate) card: Card,
    pub(crate) seed: u64,
    pub(crate) sockets: usize,
    /// The client's and the server's.
    pub(crate) configs: [Config; 2],
    pub(crate) boot: fn(Machine, &HostConfig) -> Result<Host>,
}

impl Plan {
    pub(crate) fn new(card: Card, config: Config) -> Self {
        Self {
            card,
            seed: 0,
            sockets: 64,
            configs: [config; 2],
            boot: |machine, config| Ok(Host::boot(machine, config)?),
        }
    }

    pub(crate) fn host(&self, number: usize) -> HostConfig {
        let mut host = HostConfig::numbered(number).with_sockets(self.sockets as u16);
        if self.card == Card::Small {
            host.profile.mads = 8;
            (host.ipoib.receive_depth, host.ipoib.send_depth) = (8, 8);
        }
        host.sdp = self.configs[number];
        host
    }

    pub(crate) fn build(&self) -> Result<Pair> {
        let mut bed = Testbed::new(Fabric::builder().seed(self.seed).build()?);
        let mut machine = MachineConfig::default();
        if self.card == Card::Small {
            machine.limits.log_queue_depth = 4;
            machine.limits.log_cq_entries = 7;
        }
        let mut boot = |number| -> Result<_> {
            let host = (self.boot)(bed.machine(&machine)?, &self.host(number))?;
            Ok(bed.add(host))
        };
        let (client, server) = (boot(0)?, boot(1)?);
        bed.run_until_up()?;
        Ok(Pair {
            bed,
            client,
            server,
            pools: Vec::new(),
        })
    }
}

/// The default settings, but for a change to the options.
pub(crate) fn with_options(change: impl FnOnce(&mut Options)) -> Config {
    let mut config = Config::DEFAULT;
    change(&mut config.options);
    config
}

/// Bytes in which any slip shows.
pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Pair {
    pub(crate) fn new(card: Card, config: Config) -> Result<Self> {
        Plan::new(card, config).build()
    }

    /// Two hosts, and the client's and the server's end of a connection between them.
    pub(crate) fn connected(card: Card, config: Config) -> Result<(Self, End, End)> {
        let mut pair = Self::new(card, config)?;
        let (client, server) = pair.connect(SERVER)?;
        Ok((pair, client, server))
    }

    pub(crate) fn connect(&mut self, address: SocketAddr) -> Result<(End, End)> {
        let listener = self.sdp(self.server).listen(address.port(), 1)?;
        let client = self.dial(address)?;
        let server = self.server;
        let accepted = self.wait(|pair| pair.sdp(server).accept(listener))?;
        self.sdp(server).unlisten(listener);
        ensure!(self.settled(client) == State::Connected);
        Ok((client, End(server, accepted)))
    }

    pub(crate) fn dial(&mut self, address: SocketAddr) -> Result<End> {
        Ok(End(self.client, self.sdp(self.client).connect(address)?))
    }

    pub(crate) fn sdp(&mut self, host: HostId<Host>) -> Sockets<'_, 'static, Device> {
        self.bed[host].stack.sdp()
    }

    pub(crate) fn socket(&mut self, End(host, id): End) -> Socket<'_, 'static, Device> {
        self.bed[host].stack.socket(id)
    }

    pub(crate) fn node(&self, host: HostId<Host>) -> NodeId {
        self.bed[host].machine().node()
    }

    pub(crate) fn cut(&mut self, host: HostId<Host>) -> Result<()> {
        let port = self.node(host).port(PortNumber::ONE);
        Ok(self.bed.fabric().cut(port)?)
    }

    /// Repeats a call until it does not block.
    pub(crate) fn wait<T>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let end = self.bed.now() + PATIENCE;
        loop {
            match call(self) {
                Err(Error::WouldBlock) => assert!(self.bed.step() < end, "stuck"),
                done => return done,
            }
        }
    }

    /// Repeats a call until it gives something.
    pub(crate) fn until<T>(&mut self, mut call: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.wait(|pair| call(pair).ok_or(Error::WouldBlock))
            .unwrap()
    }

    /// Lets everything that is under way happen, and no timer run out.
    pub(crate) fn pause(&mut self) {
        self.bed.run_for(Duration::from_millis(5));
    }

    /// What connecting comes to.
    pub(crate) fn settled(&mut self, end: End) -> State {
        self.until(|pair| Some(pair.socket(end).state()).filter(|&it| it != State::Connecting))
    }

    /// What the connection comes to.
    pub(crate) fn ended(&mut self, end: End) -> State {
        let over = |state: &State| matches!(state, State::Finished | State::Failed(_));
        self.until(|pair| Some(pair.socket(end).state()).filter(over))
    }

    /// Writes until neither end has room for more, and says how much that was.
    pub(crate) fn fill(&mut self, end: End, bytes: &[u8]) -> Result<usize> {
        let mut written = 0;
        loop {
            self.pause();
            match self.socket(end).write(&bytes[written..]) {
                Ok(0) => bail!("there was room for everything"),
                Err(Error::WouldBlock) => return Ok(written),
                more => written += more?,
            }
        }
    }

    /// Reads until the stream ends, one way or the other.
    pub(crate) fn read_to_end(&mut self, end: End) -> (Vec<u8>, Result<(), Error>) {
        let mut bytes = Vec::new();
        loop {
            match self.wait(|pair| pair.read_some(end, &mut bytes)) {
                Ok(1..) => {}
                last => return (bytes, last.map(drop)),
            }
        }
    }

    pub(crate) fn read_some(&mut self, end: End, into: &mut Vec<u8>) -> Result<usize, Error> {
        self.socket(end).read_with(|bytes| {
            into.extend_from_slice(bytes);
            bytes.len()
        })
    }

    pub(crate) fn read_exact(&mut self, end: End, length: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut at) = (vec![0; length], 0);
        while at < length {
            let read = self.wait(|pair| pair.socket(end).read(&mut bytes[at..]))?;
            ensure!(read > 0, "the stream ended after {at} bytes");
            at += read;
        }
        Ok(bytes)
    }

    /// Writes at one end while reading at the other, and checks what arrives.
    pub(crate) fn transfer(&mut self, from: End, to: End, bytes: &[u8]) -> Result<()> {
        let (mut written, mut arrived) = (0, Vec::new());
        self.wait(|pair| {
            match pair.socket(from).write(&bytes[written..]) {
                Err(Error::WouldBlock) => {}
                more => written += more?,
            }
            while arrived.len() < bytes.len() && pair.read_some(to, &mut arrived)? > 0 {}
            Ok(())
        })?;
        ensure!(arrived == bytes, "other bytes arrived than were written");
        Ok(())
    }

    /// A registered buffer that holds `bytes`. Give it back with [`Self::release`].
    pub(crate) fn buffer(&mut self, host: HostId<Host>, bytes: &[u8]) -> Result<Buffer> {
        let device = self.bed[host].stack.device_mut();
        let mut pool = Control::create_pool(device, bytes.len(), 1)?;
        let mut buffer = Pool::take(&mut pool).unwrap();
        buffer.copy_from_slice(bytes);
        self.pools.push((host, pool));
        Ok(buffer)
    }

    pub(crate) fn release(&mut self, buffer: Buffer) {
        let put = |buffer, (_, pool): &mut (_, _)| Some(Pool::put(pool, buffer).err()?.returned);
        assert!(self.pools.iter_mut().try_fold(buffer, put).is_none());
    }

    /// The start of each SDP message that `host` sends from now on.
    pub(crate) fn tap(&mut self, host: HostId<Host>) -> Receiver<Vec<u8>> {
        let node = self.node(host);
        self.bed.fabric().tap(move |packet| {
            let headers = packet.headers().filter(|it| it.deth.is_none())?;
            let first = [Operation::SendFirst, Operation::SendOnly];
            let wanted = first.contains(&headers.bth.opcode().operation()?);
            (wanted && packet.from.node == node).then(|| packet.payload().to_vec())
        })
    }

    /// Shuts down, and fails if anything leaked or the driver broke the chip's contract.
    pub(crate) fn finish(mut self) -> Result<()> {
        for (host, pool) in self.pools.drain(..) {
            let destroyed = Control::destroy_pool(self.bed[host].stack.device_mut(), pool);
            ensure!(destroyed.is_ok(), "a lent buffer never came back");
        }
        Ok(self.bed.finish()?)
    }
}

/// Message types, written out again so that the tests do not lean on the code that they test.
pub(crate) mod mid {
    pub(crate) const DISCONN: u8 = 0x02;
    pub(crate) const ABORT_CONN: u8 = 0x03;
    pub(crate) const SEND_SM: u8 = 0x04;
    pub(crate) const WR_COMPL: u8 = 0x05;
    pub(crate) const RD_COMPL: u8 = 0x06;
    pub(crate) const MODE_CHANGE: u8 = 0x07;
    pub(crate) const SRC_CANCEL: u8 = 0x08;
    pub(crate) const SINK_CANCEL: u8 = 0x09;
    pub(crate) const SINK_CANCEL_ACK: u8 = 0x0a;
    pub(crate) const CH_RCV_BUF: u8 = 0x0b;
    pub(crate) const CH_RCV_BUF_ACK: u8 = 0x0c;
    pub(crate) const SINK_AVAIL: u8 = 0xfd;
    pub(crate) const SRC_AVAIL: u8 = 0xfe;
    pub(crate) const DATA: u8 = 0xff;
}

/// The types of the messages that a tap has seen.
pub(crate) fn kinds(tap: &Receiver<Vec<u8>>) -> Vec<u8> {
    tap.try_iter().map(|message| message[0]).collect()
}
