//! Connected mode.

use std::net::Ipv4Addr;
use std::sync::mpsc::Receiver;

use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv6FragmentHeader};
use tavor_ib::Duration;
use tavor_sim::fabric::{Fabric, Fault, Sighting};
use tavor_sim::host::{Global, Testbed};
use tavor_tests::frames::{Flow, HEADER, Packet, pattern};
use tavor_ulp::ipoib::{Config, Storage};

use crate::station::*;

const REQUEST: u8 = 0x10;
const REPLY: u8 = 0x13;
const READY: u8 = 0x14;
const SYN: u8 = 0x02;

fn is_cm(packet: &Sighting<'_>, attribute: u8) -> bool {
    packet.mad().is_some() && packet.payload()[1] == 7 && packet.payload()[17] == attribute
}

fn tap_cm(bed: &Testbed, attribute: u8) -> Receiver<Vec<u8>> {
    (bed.fabric())
        .tap(move |packet| is_cm(packet, attribute).then(|| packet.payload()[24..].into()))
}

#[test]
fn full_packets_cross_with_and_without_a_shared_queue() -> Outcome {
    let unshared = Config {
        share_receives: false,
        ..CONNECTED
    };
    let (mut bed, [shares, chooses_not_to, cannot]) = stations([CONNECTED, unshared, DATAGRAM]);
    let station = &mut bed[cannot];
    station.stack.remove_interface(station.interface)?;
    station.stack.device_mut().has_srq = false;
    let storage = Storage::allocate::<Global>(SIZES);
    station.interface = station.stack.add_interface(CONNECTED, storage)?;
    bed.run_for(MOMENT);

    let replies = tap_cm(&bed, REPLY);
    for (a, b) in [(cannot, shares), (shares, chooses_not_to), (shares, cannot)] {
        let [flow, _] = flows(&bed, a, b);
        let frames = [65520, 28, 2045, 65519].repeat(5);
        let frames = Vec::from_iter(frames.into_iter().map(|it| flow.udp_of(it)));
        assert_carried(&mut bed, a, b, &frames);
        assert_eq!(bed[b].link().counters().received_connected, 20);
    }
    let has_srq = replies.try_iter().map(|reply| reply[27] & 0x10 != 0);
    assert_eq!(Vec::from_iter(has_srq), [true, false, false]);
    Ok(bed.finish()?)
}

#[test]
fn crossing_requests_make_one_connection_each_way() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED; 2]);
    let requests = tap_cm(&bed, REQUEST);
    let late = Fault::delay(Duration::from_millis(5)).when(|it| is_cm(it, REQUEST));
    bed.fabric().inject(late);
    for (from, to) in [(a, b), (b, a)] {
        let frames = flows(&bed, from, to).map(|flow| flow.udp_of(5000));
        bed[from].outbox.extend(frames);
    }
    bed.run_for(MOMENT);
    assert_eq!((bed[a].inbox.len(), bed[b].inbox.len()), (2, 2));

    let requests = Vec::from_iter(requests.try_iter());
    assert_eq!(requests.len(), 2);
    let [from, to] = [a, b].map(|it| bed[it].link().hardware_address().qpn().get());
    assert_eq!(
        requests[0][8..16],
        (0x10 << 56 | u64::from(to)).to_be_bytes()
    );
    assert_eq!(
        requests[0][140..148],
        [from, 65524].map(u32::to_be_bytes).concat()
    );
    Ok(bed.finish()?)
}

#[test]
fn data_may_overtake_the_confirmation() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED; 2]);
    let lost = bed
        .fabric()
        .inject(Fault::drop().when(|it| is_cm(it, READY)));
    let frames = [flows(&bed, a, b)[0].udp_of(9000)];
    assert_carried(&mut bed, a, b, &frames);
    bed.run_for(MINUTE);
    assert_carried(&mut bed, a, b, &frames);
    assert_eq!(bed.fabric().hits(lost), 1);
    Ok(bed.finish()?)
}

#[test]
fn a_peer_with_only_the_standard_service_is_reached() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED; 2]);
    let requests = tap_cm(&bed, REQUEST);
    let unknown = Fault::rewrite(|packet| packet.payload_mut(256)[32] = 0x20);
    (bed.fabric()).inject(unknown.when(|it| is_cm(it, REQUEST) && it.payload()[32] == 0x10));
    let frame = flows(&bed, a, b)[0].udp_of(9000);
    assert_carried(&mut bed, a, b, &[frame]);
    assert_eq!(
        Vec::from_iter(requests.try_iter().map(|it| it[8])),
        [0x10, 0x01]
    );
    Ok(bed.finish()?)
}

#[test]
fn a_peer_that_will_not_connect_gets_datagrams_for_a_while() -> Outcome {
    let no_size = Fault::rewrite(|packet| packet.payload_mut(256)[64..68].fill(0));
    let unheard = Fault::drop().when(|it| is_cm(it, REQUEST));
    for fault in [no_size.when(|it| is_cm(it, REPLY)), unheard] {
        let (mut bed, [a, b]) = stations([CONNECTED; 2]);
        let fault = bed.fabric().inject(fault);
        let frames = [flows(&bed, a, b)[0].udp_of(2000)];
        bed[a].send(&frames[0])?;
        bed.wait_for(MINUTE, |bed| bed[b].inbox.pop())?;
        assert_carried(&mut bed, a, b, &frames);
        assert_eq!(bed[a].link().counters().sent_connected, 0);

        bed.fabric().withdraw(fault);
        bed.run_for(Duration::from_secs(11));
        assert_carried(&mut bed, a, b, &frames);
        assert_eq!(bed[a].link().counters().sent_connected, 1);
        bed.finish()?;
    }
    Ok(())
}

/// Checks a run of fragments, and gives the protocol and message that they make up.
fn reassemble(fragments: &[Vec<u8>], mtu: usize) -> (u8, Vec<u8>) {
    let (mut message, mut names) = (Vec::new(), Vec::new());
    for (position, frame) in fragments.iter().enumerate() {
        let packet = Packet::of(frame).unwrap();
        let (name, offset, more, data) = if packet.to.is_ipv4() {
            let ip = Ipv4Packet::new_unchecked(&frame[HEADER..]);
            assert!(!ip.dont_frag());
            let name = (packet.protocol.into(), ip.ident().into());
            (name, ip.frag_offset(), ip.more_frags(), packet.message)
        } else {
            let header = Ipv6FragmentHeader::new_unchecked(&packet.message[2..]);
            let (name, offset) = (
                (packet.message[0], header.ident()),
                header.frag_offset() * 8,
            );
            (name, offset, header.more_frags(), &packet.message[8..])
        };
        assert!(frame.len() - HEADER <= mtu);
        assert_eq!(
            (offset.into(), more),
            (message.len(), position + 1 < fragments.len())
        );
        message.extend(data);
        names.push(name);
    }
    assert!(names.iter().all(|&name| name == names[0]));
    (names[0].0, message)
}

#[test]
fn a_packet_too_big_for_its_neighbour_goes_in_fragments() -> Outcome {
    let shallow = Config {
        send_depth: 8,
        ..CONNECTED
    };
    let medium = Config {
        connected_mtu: 9000,
        ..CONNECTED
    };
    let (mut bed, [a, datagrams, connection]) = stations([shallow, DATAGRAM, medium]);
    let everyone = Flow::new(bed[a].v4, Ipv4Addr::BROADCAST.into());
    let ([v4, v6], [medium_v4, medium_v6]) =
        (flows(&bed, a, datagrams), flows(&bed, a, connection));
    for (flow, to, mtu) in [
        (v4, datagrams, 2044),
        (v6, datagrams, 2044),
        (medium_v4, connection, 9000),
        (medium_v6, connection, 9000),
        (everyone, datagrams, 2044),
    ] {
        assert_carried(&mut bed, a, to, &[flow.udp_of(mtu)]);
        for length in [mtu + 1, 65520] {
            let frame = flow.udp_of(length);
            let fragments = exchange(&mut bed, a, to, std::slice::from_ref(&frame));
            assert!(reassemble(&fragments, mtu) == (17, frame[HEADER + flow.ip_header()..].into()));
        }
    }
    assert_eq!((bed[a].link().counters().cut, bed[a].drops()), (10, vec![]));
    Ok(bed.finish()?)
}

#[test]
fn fragments_keep_their_place_and_their_options_when_cut_again() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED, DATAGRAM]);
    let ([v4, v6], data) = (flows(&bed, a, b), pattern(3000, 0));

    // A middle fragment with "router alert", which is copied, and "record route", which is not.
    let options = [0x94, 4, 0, 0, 7, 3, 4, 0];
    let mut frame = v4.ip(IpProtocol::Udp, &[&options[..], &data].concat());
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[HEADER..]);
    ip.set_header_len(28);
    ip.set_ident(77);
    ip.set_dont_frag(false);
    ip.set_more_frags(true);
    ip.set_frag_offset(800);
    let pieces = exchange(&mut bed, a, b, &[frame]);
    let seen = pieces.iter().map(|frame| {
        let ip = Ipv4Packet::new_unchecked(&frame[HEADER..]);
        assert!(ip.verify_checksum() && ip.more_frags() && ip.ident() == 77);
        (ip.frag_offset(), &frame[HEADER + 20..][..8], ip.payload())
    });
    let blanked = [0x94, 4, 0, 0, 1, 1, 1, 0];
    assert!(seen.eq([
        (800, &options[..], &data[..2016]),
        (2816, &blanked, &data[2016..])
    ]));

    // A last fragment behind a hop-by-hop header.
    let message = |offset: u16, data: &[u8]| {
        let headers = [44, 0, 1, 4, 0, 0, 0, 0, 17, 0];
        [&headers[..], &offset.to_be_bytes(), &[0, 0, 0, 77], data].concat()
    };
    let frame = v6.ip(IpProtocol::HopByHop, &message(800, &data));
    let pieces = exchange(&mut bed, a, b, &[frame]);
    let seen = pieces.iter().map(|it| Packet::of(it).unwrap().message);
    assert!(seen.eq([
        message(800 | 1, &data[..1984]),
        message(2784, &data[1984..])
    ]));
    Ok(bed.finish()?)
}

#[test]
fn tcp_is_offered_what_fits_and_cut_to_it_otherwise() -> Outcome {
    let medium = Config {
        connected_mtu: 9000,
        ..CONNECTED
    };
    let (mut bed, [a, datagrams, connection]) = stations([CONNECTED, DATAGRAM, medium]);
    for (peer, mtu) in [(datagrams, 2044), (connection, 9000)] {
        for (from, to) in [(a, peer), (peer, a)] {
            for flow in flows(&bed, from, to) {
                let limit = mtu - flow.ip_header() as u16 - 20;
                // The option lies at an odd offset, which the checksum must allow for.
                let syn = |size: u16| {
                    let [high, low] = size.to_be_bytes();
                    flow.tcp(SYN, (1, 0), &[1, 2, 4, high, low, 3, 3, 7], &[])
                };
                let arrived = exchange(&mut bed, from, to, &[syn(65000), syn(536)]);
                assert_eq!(arrived[0][HEADER..], syn(limit)[HEADER..]);
                assert_eq!(arrived[1][HEADER..], syn(536)[HEADER..]);
            }
        }
        let data = pattern(30_000, 1);
        let frame = flows(&bed, a, peer)[0].tcp(0x10, (1, 1), &[], &data);
        let segments = exchange(&mut bed, a, peer, &[frame]);
        let payloads = segments
            .iter()
            .map(|it| Packet::of(it).unwrap().tcp().unwrap().payload());
        assert!(payloads.eq(data.chunks(usize::from(mtu) - 40)));
    }
    Ok(bed.finish()?)
}

#[test]
fn connections_lose_nothing_on_a_lossy_fabric() -> Outcome {
    let (mut bed, [a, b]) = stations_on(Fabric::builder().seed(7), [(CONNECTED, SIZES); 2]);
    let [flow, _] = flows(&bed, a, b);
    assert_carried(&mut bed, a, b, &[flow.udp(b"first")]);
    bed.fabric().set_loss(0.02)?;
    let frames = Vec::from_iter((0..60).map(|n| flow.udp(&pattern(20_000, n))));
    bed[a].outbox.extend(frames.clone());
    bed.run_until(MINUTE, |bed| bed[b].inbox.len() == frames.len())?;
    assert!((bed[b].inbox.iter().zip(&frames)).all(|(arrived, sent)| arrived[12..] == sent[12..]));
    Ok(bed.finish()?)
}

#[test]
fn an_idle_connection_is_closed_and_opened_again() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED; 2]);
    let requests = tap_cm(&bed, REQUEST);
    let frames = [flows(&bed, a, b)[0].udp_of(9000)];
    for (pause, connects) in [(0, 1), (400, 0), (400, 0), (600, 1)] {
        bed.run_for(Duration::from_secs(pause));
        assert_carried(&mut bed, a, b, &frames);
        assert_eq!(requests.try_iter().count(), connects);
    }
    Ok(bed.finish()?)
}
