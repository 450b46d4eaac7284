//! A host with smoltcp on its IPoIB interface.

use std::ops::{Deref, DerefMut};

use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::socket::{tcp, udp};
use smoltcp::wire::IpCidr;
use tavor_ib::Instant;

use super::{Host, HostConfig, HostError, Program};
use crate::machine::Machine;

const SOCKET_BYTES: usize = 256 << 10;
const DATAGRAMS: usize = 64;

/// A [`Host`], which it dereferences to, with smoltcp on its IPoIB interface.
pub struct IpHost {
    /// smoltcp's interface.
    pub ip: Interface,
    /// Its sockets.
    pub sockets: SocketSet<'static>,
    /// The layers below.
    pub host: Host,
}

impl IpHost {
    /// As [`Host::boot`], and gives smoltcp the same addresses.
    pub fn boot(machine: Machine, config: &HostConfig) -> Result<Self, HostError> {
        if config.addresses.len() > smoltcp::config::IFACE_MAX_ADDR_COUNT {
            return Err(HostError::TooManyAddresses);
        }
        let mut host = Host::boot(machine, config)?;
        let now = host.machine().fabric().lock().now();
        let mut link = host.link();
        let mut settings = iface::Config::new(link.mac().into());
        settings.random_seed = now.as_nanos();
        let mut ip = Interface::new(settings, &mut link, smoltcp_time(now));
        let addresses = config
            .addresses
            .iter()
            .map(|cidr| IpCidr::new(cidr.address().into(), cidr.prefix()));
        ip.update_ip_addrs(|list| list.extend(addresses));
        Ok(Self {
            ip,
            sockets: SocketSet::new(Vec::new()),
            host,
        })
    }

    /// Adds a closed TCP socket with 256 KiB each way.
    pub fn add_tcp(&mut self) -> SocketHandle {
        let buffer = || tcp::SocketBuffer::new(vec![0; SOCKET_BYTES]);
        self.sockets.add(tcp::Socket::new(buffer(), buffer()))
    }

    /// Adds an unbound UDP socket with 256 KiB each way.
    pub fn add_udp(&mut self) -> SocketHandle {
        let buffer = || {
            udp::PacketBuffer::new(
                vec![udp::PacketMetadata::EMPTY; DATAGRAMS],
                vec![0; SOCKET_BYTES],
            )
        };
        self.sockets.add(udp::Socket::new(buffer(), buffer()))
    }

    /// Lets smoltcp read the frames that have arrived and send what its sockets hold.
    pub(super) fn exchange_frames(&mut self, now: Instant) {
        self.ip
            .poll(smoltcp_time(now), &mut self.host.link(), &mut self.sockets);
    }
}

fn smoltcp_time(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / 1000) as i64)
}

impl Program for IpHost {
    fn machine(&self) -> &Machine {
        self.host.machine()
    }

    fn poll(&mut self, now: Instant) {
        self.host.poll(now);
        self.exchange_frames(now);
    }

    fn poll_at(&mut self, now: Instant) -> Option<Instant> {
        // smoltcp can do nothing without room to send, and the card says when there is some.
        let ip = self
            .host
            .link()
            .can_send()
            .then(|| self.ip.poll_at(smoltcp_time(now), &self.sockets));
        let ip = ip
            .flatten()
            .map(|at| Instant::from_nanos((at.total_micros() as u64).saturating_mul(1000)));
        Instant::earliest(ip, self.host.poll_at(now))
    }

    fn is_up(&mut self) -> bool {
        self.host.is_up()
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        Box::new(self.host).shut_down()
    }
}

impl Deref for IpHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl DerefMut for IpHost {
    fn deref_mut(&mut self) -> &mut Host {
        &mut self.host
    }
}

impl AsMut<Host> for IpHost {
    fn as_mut(&mut self) -> &mut Host {
        self
    }
}

impl std::fmt::Debug for IpHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("IpHost")
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}
