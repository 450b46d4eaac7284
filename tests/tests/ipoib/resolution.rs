//! ARP and neighbour discovery, for an IP stack and without one.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv6Addr};

use smoltcp::wire::{EthernetAddress, NdiscRepr, NdiscRouterFlags};
use tavor_ib::Duration;
use tavor_ib::mad::admin::PathRecord;
use tavor_ib::mad::{Attribute, Class};
use tavor_sim::fabric::Fault;
use tavor_sim::host::{Program, Testbed};
use tavor_tests::frames::{Flow, HEADER, ethernet};
use tavor_ulp::ipoib::{Loss, Mac};
use tavor_ulp::{Cidr, Resolution};
use zerocopy::IntoBytes;

use crate::station::*;

fn resolve(bed: &mut Testbed, id: Id, ip: IpAddr) -> Resolution {
    let ended =
        |bed: &mut Testbed| Some(bed[id].stack.resolve(ip)).filter(|it| *it != Resolution::Pending);
    bed.wait_for(MINUTE, ended).unwrap()
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

#[test]
fn arp_is_twenty_bytes_wide_on_the_wire_and_six_above() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM, CONNECTED]);
    let wire = tap_datagrams(&bed, 0x0806);
    let (mac, ips) = (bed[a].link().mac(), [a, b].map(|it| octets(bed[it].v4)));
    let request = [
        &[0, 1, 8, 0, 6, 4, 0, 1][..],
        &mac.0,
        &ips[0],
        &[0xff; 6],
        &ips[1],
        &[0; 18],
    ];
    bed[a].send(&ethernet(Mac::BROADCAST, mac, 0x0806, &request.concat()))?;
    bed.run_for(MOMENT);

    let [from, to] = [a, b].map(|it| bed[it].link().hardware_address());
    let (from, to) = (from.as_bytes(), to.as_bytes());
    assert_eq!((from[0], to[0]), (0, 0x80));
    let request = [
        &[0, 32, 8, 0, 20, 4, 0, 1][..],
        from,
        &ips[0],
        &[0; 20],
        &ips[1],
    ];
    let reply = [&[0, 32, 8, 0, 20, 4, 0, 2][..], to, &ips[1], from, &ips[0]];
    let seen = wire
        .try_iter()
        .map(|(headers, arp)| (headers.grh.is_some(), arp));
    assert_eq!(
        Vec::from_iter(seen),
        [(true, request.concat()), (false, reply.concat())]
    );

    let reply = bed[a].resolutions.pop().unwrap();
    assert_eq!((reply.len(), &reply[..6]), (HEADER + 28, &mac.0[..]));
    assert_eq!(
        (&reply[6..12], &reply[32..38]),
        (&reply[22..28], &mac.0[..])
    );
    Ok(bed.finish()?)
}

#[test]
fn discovery_options_grow_and_shrink_around_the_others() -> Outcome {
    let (mut bed, [router, b]) = stations([DATAGRAM; 2]);
    let wire = tap_datagrams(&bed, 0x86dd);
    let source = bed[router].link().link_local_address().into();
    let advertisement = |mac: Mac| NdiscRepr::RouterAdvert {
        hop_limit: 64,
        flags: NdiscRouterFlags::empty(),
        router_lifetime: smoltcp::time::Duration::from_secs(600),
        reachable_time: smoltcp::time::Duration::ZERO,
        retrans_time: smoltcp::time::Duration::ZERO,
        lladdr: Some(EthernetAddress(mac.0).into()),
        mtu: Some(1500),
        prefix_info: None,
    };
    let to_all = Flow::new(source, "ff02::1".parse()?);
    let frame = discovery_frame(&to_all, advertisement(bed[router].link().mac()));
    exchange(&mut bed, router, b, &[frame]);

    let (_, packet) = wire.try_recv()?;
    let address = bed[router].link().hardware_address();
    let options = [
        &[1, 3, 0, 0],
        address.as_bytes(),
        &[5, 1, 0, 0, 0, 0, 5, 220],
    ];
    assert_eq!(packet[56..], options.concat());
    let frame = bed[b].resolutions.pop().unwrap();
    let mac = Mac(frame[6..12].try_into()?);
    assert_eq!(discovery(&frame), Some((source, advertisement(mac))));

    // A packet for another network goes to whoever has that address.
    let far = Flow::new(bed[b].v6, "2001:db8:ffff::1".parse()?);
    assert_carried(&mut bed, b, router, &[Flow { mac, ..far }.udp(b"routed")]);
    Ok(bed.finish()?)
}

#[test]
fn no_two_neighbours_share_an_ethernet_address() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    // Addresses that fold to the same 32 bits: the last word is chosen to cancel the others.
    let fold = |hash: u32, word: u32| hash.wrapping_mul(0x9e37_79b9).rotate_left(13) ^ word;
    let mut macs = HashSet::from([bed[b].link().mac()]);
    for third in 1..=4 {
        let last = [0x2001_0db8, 0, third, 7].into_iter().fold(0, fold);
        let ip =
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(third) << 32 | u128::from(last));
        let solicitation = NdiscRepr::NeighborSolicit {
            target_addr: "2001:db8::99".parse()?,
            lladdr: Some(EthernetAddress(bed[a].link().mac().0).into()),
        };
        let frame = discovery_frame(&Flow::new(ip.into(), "ff02::1".parse()?), solicitation);
        exchange(&mut bed, a, b, &[frame]);
        let mac = Mac(bed[b].resolutions.pop().unwrap()[6..12].try_into()?);
        assert_eq!(
            mac.0[2..],
            [0, 0, 0, 7],
            "the addresses were meant to collide"
        );
        assert!(macs.insert(mac));
    }
    Ok(bed.finish()?)
}

#[test]
fn hosts_with_no_ip_stack_find_each_other_and_themselves() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    // Each has had a reader, which stops with a backlog behind it.
    for (id, other) in [(a, b), (b, a)] {
        bed[id].reads = false;
        let chatter = Flow::new(bed[other].v4, "224.0.0.1".parse()?).udp(b"unread");
        bed[other].outbox.extend(vec![chatter; 20]);
    }
    bed.run_for(MOMENT);
    for id in [b, a] {
        for ip in [bed[id].v4, bed[id].v6] {
            let Resolution::Found(path) = resolve(&mut bed, a, ip) else {
                panic!("{ip} was not found");
            };
            assert_eq!(path.remote_gid.guid(), bed[id].guid());
        }
    }
    assert_eq!(bed[b].drops(), [(Loss::Unread, 20)]);

    // A reader that comes back is served again.
    bed[b].reads = true;
    let frame = flows(&bed, a, b)[0].udp(b"read");
    bed.run_for(MOMENT);
    assert_carried(&mut bed, a, b, &[frame]);
    Ok(bed.finish()?)
}

#[test]
fn a_search_is_repeated_and_then_given_up() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let lose = Fault::drop().when(|it| is_datagram(it, 0x0806));
    bed.fabric().inject(lose.times(2));
    let (start, ip) = (bed.now(), bed[b].v4);
    std::assert_matches!(resolve(&mut bed, a, ip), Resolution::Found(_));
    assert_eq!((bed.now() - start).as_secs(), 2);

    for (absent, kind) in [("192.0.2.99", 0x0806), ("2001:db8::99", 0x86dd)] {
        let questions = tap_datagrams(&bed, kind);
        let (start, absent): (_, IpAddr) = (bed.now(), absent.parse()?);
        let from = if absent.is_ipv4() {
            bed[a].v4
        } else {
            bed[a].v6
        };
        bed[a].send(&Flow::new(from, absent).udp(b"nobody"))?;
        assert_eq!(resolve(&mut bed, a, absent), Resolution::Unreachable);
        assert!(bed.now() - start >= Duration::from_secs(3));
        assert_eq!(questions.try_iter().count(), 3);
    }
    assert_eq!(bed[a].drops(), [(Loss::Unreachable, 2)]);

    // The verdict does not stand for long.
    bed[b].reads = false;
    let late: IpAddr = "2001:db8::99".parse()?;
    bed[b].link().add_address(Cidr::new(late, 64).unwrap())?;
    bed.run_for(Duration::from_secs(2));
    std::assert_matches!(resolve(&mut bed, a, late), Resolution::Found(_));
    Ok(bed.finish()?)
}

#[test]
fn a_caller_that_waits_for_a_path_may_sleep_between_its_questions() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let (ip, node) = (bed[b].v4, bed[a].machine().node());
    bed.fabric().inject(
        Fault::drop()
            .sent_by(node)
            .when(|it| it.is_mad(Class::ADMINISTRATION, PathRecord::ID)),
    );
    let may_sleep = [(); 6].map(|()| {
        bed.run_for(Duration::from_millis(10));
        let (now, stack) = (bed.now(), &mut bed[a].stack);
        stack.poll(now);
        assert_eq!(stack.resolve(ip), Resolution::Pending);
        stack.poll_at() > Some(now)
    });
    // The first two start the searches for the neighbour and for its path.
    assert_eq!(may_sleep, [false, false, true, true, true, true]);
    Ok(bed.finish()?)
}

#[test]
fn a_flood_for_an_absent_neighbour_does_not_hold_up_the_others() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED; 2]);
    let [present, _] = flows(&bed, a, b);
    let absent = Flow::new(bed[a].v4, "192.0.2.99".parse()?);
    for _ in 0..100 {
        (bed[a].outbox).extend([
            absent.udp_of(3000),
            absent.udp_of(100),
            present.udp_of(3000),
        ]);
    }
    bed.run_until(Duration::from_secs(1), |bed| bed[b].inbox.len() == 100)?;
    Ok(bed.finish()?)
}
