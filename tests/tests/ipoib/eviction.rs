//! More neighbours, groups and connections than the tables hold.

use std::net::{IpAddr, Ipv4Addr};

use tavor_ib::Duration;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Testbed;
use tavor_tests::frames::{Flow, pattern};
use tavor_ulp::Resolution;
use tavor_ulp::ipoib::{Config, Mac, Sizes};

use crate::station::*;

const TINY: Sizes = Sizes {
    neighbours: 2,
    groups: 5,
    connections: 2,
    pending: 8,
};

/// A hub with tiny tables, and five others.
fn crowd(config: Config) -> (Testbed, Id, [Id; 5]) {
    let mut hosts = [(config, SIZES); 6];
    hosts[0].1 = TINY;
    let (bed, [hub, others @ ..]) = stations_on(Fabric::builder(), hosts);
    (bed, hub, others)
}

#[test]
fn every_neighbour_is_reached_through_a_table_of_two() -> Outcome {
    let (mut bed, hub, others) = crowd(DATAGRAM);
    for round in 0..4 {
        for other in others {
            let frames = flows(&bed, hub, other).map(|flow| flow.udp(&pattern(100, round)));
            bed[hub].outbox.extend(frames);
        }
    }
    bed.run_until(Duration::from_secs(1), |bed| {
        others.iter().all(|&it| bed[it].inbox.len() == 8)
    })?;
    assert_eq!(bed[hub].drops(), []);
    assert!(bed[hub].link().counters().evicted >= 8);

    // So is each that many sockets look for at once.
    let mut sought = Vec::from_iter(others.iter().flat_map(|&it| [bed[it].v4, bed[it].v6]));
    bed.run_until(MINUTE, |bed| {
        sought.retain(|&ip| !matches!(bed[hub].stack.resolve(ip), Resolution::Found(_)));
        sought.is_empty()
    })?;
    Ok(bed.finish()?)
}

#[test]
fn a_gateway_is_found_again_under_the_address_that_the_stack_still_has() -> Outcome {
    let (mut bed, hub, [gateway, others @ ..]) = crowd(DATAGRAM);
    let greeting = flows(&bed, gateway, hub)[0].udp(b"hello");
    let mac = Mac(exchange(&mut bed, gateway, hub, &[greeting])[0][6..12].try_into()?);
    for other in others {
        let frame = flows(&bed, hub, other)[0].udp(b"crowd");
        assert_carried(&mut bed, hub, other, &[frame]);
    }
    let requests = tap_datagrams(&bed, 0x0806);
    let far = Flow::new(bed[hub].v4, "198.51.100.1".parse()?);
    assert_carried(
        &mut bed,
        hub,
        gateway,
        &[Flow { mac, ..far }.udp(b"routed")],
    );
    assert!(requests.try_recv().is_ok(), "the gateway was not evicted");
    Ok(bed.finish()?)
}

#[test]
fn groups_make_way_for_newer_ones() -> Outcome {
    let (mut bed, [hub, other]) =
        stations_on(Fabric::builder(), [(DATAGRAM, TINY), (DATAGRAM, SIZES)]);
    let groups = [1, 2, 3, 4, 5, 6].map(|n| IpAddr::from(Ipv4Addr::new(239, 0, 0, n)));
    groups
        .iter()
        .for_each(|&it| assert!(bed[other].link().listen(it, true)));
    bed.run_for(MOMENT);
    let frames = |bed: &Testbed, id: Id| groups.map(|it| Flow::new(bed[id].v4, it).udp(b"group"));
    let (from_hub, from_other) = (frames(&bed, hub), frames(&bed, other));
    assert_carried(&mut bed, hub, other, &from_hub);
    assert_eq!(bed[hub].link().counters().evicted, 5);

    // The hub has room for one group beside its own, and then sends to the others by broadcast.
    groups
        .iter()
        .for_each(|&it| assert!(bed[hub].link().listen(it, true)));
    bed.run_for(MOMENT);
    assert_eq!(
        exchange(&mut bed, other, hub, &from_other).concat()[12..],
        from_other[5][12..]
    );
    assert_carried(&mut bed, hub, other, &from_hub);
    let frames = flows(&bed, hub, other).map(|flow| flow.udp(b"unicast"));
    assert_eq!(exchange(&mut bed, hub, other, &frames).len(), 2);
    Ok(bed.finish()?)
}

#[test]
fn five_peers_share_two_connections() -> Outcome {
    for share_receives in [true, false] {
        let (mut bed, hub, others) = crowd(Config {
            share_receives,
            connected_mtu: 9000,
            ..CONNECTED
        });
        for pause in [0, 0, 2] {
            for other in others {
                bed.run_for(Duration::from_secs(pause));
                for (from, to) in [(hub, other), (other, hub)] {
                    let frame = flows(&bed, from, to)[0].udp_of(2000);
                    assert_carried(&mut bed, from, to, &[frame]);
                }
            }
        }
        // Every request was accepted, at another's expense.
        assert_eq!(bed[hub].link().counters().received_connected, 15);

        // All at once, packets may be lost with their connections, but everyone gets through.
        let mut unheard = Vec::from(others);
        for _ in 0..50 {
            for &other in &unheard {
                let frame = flows(&bed, other, hub)[0].udp_of(2000);
                bed[other].outbox.push_back(frame);
            }
            let arrived = exchange(&mut bed, hub, hub, &[]);
            let sender =
                |frame: &Vec<u8>| IpAddr::from(<[u8; 4]>::try_from(&frame[26..30]).unwrap());
            unheard.retain(|&it| arrived.iter().all(|frame| sender(frame) != bed[it].v4));
        }
        assert!(unheard.is_empty());
        bed.finish()?;
    }
    Ok(())
}
