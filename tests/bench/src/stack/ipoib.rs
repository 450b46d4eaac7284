//! smoltcp's TCP over IPoIB on the model, beside the same on smoltcp's own loopback device.

use std::hint::black_box;

use anyhow::{Result, ensure};
use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::socket::tcp;
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, IpAddress, IpCidr};
use tavor_bench::{Row, best_of};
use tavor_sim::host::{HostId, IpHost, Testbed};
use tavor_ulp::ipoib::{self, Mode};

use crate::{ROUNDS, gigabits, two_hosts};

const TOTAL: usize = 16 << 20;
const SOCKET_BYTES: usize = 256 << 10;
const ETHERNET_HEADER: usize = 14;
const SERVER: (IpAddress, u16) = (IpAddress::v4(192, 0, 2, 2), 7);
const CLIENT_PORT: u16 = 49152;

pub fn rows() -> Result<Vec<Row>> {
    let row = |name, mode| -> Result<Row> {
        let config = ipoib::Config {
            mode,
            ..ipoib::Config::DEFAULT
        };
        let (mut ours, mut peer) = (Ipoib::new(config)?, Loopback::new(config.mtu())?);
        let seconds = best_of(
            ROUNDS,
            [&mut || stream(&mut ours), &mut || stream(&mut peer)],
        )?;
        Ok(Row::rate(name, "Gb/s", seconds.map(|it| gigabits(TOTAL, it))).target(0.5))
    };
    Ok(vec![
        row("TCP in datagram mode", Mode::Datagram)?,
        row("TCP in connected mode", Mode::Connected)?,
    ])
}

/// A client, which is end 0, and its server.
trait Network {
    fn socket(&mut self, end: usize) -> &mut tcp::Socket<'static>;
    fn advance(&mut self);
}

/// The application copies nothing, so that the network is all that is timed.
fn stream(network: &mut impl Network) -> Result<()> {
    let (mut sent, mut received) = (0, 0);
    while received < TOTAL {
        let client = network.socket(0);
        ensure!(client.is_open(), "the connection ended");
        while sent < TOTAL && client.can_send() {
            let fill = |room: &mut [u8]| black_box(room).len().min(TOTAL - sent);
            sent += client.send(|room| [fill(room); 2].into())?;
        }
        network.advance();
        let server = network.socket(1);
        while server.can_recv() {
            received += server.recv(|bytes| [black_box(bytes).len(); 2].into())?;
        }
    }
    Ok(())
}

fn add_socket(sockets: &mut SocketSet<'static>) -> SocketHandle {
    let buffer = || tcp::SocketBuffer::new(vec![0; SOCKET_BYTES]);
    sockets.add(tcp::Socket::new(buffer(), buffer()))
}

struct Ipoib {
    bed: Testbed,
    ends: [(HostId<IpHost>, SocketHandle); 2],
}

impl Ipoib {
    fn new(config: ipoib::Config) -> Result<Self> {
        let (mut bed, hosts) = two_hosts(IpHost::boot, |host| host.ipoib = config)?;
        let ends = hosts.map(|host| (host, add_socket(&mut bed[host].sockets)));
        let IpHost { ip, sockets, .. } = &mut bed[hosts[0]];
        let client = sockets.get_mut::<tcp::Socket>(ends[0].1);
        client.connect(ip.context(), SERVER, CLIENT_PORT)?;
        let mut network = Self { bed, ends };
        network.socket(1).listen(SERVER)?;
        Ok(network)
    }
}

impl Network for Ipoib {
    fn socket(&mut self, end: usize) -> &mut tcp::Socket<'static> {
        let (host, socket) = self.ends[end];
        self.bed[host].sockets.get_mut(socket)
    }

    fn advance(&mut self) {
        self.bed.step();
    }
}

struct Loopback {
    device: Narrowed,
    ip: Interface,
    sockets: SocketSet<'static>,
    ends: [SocketHandle; 2],
    now: Instant,
}

impl Loopback {
    fn new(mtu: usize) -> Result<Self> {
        let mut device = Narrowed(phy::Loopback::new(Medium::Ethernet), mtu);
        let config = iface::Config::new(EthernetAddress([2, 0, 0, 0, 0, 1]).into());
        let mut ip = Interface::new(config, &mut device, Instant::ZERO);
        ip.update_ip_addrs(|list| list.extend([IpCidr::new(SERVER.0, 24)]));
        let mut sockets = SocketSet::new(Vec::new());
        let ends = [(); 2].map(|()| add_socket(&mut sockets));
        sockets.get_mut::<tcp::Socket>(ends[1]).listen(SERVER)?;
        let client = sockets.get_mut::<tcp::Socket>(ends[0]);
        client.connect(ip.context(), SERVER, CLIENT_PORT)?;
        Ok(Self {
            device,
            ip,
            sockets,
            ends,
            now: Instant::ZERO,
        })
    }
}

impl Network for Loopback {
    fn socket(&mut self, end: usize) -> &mut tcp::Socket<'static> {
        self.sockets.get_mut(self.ends[end])
    }

    fn advance(&mut self) {
        self.ip.poll(self.now, &mut self.device, &mut self.sockets);
        // Long enough that a delayed acknowledgement costs few idle polls.
        self.now += Duration::from_millis(1);
    }
}

/// The loopback device with IPoIB's MTU, and with checksums as IPoIB has them.
struct Narrowed(phy::Loopback, usize);

impl phy::Device for Narrowed {
    type RxToken<'a> = <phy::Loopback as phy::Device>::RxToken<'a>;
    type TxToken<'a> = <phy::Loopback as phy::Device>::TxToken<'a>;

    fn receive(&mut self, now: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        self.0.receive(now)
    }

    fn transmit(&mut self, now: Instant) -> Option<Self::TxToken<'_>> {
        self.0.transmit(now)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = self.0.capabilities();
        capabilities.max_transmission_unit = self.1 + ETHERNET_HEADER;
        capabilities.checksum = ChecksumCapabilities::default();
        capabilities
    }
}
