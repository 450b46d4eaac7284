//! Groups: joined on IGMP and MLD reports, joined to send, and swept.

use std::net::IpAddr;
use std::sync::mpsc::Receiver;

use smoltcp::wire::IpProtocol;
use tavor_ib::Duration;
use tavor_sim::fabric::Fault;
use tavor_sim::host::Testbed;
use tavor_tests::frames::Flow;
use tavor_ulp::ipoib::{Config, Loss};

use crate::station::*;

const SET: u8 = 0x02;
const DELETE: u8 = 0x15;

/// The method and join state of each multicast request that `id` makes from now on.
fn tap_joins(bed: &Testbed, id: Id) -> Receiver<(u8, u8)> {
    let node = bed[id].cable().node;
    bed.fabric().tap(move |packet| {
        let mad = packet.mad().map(|_| packet.payload())?;
        (packet.from.node == node && mad[16..18] == [0, 0x38]).then(|| (mad[3], mad[104] & 0xf))
    })
}

/// A report as an IP stack sends it: MLD comes behind a hop-by-hop header.
fn report(station: &Station, group: IpAddr, head: &[u8], tail: &[u8]) -> Vec<u8> {
    match group {
        IpAddr::V4(group) => Flow::new(station.v4, "224.0.0.22".parse().unwrap())
            .ip(IpProtocol::Igmp, &[head, &group.octets(), tail].concat()),
        IpAddr::V6(group) => Flow::new(station.v6, "ff02::16".parse().unwrap()).ip(
            IpProtocol::HopByHop,
            &[&[58, 0, 5, 2, 0, 0, 1, 0], head, &group.octets(), tail].concat(),
        ),
    }
}

fn hears(bed: &mut Testbed, sender: Id, listener: Id, group: IpAddr) -> bool {
    bed.run_for(MOMENT);
    let from = if group.is_ipv4() {
        bed[sender].v4
    } else {
        bed[sender].v6
    };
    !exchange(
        bed,
        sender,
        listener,
        &[Flow::new(from, group).udp(b"group")],
    )
    .is_empty()
}

#[test]
fn every_version_of_report_joins_and_leaves() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let records = |kind, record| vec![kind, 0, 0, 0, 0, 0, 0, 1, record, 0, 0, 0];
    let mld = |kind| vec![kind, 0, 0, 0, 0, 0, 0, 0];
    for (group, join, leave) in [
        ("239.129.0.1", vec![0x12, 0, 0, 0], vec![0x17, 0, 0, 0]),
        ("239.1.0.1", vec![0x16, 0, 0, 0], vec![0x17, 0, 0, 0]),
        ("232.1.2.3", records(0x22, 4), records(0x22, 3)),
        ("ff05::1:3", mld(131), mld(132)),
        ("ff02::fb", records(143, 2), records(143, 1)),
    ] {
        let group = group.parse()?;
        assert!(!hears(&mut bed, a, b, group));
        for (head, listens) in [(join, true), (leave, false)] {
            let frame = report(&bed[b], group, &head, &[]);
            bed[b].send(&frame)?;
            assert_eq!(hears(&mut bed, a, b, group), listens, "{group}");
        }
    }
    Ok(bed.finish()?)
}

#[test]
fn groups_that_only_look_alike_are_kept_apart() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let [heard, same_mac, link, site] = ["239.1.0.1", "239.129.0.1", "ff02::5", "ff05::5"]
        .map(|group| group.parse::<IpAddr>().unwrap());
    for group in [heard, link, site] {
        assert!(bed[b].link().listen(group, true));
    }
    assert!(hears(&mut bed, a, b, heard) && !hears(&mut bed, a, b, same_mac));
    // These two are one group of the fabric, which is kept until both are left.
    bed[b].link().listen(site, false);
    assert!(hears(&mut bed, a, b, link));
    bed[b].link().listen(link, false);
    assert!(!hears(&mut bed, a, b, link));
    Ok(bed.finish()?)
}

#[test]
fn a_sender_joins_to_send_and_leaves_when_idle() -> Outcome {
    let sweeper = Config {
        group_idle_time: Duration::from_secs(10),
        ..DATAGRAM
    };
    let (mut bed, [a, b]) = stations([sweeper; 2]);
    let (joins, group) = (tap_joins(&bed, a), "239.0.0.7".parse()?);
    bed[b].link().listen(group, true);
    for _ in 0..4 {
        assert!(hears(&mut bed, a, b, group));
        bed.run_for(Duration::from_secs(8));
    }
    assert_eq!(Vec::from_iter(joins.try_iter()), [(SET, 8)]);
    bed.run_for(Duration::from_secs(3));
    assert_eq!(Vec::from_iter(joins.try_iter()), [(DELETE, 8)]);

    // A listener is never swept, and a sender can become one.
    bed.run_for(MINUTE);
    assert!(hears(&mut bed, a, b, group) && !hears(&mut bed, b, a, group));
    bed[a].link().listen(group, true);
    assert!(hears(&mut bed, b, a, group) && hears(&mut bed, a, b, group));
    Ok(bed.finish()?)
}

#[test]
fn a_manager_that_refuses_senders_is_asked_for_full_membership() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    (bed.fabric().manager_mut().unwrap()).allow_send_only_full_members(false);
    let (joins, group) = (tap_joins(&bed, a), "239.0.0.7".parse()?);
    bed[b].link().listen(group, true);
    assert!(hears(&mut bed, a, b, group) && !hears(&mut bed, b, a, group));
    let sets = joins.try_iter().filter(|&(method, _)| method == SET);
    assert_eq!(Vec::from_iter(sets), [(SET, 8), (SET, 1)]);
    Ok(bed.finish()?)
}

#[test]
fn packets_for_a_group_that_cannot_be_joined_are_counted() -> Outcome {
    let (mut bed, [a, b]) = stations([DATAGRAM; 2]);
    let group = "239.0.0.7".parse()?;
    bed[b].link().listen(group, true);
    bed.run_for(MOMENT);
    let silence = bed
        .fabric()
        .inject(Fault::drop().when(|it| it.mad().is_some()));
    let frame = Flow::new(bed[a].v4, group).udp(b"group");
    bed[a].send(&frame)?;
    bed.run_until(MINUTE, |bed| bed[a].drops() == [(Loss::NoGroup, 1)])?;
    bed.fabric().withdraw(silence);
    wait_for_traffic(&mut bed, a, b, &frame)?;
    Ok(bed.finish()?)
}
