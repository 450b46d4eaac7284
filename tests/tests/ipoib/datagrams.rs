//! Unicast and broadcast in datagram mode.

use std::net::Ipv4Addr;

use tavor_ib::{Duration, Mtu, PKey, QKey, Qpn};
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::Global;
use tavor_sim::manager::{self, Membership, Partition};
use tavor_tests::frames::{Flow, HEADER, Packet, ethernet, pattern};
use tavor_ulp::ipoib::{Config, Down, LinkState, Loss, Mac, Storage};

use crate::station::*;

#[test]
fn the_forty_bytes_in_front_are_neither_lost_nor_counted() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let [unicast, _] = flows(&bed, a, b);
    let multicast = Flow::new(bed[a].v4, Ipv4Addr::new(224, 0, 0, 1).into());
    for flow in [unicast, multicast] {
        assert_carried(&mut bed, a, b, &[flow.udp_of(2044)]);
        assert_eq!(bed[a].send(&flow.udp_of(2045)), Err(Loss::TooLong.into()));
        assert_carried(&mut bed, a, b, &[flow.udp_of(28), flow.udp_of(2043)]);
    }
    assert_eq!(bed[a].drops(), [(Loss::TooLong, 2)]);
    // The card loops back the three multicasts, and the request for the neighbour.
    assert_eq!(bed[a].link().counters().dropped(Loss::Echo), 4);
    assert!(bed[a].inbox.is_empty());
    Ok(bed.finish()?)
}

#[test]
fn flags_in_a_hardware_address_are_not_part_of_its_queue_pair() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let claim = Fault::rewrite(|packet| {
        packet.payload_mut(60)[12..16].copy_from_slice(&[0x80, 0x00, 0x04, 0x04]);
    });
    let claim = claim.when(|packet| is_datagram(packet, 0x0806));
    bed.fabric().inject(claim.sent_by(bed[b].cable().node));
    let sent = tap_datagrams(&bed, 0x0800);

    let [flow, _] = flows(&bed, a, b);
    exchange(&mut bed, a, b, &[flow.udp(b"hello")]);
    assert_eq!(sent.try_recv()?.0.bth.destination(), Qpn::new(0x00_0404));
    Ok(bed.finish()?)
}

#[test]
fn a_limited_member_joins_and_survives_the_loss_of_its_key() -> Outcome {
    let key = PKey(0x0012);
    let child = Config {
        partition: Some(key),
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations_on(Fabric::builder().partition(key), [(child, SIZES); 2]);
    let guid = bed[a].guid();
    let make = |bed: &mut tavor_sim::host::Testbed, standing| {
        let changed = (bed.fabric().manager_mut().unwrap()).set_membership(key, guid, standing);
        bed.run_for(MOMENT);
        changed
    };
    make(&mut bed, Membership::Limited)?;
    let requests = tap_datagrams(&bed, 0x0806);
    let frames = [flows(&bed, a, b)[0].udp(b"partitioned")];
    assert_carried(&mut bed, a, b, &frames);
    let (headers, _) = requests.try_recv()?;
    let group = headers.grh.unwrap().destination().to_string();
    assert_eq!(
        (&*group, headers.bth.pkey()),
        ("ff12:401b:8012::ffff:ffff", key)
    );

    make(&mut bed, Membership::Outside)?;
    assert_eq!(bed[a].link().state(), LinkState::Down(Down::NotInPartition));
    assert_eq!(bed[a].send(&frames[0]), Err(Loss::LinkDown.into()));

    make(&mut bed, Membership::Limited)?;
    assert_carried(&mut bed, a, b, &frames);
    Ok(bed.finish()?)
}

#[test]
fn a_child_and_its_parent_do_not_hear_each_other() -> Outcome {
    let key = PKey(0x8003);
    let child = Config {
        partition: Some(key),
        ..CONNECTED
    };
    let hosts = [CONNECTED, CONNECTED, child].map(|config| (config, SIZES));
    let (mut bed, [both, parent, other]) = stations_on(Fabric::builder().partition(key), hosts);
    let storage = Storage::allocate::<Global>(SIZES);
    let first = bed[both].interface;
    let second = bed[both].stack.add_interface(child, storage)?;
    bed.run_for(MOMENT);

    let broadcast = Flow::new(bed[both].v4, Ipv4Addr::BROADCAST.into()).udp(b"all");
    for (interface, hearer, deaf) in [(first, parent, other), (second, other, parent)] {
        bed[both].interface = interface;
        let frames = [broadcast.clone(), flows(&bed, both, hearer)[0].udp_of(9000)];
        assert_carried(&mut bed, both, hearer, &frames);
        assert!(bed[deaf].inbox.is_empty());
    }
    bed[both].stack.remove_interface(first)?;
    let frame = flows(&bed, other, both)[0].udp_of(9000);
    assert_carried(&mut bed, other, both, &[frame]);
    Ok(bed.finish()?)
}

#[test]
fn the_group_gives_the_key_and_lowers_the_mtu() -> Outcome {
    let partition = Partition {
        qkey: QKey(0x1234),
        mtu: Mtu::Bytes1024,
        ..Partition::full(PKey::DEFAULT)
    };
    let fabric = Fabric::builder().manager_config(manager::Config {
        partitions: vec![partition],
        ..manager::Config::default()
    });
    let small = Config {
        datagram_mtu: 600,
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations_on(fabric, [(DATAGRAM, SIZES), (small, SIZES)]);
    assert_eq!((bed[a].link().mtu(), bed[b].link().mtu()), (1020, 600));

    let sent = tap_datagrams(&bed, 0x0800);
    let [flow, _] = flows(&bed, a, b);
    assert_carried(&mut bed, a, b, &[flow.udp_of(1020)]);
    assert_eq!(sent.try_recv()?.0.deth.unwrap().qkey(), QKey(0x1234));
    // A stack that read the MTU before the link came up still loses nothing.
    let fragments = exchange(&mut bed, a, b, &[flow.udp_of(2000)]);
    let lengths: Vec<_> = fragments.iter().map(|it| it.len() - HEADER).collect();
    assert_eq!(lengths, [1020, 1000]);
    Ok(bed.finish()?)
}

#[test]
fn frames_are_addressed_as_on_ethernet() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let ([v4, v6], own) = (flows(&bed, a, b), bed[b].link().mac());
    let to = |flow: Flow, group: &str| Flow::new(flow.from, group.parse().unwrap());
    let subnet = Flow {
        mac: Mac::BROADCAST,
        ..to(v4, "192.0.2.255")
    };
    let mut senders = Vec::new();
    for (flow, expected) in [
        (v4, own),
        (v6, own),
        (subnet, Mac::BROADCAST),
        (to(v4, "224.0.0.1"), Mac([1, 0, 0x5e, 0, 0, 1])),
        (to(v6, "ff02::1"), Mac([0x33, 0x33, 0, 0, 0, 1])),
    ] {
        let arrived = exchange(&mut bed, a, b, &[flow.udp(b"x")]);
        assert_eq!(arrived[0][..6], expected.0);
        senders.push(Mac(arrived[0][6..12].try_into()?));
    }
    // The source address leads back, for any protocol.
    for &sender in &senders {
        assert_carried(&mut bed, b, a, &[ethernet(sender, own, 0x88b5, b"back")]);
    }
    Ok(bed.finish()?)
}

#[test]
fn a_burst_keeps_its_order_through_queues_of_eight() -> Outcome {
    let shallow = Config {
        send_depth: 8,
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations([shallow, DATAGRAM]);
    let batches = bed[b].stack.device().batches;
    let [flow, _] = flows(&bed, a, b);
    let frames: Vec<_> = (0..400).map(|n| flow.udp(&pattern(1000, n))).collect();
    assert_carried(&mut bed, a, b, &frames);
    assert!(bed[b].stack.device().batches - batches < 100);
    Ok(bed.finish()?)
}

#[test]
fn a_reader_may_keep_frames_and_starve_the_ring_for_a_while() -> Outcome {
    let keeper = Config {
        receive_depth: 8,
        receive_ratio: 3,
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations([DATAGRAM, keeper]);
    let frames = [flows(&bed, a, b)[0].udp(b"kept")];
    assert_carried(&mut bed, a, b, &frames);
    bed[b].reads = false;
    let mut kept = Vec::new();
    for _ in 0..30 {
        bed[a].send(&frames[0])?;
        bed.run_for(Duration::from_millis(1));
        kept.extend(bed[b].link().receive());
    }
    assert_eq!(kept.len(), 8 * 3 + 2);
    assert!(
        kept.iter()
            .all(|it| Packet::of(it).unwrap().udp().unwrap().payload() == b"kept")
    );
    kept.into_iter().for_each(|it| bed[b].link().release(it));
    bed[b].reads = true;
    bed.run_for(MOMENT);
    assert_carried(&mut bed, a, b, &frames);
    Ok(bed.finish()?)
}
