//! Conversations between two of our stacks, written down as each of them saw it.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use smoltcp::iface::{self, SocketSet};
use smoltcp::phy::{Device as _, Loopback, Medium, RxToken};
use smoltcp::socket::{dhcpv4, udp};
use smoltcp::wire::{EthernetAddress, IpCidr};
use tavor_ib::mad::cm::{self, LoadAlternatePath, ServiceRequest};
use tavor_ib::mad::{Attribute, TransactionId};
use tavor_sim::host::HostConfig;
use tavor_ulp::ipoib::Mac;
use zerocopy::FromZeros;

use super::Step;
use super::device::Sent;
use super::session::{ADVERTS, CONNECTED, OFFLOADS, PIPELINED, READS_FRAMES, Session, UNSHARED};
use super::user::{DATAGRAM_SERVICE, connection, socket};
use crate::frames::{Flow, ethernet};
use crate::fuzz::input::{Input, join};

/// A record, and the host that plays it.
type Line = (u8, Vec<u8>);

fn line(host: u8, step: Step, choice: u8, data: &[u8]) -> Line {
    (host, [&[step as u8, choice], data].concat())
}

/// Plays `script`, passing on what each host sends. Gives an input for each of the two parts, both
/// as the first host plays them.
fn converse(settings: u8, script: &[Line]) -> [Vec<u8>; 2] {
    [0, 1].map(|swap| {
        let mut hosts = [0, 1].map(|number| Session::new(number, settings));
        let mut log = vec![vec![settings]];
        for (host, record) in script {
            let mut waiting = VecDeque::from([(host ^ swap, record.clone())]);
            while let Some((host, record)) = waiting.pop_front() {
                let session = &mut hosts[usize::from(host)];
                session.play(Input(&record));
                log.extend((host == 0).then_some(record));
                waiting.extend(session.sent.iter().map(|sent| arrival(host ^ 1, sent)));
            }
        }
        hosts.into_iter().for_each(Session::finish);
        join(&log)
    })
}

fn arrival(host: u8, sent: &Sent) -> Line {
    match sent {
        Sent::Mad(mad) => {
            let used = mad
                .iter()
                .rposition(|&byte| byte != 0)
                .map_or(0, |last| last + 1);
            line(host, Step::Mad, 0, &mad[..used])
        }
        Sent::Datagram { multicast, bytes } => {
            line(host, Step::Datagram, (*multicast).into(), bytes)
        }
        Sent::Message { to, bytes, .. } => {
            let is_ip = matches!(bytes[..], [0x08, 0x00, 0, 0, 0x45, ..] | [0x86, ..]);
            line(
                host,
                if is_ip {
                    Step::Message
                } else {
                    Step::SdpMessage
                },
                *to as u8,
                bytes,
            )
        }
    }
}

/// Endings in which time passes, and in which the device or the administrator misbehaves.
fn endings() -> [Vec<Line>; 2] {
    let wait = line(0, Step::Wait, 26, &[]);
    let device = |choice, detail| line(0, Step::Device, choice, &[detail]);
    let lie = line(0, Step::Administrator, 0, &[0; 120]);
    [
        vec![wait.clone(); 3],
        vec![
            device(0, 0),
            device(1, 3),
            lie,
            device(7, 0),
            device(3, 1),
            wait,
        ],
    ]
}

fn variations(settings: &[u8], scripts: &[Vec<Line>]) -> Vec<Vec<u8>> {
    let mut endings = endings().into_iter().cycle();
    let pairs = settings
        .iter()
        .flat_map(|settings| scripts.iter().map(move |it| (*settings, it)));
    let seeds = pairs.flat_map(|(settings, script)| {
        converse(
            settings,
            &[script.clone(), endings.next().unwrap()].concat(),
        )
    });
    seeds.collect()
}

pub(in crate::fuzz) fn cm_seeds() -> Vec<Vec<u8>> {
    use connection::*;

    let script = |calls: &[(u8, u8)]| {
        // The first attempt only finds the path.
        let calls = [(0, CONNECT), (0, CONNECT)].iter().chain(calls);
        Vec::from_iter(calls.map(|&(host, call)| line(host, Step::Connection, call, b"private")))
    };
    fn unasked<A: Attribute>(body: &A) -> Line {
        line(0, Step::Mad, 0, cm::message(TransactionId(9), body).bytes())
    }
    let lookup = ServiceRequest {
        service: DATAGRAM_SERVICE.into(),
        pkey: tavor_ib::PKey::DEFAULT.into(),
        ..ServiceRequest::new_zeroed()
    };
    let extras = vec![unasked(&lookup), unasked(&LoadAlternatePath::new_zeroed())];
    let scripts = [
        script(&[
            (1, ACCEPT),
            (0, CONFIRM),
            (0, DISCONNECT),
            (0, RELEASE),
            (1, RELEASE),
        ]),
        script(&[(1, DEFER), (1, ACCEPT), (0, DEFER), (0, REJECT)]),
        script(&[(1, REJECT)]),
        script(&[(0, RELEASE), (1, ACCEPT)]),
        script(&[(0, CONNECT), (0, CONNECT), (1, CONNECT), (1, ACCEPT)]),
        [script(&[(1, ACCEPT), (0, CONFIRM)]), extras].concat(),
    ];
    variations(&[0], &scripts)
}

pub(in crate::fuzz) fn sdp_seeds() -> Vec<Vec<u8>> {
    use socket::*;

    let script = |calls: &[(u8, u8)]| {
        let data = |call| {
            if call == WRITE {
                crate::frames::pattern(150, 0)
            } else {
                Vec::new()
            }
        };
        Vec::from_iter(
            calls
                .iter()
                .map(|&(host, call)| line(host, Step::Socket, call, &data(call))),
        )
    };
    let lending = [
        (1, LEND_TO_RECEIVE),
        (0, LEND_TO_SEND),
        (0, READ),
        (1, READ),
    ];
    let scripts = [
        script(&[
            (0, CONNECT),
            (0, WRITE),
            (0, WRITE),
            (1, READ),
            (1, URGENT),
            (0, READ),
            (1, READ),
            (0, SHUTDOWN),
            (1, READ),
            (1, CLOSE),
            (0, READ),
            (0, CLOSE),
        ]),
        script(&[
            (0, CONNECT_IPV6),
            (0, WRITE),
            (0, WRITE),
            (0, WRITE),
            (0, WRITE),
            (1, WRITE),
            (1, ABORT),
            (0, READ),
        ]),
        script(&[&[(0, CONNECT)][..], &lending.repeat(4)].concat()),
        script(&[
            (0, CONNECT),
            (0, LEND_TO_SEND),
            (0, CANCEL),
            (1, READ),
            (1, LEND_TO_RECEIVE),
            (1, CANCEL),
            (0, LEND_TO_SEND),
            (1, READ),
        ]),
    ];
    variations(&[0, 1 << ADVERTS, 1 << ADVERTS | 1 << PIPELINED], &scripts)
}

/// What smoltcp sends as it starts: ARP, a solicitation, group reports and a DHCP discover.
fn first_frames(own: [IpAddr; 2], peer: [IpAddr; 2]) -> Vec<Vec<u8>> {
    let (device, now) = (
        &mut Loopback::new(Medium::Ethernet),
        smoltcp::time::Instant::ZERO,
    );
    let config = iface::Config::new(EthernetAddress([0, 0, 0, 0, 0, 2]).into());
    let mut interface = iface::Interface::new(config, device, now);
    interface.update_ip_addrs(|list| list.extend(own.map(|it| IpCidr::new(it.into(), 24))));
    interface
        .join_multicast_group(Ipv4Addr::new(224, 0, 0, 251))
        .unwrap();
    interface
        .join_multicast_group(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0xfb))
        .unwrap();
    let mut sockets = SocketSet::new(Vec::new());
    sockets.add(dhcpv4::Socket::new());
    for address in peer {
        let buffer = || udp::PacketBuffer::new(vec![udp::PacketMetadata::EMPTY], vec![0; 8]);
        let mut socket = udp::Socket::new(buffer(), buffer());
        socket.bind(7).unwrap();
        socket.send_slice(b"hi", (address, 7)).unwrap();
        sockets.add(socket);
    }
    for seconds in 0..3 {
        interface.poll_egress(
            smoltcp::time::Instant::from_secs(seconds),
            device,
            &mut sockets,
        );
    }
    std::iter::from_fn(|| Some(device.receive(now)?.0.consume(<[u8]>::to_vec))).collect()
}

pub(in crate::fuzz) fn ipoib_seeds() -> Vec<Vec<u8>> {
    let [first, second] = [0, 1]
        .map(|host| [0, 1].map(|index| HostConfig::numbered(host).addresses[index].address()));
    let frames = |own: [IpAddr; 2], peer: [IpAddr; 2]| {
        let IpAddr::V4(neighbour) = peer[0] else {
            unreachable!("the first address is IPv4")
        };
        let [a, b, c, d] = neighbour.octets();
        let frame = |kind, packet: Vec<u8>| {
            ethernet(Mac([2, 0, a, b, c, d]), Mac::default(), kind, &packet)
        };
        let [v4, v6] = [0, 1].map(|index| Flow::new(own[index], peer[index]));
        let mut scripts: Vec<_> = first_frames(own, peer)
            .iter()
            .map(|it| vec![line(0, Step::Frame, 0, it)])
            .collect();
        let send = |choice, frame: Vec<u8>| line(0, Step::Frame, choice, &frame);
        let tcp = |flow: &Flow| flow.tcp(0x18, (1, 1), &[1; 4], &[7; 700]);
        scripts.push(vec![
            send(0, frame(0x0800, v4.udp(b"first"))),
            send(1, frame(0x0800, v4.udp(&[7; 900]))),
        ]);
        scripts.push(vec![
            send(0x80, frame(0x0800, tcp(&v4))),
            send(0x81, frame(0x86dd, tcp(&v6))),
        ]);
        scripts
    };
    let mut scripts = [frames(first, second), frames(second, first)].concat();
    // A DHCP server's reply is much like the request, with the ports swapped.
    let mut request = first_frames(first, second)
        .into_iter()
        .find(|it| it[34..38] == [0, 68, 0, 67])
        .unwrap();
    request[34..38].rotate_left(2);
    request[43] = 32;
    scripts.push(vec![line(
        0,
        Step::Datagram,
        1,
        &[&[8, 0, 0, 0], &request[14..]].concat(),
    )]);
    let reads = 1 << READS_FRAMES;
    variations(
        &[
            reads,
            1 << CONNECTED,
            reads | 1 << CONNECTED | 1 << UNSHARED | 1 << OFFLOADS,
        ],
        &scripts,
    )
}
