//! Whatever fails on the way out, every buffer comes back and traffic resumes.

use std::collections::BTreeSet;
use std::num::NonZeroU16;

use tavor_hca::hw::control::{Opcode, Status};
use tavor_ib::Duration;
use tavor_sim::chip::CommandFault;
use tavor_sim::fabric::{Fabric, Fault};
use tavor_sim::host::{Global, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_tests::frames::{Flow, pattern, send_in_pieces};
use tavor_ulp::ipoib::{Config, Loss, Storage};

use crate::station::*;

const SENDER: Config = Config {
    large_send: true,
    send_depth: 8,
    connected_mtu: 9000,
    ..CONNECTED
};

/// Gives `from` a fresh interface, and takes it through every stage of the send path: the link's
/// start, resolution, joins, connecting, waiting, gathering, copying, cutting and posting.
fn send_every_way(
    bed: &mut Testbed,
    from: Id,
    peers: [Id; 2],
    plan: impl FnOnce(&mut Testbed),
) -> usize {
    let station = &mut bed[from];
    station.stack.remove_interface(station.interface).unwrap();
    let storage = Storage::allocate::<Global>(SIZES);
    station.interface = station.stack.add_interface(SENDER, storage).unwrap();
    let free = station.link().free_send_buffers();
    plan(bed);
    bed.run_for(MOMENT);
    let group = Flow::new(bed[from].v4, "239.0.0.1".parse().unwrap());
    for flow in [
        flows(bed, from, peers[0])[0],
        flows(bed, from, peers[1])[0],
        group,
    ] {
        let tcp = flow.tcp(0x10, (1, 1), &[], &pattern(4000, 0));
        for (frame, cuts, segment) in [
            (flow.udp_of(100), &[50][..], None),
            (flow.udp_of(100), &[50], None),
            (flow.udp_of(4000), &[5], None),
            (tcp, &[], NonZeroU16::new(1500)),
        ] {
            // Whether this succeeds depends on the fault.
            let _ = send_in_pieces(&mut bed[from].link(), &frame, cuts, segment);
            bed.run_for(Duration::from_millis(1));
        }
    }
    free
}

fn assert_recovers(bed: &mut Testbed, from: Id, peers: [Id; 2], free: usize) -> Outcome {
    bed.run_until(MINUTE, |bed| bed[from].link().free_send_buffers() == free)?;
    for peer in peers {
        let frame = flows(bed, from, peer)[0].udp(b"recovered");
        wait_for_traffic(bed, from, peer, &frame)?;
    }
    Ok(bed.run_until(MINUTE, |bed| bed[from].link().free_send_buffers() == free)?)
}

#[test]
fn each_verb_is_refused_in_turn() -> Outcome {
    let (mut bed, [a, peers @ ..]) = stations([SENDER, DATAGRAM, SENDER]);
    let mut verbs = BTreeSet::new();
    for count in 0.. {
        let plan = |bed: &mut Testbed| bed[a].stack.device_mut().countdown = Some(count);
        let free = send_every_way(&mut bed, a, peers, plan);
        let device = bed[a].stack.device_mut();
        device.countdown = None;
        let Some(verb) = device.refused.take() else {
            break;
        };
        verbs.insert(verb);
        assert_recovers(&mut bed, a, peers, free)
            .map_err(|it| it.context(format!("{verb} {count}")))?;
    }
    let expected = "attach_multicast create_address create_qp modify_qp receive reset_qp send \
                    send_gathered send_mad";
    assert_eq!(verbs, expected.split(' ').collect());
    Ok(bed.finish()?)
}

#[test]
fn the_fabric_goes_silent_after_each_packet_in_turn() -> Outcome {
    let (mut bed, [a, peers @ ..]) = stations([SENDER, DATAGRAM, SENDER]);
    let mut losses = BTreeSet::new();
    for count in 0.. {
        let (mut fault, cable) = (None, bed[a].cable());
        let free = send_every_way(&mut bed, a, peers, |bed| {
            fault = Some(
                bed.fabric()
                    .inject(Fault::drop().sent_by(cable.node).after(count)),
            );
        });
        if bed.fabric().hits(fault.unwrap()) == 0 {
            break;
        }
        // Every other time the link goes down as well, with the packets still waiting.
        if count % 2 == 1 {
            bed.fabric().cut(cable)?;
        }
        bed.run_for(Duration::from_secs(20));
        bed.fabric().clear_faults();
        bed.fabric().restore(cable)?;
        losses.extend(bed[a].drops().iter().map(|(why, _)| *why as u8));
        assert_recovers(&mut bed, a, peers, free).map_err(|it| it.context(count))?;
    }
    for why in [
        Loss::LinkDown,
        Loss::Unreachable,
        Loss::NoPath,
        Loss::NoGroup,
        Loss::SendFailed,
    ] {
        assert!(
            losses.contains(&(why as u8)),
            "no packet was lost because {why}"
        );
    }
    Ok(bed.finish()?)
}

#[test]
fn an_interface_that_cannot_be_made_leaves_nothing_behind() -> Outcome {
    let bed = Testbed::new(Fabric::builder().build()?);
    let machine = bed.machine(&MachineConfig::default())?;
    let mut stack = bare_stack(&machine);
    let allocations = machine.allocations();
    let refusals = (0..).take_while(|&count| {
        assert_eq!(machine.allocations(), allocations);
        stack.device_mut().countdown = Some(count);
        stack
            .add_interface(SENDER, Storage::allocate::<Global>(SIZES))
            .is_err()
    });
    // A shared queue, four pools, two completion queues and a queue pair.
    assert_eq!(refusals.count(), 8);
    assert_eq!(stack.shutdown().1, Ok(()));
    Ok(())
}

#[test]
fn a_destroy_that_fails_in_passing_leaks_nothing() -> Outcome {
    let bed = Testbed::new(Fabric::builder().build()?);
    let machine = bed.machine(&MachineConfig::default())?;
    let mut stack = bare_stack(&machine);
    let allocations = machine.allocations();
    for opcode in [Opcode::HW2SW_SRQ, Opcode::HW2SW_CQ] {
        let id = stack.add_interface(SENDER, Storage::allocate::<Global>(SIZES))?;
        let fault = CommandFault::fail(Status::BUSY).on(opcode);
        machine.chip(|chip| chip.inject(fault));
        stack.remove_interface(id)?;
        assert_eq!(machine.chip(|chip| chip.clear_faults()), 0, "{opcode:?}");
        assert_eq!(machine.allocations(), allocations, "{opcode:?}");
    }
    Ok(())
}

#[test]
fn damaged_frames_and_packets_harm_nothing() -> Outcome {
    let (mut bed, [a, b]) = stations([SENDER, DATAGRAM]);
    let free = bed[a].link().free_send_buffers();
    let [v4, v6] = flows(&bed, a, b);
    assert_eq!(
        exchange(&mut bed, a, b, &[v4.udp(b"1"), v6.udp(b"2")]).len(),
        2
    );
    let lease = [
        &[1, 1, 6][..],
        &[0; 233],
        &[99, 130, 83, 99, 61, 2, 1, 1, 255],
    ]
    .concat();
    let mut samples = bed[b].resolutions.clone();
    samples.extend([(68, 67), (67, 68)].map(|ports| Flow { ports, ..v4 }.udp(&lease)));
    for flow in [v4, v6] {
        samples.push(flow.tcp(0x02, (1, 1), &[2, 4, 0xff, 0xff], &[]));
        samples.push(flow.tcp(0x10, (1, 1), &[], &[0; 3000]));
        samples.push(flow.udp_of(3000));
        samples.push(flow.ip(
            2.into(),
            &[0x22, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0, 239, 0, 0, 1],
        ));
    }
    // Only the interfaces are on trial, not the stations' parsers.
    (bed[a].reads, bed[b].reads) = (false, false);
    let mut random = fastrand::Rng::with_seed(1);
    let mut on_wire = random.fork();
    let damage = Fault::rewrite(move |packet| {
        let length = packet.parse().unwrap().1.len();
        packet.payload_mut(length)[on_wire.usize(..length.min(100))] = on_wire.u8(..);
    });
    let is_data = |it: &tavor_sim::fabric::Sighting<'_>| {
        [0x0800, 0x0806, 0x86dd]
            .iter()
            .any(|&kind| is_datagram(it, kind))
    };
    bed.fabric().inject(damage.when(is_data).rate(0.5));
    for _ in 0..5000 {
        let mut frame = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(..3) {
            let at = random.usize(12..frame.len().min(100));
            frame[at] = random.u8(..);
        }
        if random.u8(..8) == 0 {
            frame.truncate(random.usize(..frame.len()));
        }
        let _ = bed[a].send(&frame);
        bed.run_for(Duration::from_millis(20));
        for id in [a, b] {
            while let Some(frame) = bed[id].link().receive() {
                bed[id].link().release(frame);
            }
        }
    }
    assert!(bed[a].link().counters().dropped(Loss::MalformedFrame) > 0);
    assert!(bed[b].link().counters().dropped(Loss::MalformedPacket) > 0);
    bed.run_until(MINUTE, |bed| bed[a].link().free_send_buffers() == free)?;
    Ok(bed.finish()?)
}
