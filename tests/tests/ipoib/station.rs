//! A host whose IP stack is the test: it answers for its addresses, and keeps every other frame.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::mpsc::Receiver;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{ArpOperation, ArpPacket, ArpRepr, EthernetAddress, IpProtocol};
use smoltcp::wire::{Icmpv6Packet, Icmpv6Repr, NdiscNeighborFlags, NdiscRepr};
use tavor_hca::{Profile, Signal};
use tavor_ib::packet::Headers;
use tavor_ib::{Duration, Guid, Instant, PortNumber};
use tavor_sim::fabric::{Builder, Endpoint, Fabric, Sighting};
use tavor_sim::host::{Device, Global, HostError, HostId, Program, Testbed};
use tavor_sim::machine::{Machine, MachineConfig};
use tavor_tests::frames::{Flow, HEADER, Packet, ethernet};
use tavor_ulp::ipoib::{self, Config, Link, LinkState, Loss, Mac, Mode, SendError, Sizes};
use tavor_ulp::{Cidr, InterfaceId, Stack, Storage};

use crate::faulty::Faulty;

pub(crate) type Id = HostId<Station>;
pub(crate) type Outcome = anyhow::Result<()>;

/// Longer than anything takes that does not wait for a timer.
pub(crate) const MOMENT: Duration = Duration::from_millis(50);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);

pub(crate) const DATAGRAM: Config = Config {
    receive_depth: 64,
    send_depth: 64,
    connected_depth: 4,
    unshared_depth: 2,
    ..Config::DEFAULT
};
pub(crate) const CONNECTED: Config = Config {
    mode: Mode::Connected,
    ..DATAGRAM
};
pub(crate) const SIZES: Sizes = Sizes {
    neighbours: 16,
    groups: 16,
    connections: 4,
    pending: 32,
};

pub(crate) struct Station {
    pub stack: Stack<'static, Faulty>,
    pub interface: InterfaceId,
    pub v4: IpAddr,
    pub v6: IpAddr,
    /// Whether it reads frames.
    pub reads: bool,
    /// Frames to send as soon as there is room.
    pub outbox: VecDeque<Vec<u8>>,
    pub inbox: Vec<Vec<u8>>,
    /// The ARP and neighbour discovery frames that it has read.
    pub resolutions: Vec<Vec<u8>>,
    machine: Machine,
}

impl Station {
    /// Boots the host whose addresses end in `number`.
    pub(crate) fn boot(machine: Machine, number: u8, config: Config, sizes: Sizes) -> Self {
        let mut stack = bare_stack(&machine);
        let storage = ipoib::Storage::allocate::<Global>(sizes);
        let interface = stack.add_interface(config, storage).unwrap();
        let v4 = Ipv4Addr::new(192, 0, 2, number).into();
        let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, number.into()).into();
        for address in [Cidr::new(v4, 24), Cidr::new(v6, 64)] {
            stack.add_address(interface, address.unwrap()).unwrap();
        }
        Self {
            stack,
            interface,
            v4,
            v6,
            reads: true,
            outbox: VecDeque::new(),
            inbox: Vec::new(),
            resolutions: Vec::new(),
            machine,
        }
    }

    pub(crate) fn link(&mut self) -> Link<'_, 'static, Faulty> {
        self.stack.link(self.interface).unwrap()
    }

    pub(crate) fn send(&mut self, frame: &[u8]) -> Result<(), SendError> {
        self.link()
            .send(frame.len(), |it| it.copy_from_slice(frame))
    }

    pub(crate) fn drops(&mut self) -> Vec<(Loss, u32)> {
        let drops = self.link().counters().drops();
        drops.filter(|&(why, _)| why != Loss::Echo).collect()
    }

    pub(crate) fn guid(&mut self) -> Guid {
        self.link().hardware_address().gid().guid()
    }

    pub(crate) fn cable(&self) -> Endpoint {
        self.machine.node().port(PortNumber::ONE)
    }

    /// Says whether the frame is about resolution, and answers it if it asks for this host.
    fn resolves(&mut self, frame: &[u8]) -> bool {
        let own = EthernetAddress(self.link().mac().0);
        if frame[12..HEADER] == [0x08, 0x06] {
            let arp = ArpPacket::new_checked(&frame[HEADER..]).unwrap();
            let Ok(ArpRepr::EthernetIpv4 {
                operation,
                source_hardware_addr: mac,
                source_protocol_addr: asker,
                target_protocol_addr: target,
                ..
            }) = ArpRepr::parse(&arp)
            else {
                panic!("ARP is not in its Ethernet form");
            };
            if operation == ArpOperation::Request && target == self.v4 {
                let reply = [&[0, 1, 8, 0, 6, 4, 0, 2][..], &own.0, &target.octets()].concat();
                let reply = [&reply[..], &mac.0, &asker.octets()].concat();
                (self.outbox).push_front(ethernet(Mac(mac.0), Mac(own.0), 0x0806, &reply));
            }
            return true;
        }
        let Some((asker, message)) = discovery(frame) else {
            return false;
        };
        if let NdiscRepr::NeighborSolicit {
            target_addr,
            lladdr: Some(mac),
        } = message
            && target_addr == self.v6
        {
            let flow = Flow {
                mac: Mac(mac.as_bytes().try_into().unwrap()),
                ..Flow::new(self.v6, asker)
            };
            let advertisement = NdiscRepr::NeighborAdvert {
                flags: NdiscNeighborFlags::SOLICITED,
                target_addr,
                lladdr: Some(own.into()),
            };
            (self.outbox).push_front(discovery_frame(&flow, advertisement));
        }
        true
    }
}

pub(crate) fn bare_stack(machine: &Machine) -> Stack<'static, Faulty> {
    let profile = Profile {
        signal: Signal::Line,
        ..Profile::DEFAULT
    };
    let device = Device::bring_up(machine.platform(), &profile).unwrap();
    let storage = Storage::allocate::<Global>(tavor_ulp::Sizes::default());
    let seed = machine.fabric().lock().now().as_nanos();
    Stack::new(Faulty::new(device), storage, seed)
}

/// The sender and content of a neighbour discovery message.
pub(crate) fn discovery(frame: &[u8]) -> Option<(IpAddr, NdiscRepr<'_>)> {
    let packet = Packet::of(frame).filter(|it| it.protocol == IpProtocol::Icmpv6)?;
    let (IpAddr::V6(from), IpAddr::V6(to)) = (packet.from, packet.to) else {
        return None;
    };
    let icmp = Icmpv6Packet::new_checked(packet.message).unwrap();
    assert!(icmp.verify_checksum(&from, &to));
    (icmp.msg_type().is_ndisc()).then(|| (packet.from, NdiscRepr::parse(&icmp).unwrap()))
}

pub(crate) fn discovery_frame(flow: &Flow, message: NdiscRepr<'_>) -> Vec<u8> {
    let (IpAddr::V6(from), IpAddr::V6(to)) = (flow.from, flow.to) else {
        panic!("discovery is IPv6's");
    };
    let message = Icmpv6Repr::Ndisc(message);
    let mut bytes = vec![0; message.buffer_len()];
    let mut packet = Icmpv6Packet::new_unchecked(&mut bytes[..]);
    message.emit(&from, &to, &mut packet, &ChecksumCapabilities::default());
    flow.ip(IpProtocol::Icmpv6, &bytes)
}

impl Program for Station {
    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn poll(&mut self, now: Instant) {
        self.stack.poll(now);
        while self.reads
            && let Some(frame) = self.link().receive()
        {
            let bytes = frame.to_vec();
            self.link().release(frame);
            match self.resolves(&bytes) {
                true => self.resolutions.push(bytes),
                false => self.inbox.push(bytes),
            }
        }
        while let Some(frame) = self.outbox.pop_front() {
            if self.send(&frame) == Err(SendError::Busy) {
                self.outbox.push_front(frame);
                break;
            }
        }
    }

    fn poll_at(&mut self, _: Instant) -> Option<Instant> {
        self.stack.poll_at()
    }

    fn is_up(&mut self) -> bool {
        self.link().state() == LinkState::Up
    }

    fn shut_down(self: Box<Self>) -> Result<(), HostError> {
        let (mut faulty, outcome) = self.stack.shutdown();
        // A pool that misses a buffer cannot be destroyed.
        assert_eq!((outcome, faulty.addresses), (Ok(()), 0));
        assert_eq!(faulty.countdown.take(), None, "a fault was left planned");
        faulty.device.shut_down().map_err(|it| it.error)?;
        Ok(())
    }
}

/// Stations that are up, on a plain fabric.
pub(crate) fn stations<const N: usize>(configs: [Config; N]) -> (Testbed, [Id; N]) {
    stations_on(Fabric::builder(), configs.map(|config| (config, SIZES)))
}

pub(crate) fn stations_on<const N: usize>(
    fabric: Builder,
    hosts: [(Config, Sizes); N],
) -> (Testbed, [Id; N]) {
    let mut bed = Testbed::new(fabric.build().unwrap());
    let mut number = 0;
    let ids = hosts.map(|(config, sizes)| {
        number += 1;
        let machine = bed.machine(&MachineConfig::default()).unwrap();
        bed.add(Station::boot(machine, number, config, sizes))
    });
    bed.run_until_up().unwrap();
    bed.run_for(MOMENT);
    (bed, ids)
}

/// Flows from one station to another, on IPv4 and IPv6.
pub(crate) fn flows(bed: &Testbed, from: Id, to: Id) -> [Flow; 2] {
    let (from, to) = (&bed[from], &bed[to]);
    [Flow::new(from.v4, to.v4), Flow::new(from.v6, to.v6)]
}

/// Sends `frames`, and gives what has arrived at `to` a moment later.
pub(crate) fn exchange(bed: &mut Testbed, from: Id, to: Id, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    bed[from].outbox.extend(frames.iter().cloned());
    bed.run_for(MOMENT);
    std::mem::take(&mut bed[to].inbox)
}

/// Checks that `frames` arrive as they are, but for their Ethernet addresses, and nothing else.
#[track_caller]
pub(crate) fn assert_carried(bed: &mut Testbed, from: Id, to: Id, frames: &[Vec<u8>]) {
    let arrived = exchange(bed, from, to, frames);
    let drops = (bed[from].drops(), bed[to].drops());
    assert_eq!(arrived.len(), frames.len(), "dropped: {drops:?}");
    assert!((arrived.iter().zip(frames)).all(|(arrived, sent)| arrived[12..] == sent[12..]));
}

/// Sends `frame` every 100 ms until it arrives.
pub(crate) fn wait_for_traffic(bed: &mut Testbed, from: Id, to: Id, frame: &[u8]) -> Outcome {
    bed[to].inbox.clear();
    for _ in 0..600 {
        if !exchange(bed, from, to, &[frame.to_vec()]).is_empty() {
            return Ok(());
        }
        bed.run_for(MOMENT);
    }
    let station = &mut bed[from];
    anyhow::bail!(
        "no traffic: {}, {:?}",
        station.link().state(),
        station.drops()
    )
}

/// Whether a packet is an IPoIB datagram of that EtherType.
pub(crate) fn is_datagram(packet: &Sighting<'_>, kind: u16) -> bool {
    let is_data = |headers: Headers| headers.deth.is_some() && packet.mad().is_none();
    packet.headers().is_some_and(is_data) && packet.payload().starts_with(&kind.to_be_bytes())
}

/// The headers and the packet of every IPoIB datagram of that EtherType from now on.
pub(crate) fn tap_datagrams(bed: &Testbed, kind: u16) -> Receiver<(Headers, Vec<u8>)> {
    bed.fabric().tap(move |packet| {
        is_datagram(packet, kind).then(|| (packet.headers().unwrap(), packet.payload()[4..].into()))
    })
}
