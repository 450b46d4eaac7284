//! Bring-up, halting and recovery.

use tavor_hca::hw::control::{Catastrophe, EqNumber, Opcode};
use tavor_hca::{Cq, Device, Error, Pool, Profile, Qp, Resource, Srq};
use tavor_ib::verbs::{Event, QpCapacity, QpConfig, Service, SrqConfig};
use tavor_ib::{Duration, Mtu, PortNumber, PortState};
use tavor_sim::chip::{Chip, CommandFault, Part};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Testbed, VerbsHost};
use tavor_sim::machine::{Machine, MachineConfig};

use crate::node::{
    Node, assert_clean, assert_messages, awkward, finish, lone_machine, nodes, pair, reliable,
};

fn exchange(a: &mut Node, b: &mut Node) {
    let (sender, receiver) = reliable(a, b, 1);
    b.receive(receiver, [1]);
    a.send(sender, [1]);
    assert_messages(&b.completions(), [1]);
    assert_messages(&a.completions(), [1]);
}

/// Brings `machine` up again, beside a node that keeps running.
fn reboot(machine: Machine, other: &mut Node) -> Node {
    let mut node = Node::new(
        Device::bring_up(machine.platform(), &Profile::DEFAULT).unwrap(),
        machine,
    );
    for _ in 0..400 {
        node.events();
        other.events();
    }
    let port = node.hca.query_port(PortNumber::ONE).unwrap();
    assert_eq!(port.state, PortState::Active);
    node.path.lid = port.lid;
    node
}

#[test]
fn both_parts_work_wherever_their_memory_is() {
    for (part, number, mtu) in [
        (Part::Mt23108, 23108, Mtu::Bytes1024),
        (Part::Mt25208, 25208, Mtu::Bytes2048),
    ] {
        for (hidden, above_4_gib) in [(false, false), (true, false), (false, true), (true, true)] {
            let mut config = MachineConfig { part, ..awkward() };
            (config.ddr.hidden, config.ddr.above_4_gib) = (hidden, above_4_gib);
            let [mut a, mut b] = nodes(&config, &Profile::TINY);
            let info = a.hca.info();
            assert_eq!(
                (info.part, info.ddr_hidden, a.group.limits().preferred_mtu),
                (number, hidden, mtu)
            );
            exchange(&mut a, &mut b);
            finish([a, b]);
        }
    }
}

#[test]
fn the_memory_needed_is_known_beforehand() {
    let machine = lone_machine(&awkward());
    // The machine counts exact bytes, and the figures allow for each allocation being whole pages.
    let mut counted = (0, 0);
    let mut check = |expected: usize| {
        let now = (machine.allocated_bytes(), machine.allocations());
        let (bytes, allocations) = (now.0 - counted.0, now.1 - counted.1);
        assert!(
            (bytes..bytes + 4096 * allocations).contains(&expected),
            "{expected} for {bytes}"
        );
        counted = now;
    };
    let Device { mut hca, mut group } =
        Device::bring_up(machine.platform(), &Profile::DEFAULT).unwrap();
    check(Profile::DEFAULT.memory());
    let cq = group.create_cq(&mut hca, 1000).unwrap();
    check(Cq::memory(1000));
    let capacity = QpCapacity {
        gather: 5,
        ..QpCapacity::new(300, 200)
    };
    group
        .create_qp(&mut hca, &QpConfig::new(Service::Ud, cq, capacity))
        .unwrap();
    check(Qp::memory(Service::Ud, &capacity));
    let config = SrqConfig {
        receives: 500,
        scatter: 4,
    };
    group.create_srq(&mut hca, &config).unwrap();
    check(Srq::memory(&config));
    group.create_pool(&mut hca, 2100, 64).unwrap();
    check(Pool::memory(2100, 64));
    assert!(
        Profile::TINY.memory() <= 80 << 10,
        "{}",
        Profile::TINY.memory()
    );
}

#[test]
fn a_profile_that_the_card_cannot_hold_is_refused_by_name() {
    let machine = lone_machine(&awkward());
    let base = Profile::DEFAULT;
    for (profile, resource) in [
        (Profile { ports: 0, ..base }, Resource::Ports),
        (
            Profile {
                qps: u16::MAX,
                ..base
            },
            Resource::Qps,
        ),
        (Profile { srqs: 1000, ..base }, Resource::Srqs),
        (
            Profile {
                regions: u16::MAX,
                ..base
            },
            Resource::Regions,
        ),
        (Profile { reads: 3, ..base }, Resource::Reads),
        (Profile { mads: 0, ..base }, Resource::Mads),
        (
            Profile {
                multicast_groups: u16::MAX,
                ..base
            },
            Resource::MulticastGroups,
        ),
        (
            Profile {
                registered_mebibytes: 1 << 16,
                ..base
            },
            Resource::TableBytes,
        ),
    ] {
        let refused = Device::bring_up(machine.platform(), &profile).unwrap_err();
        assert_eq!(refused.error, Error::Profile(resource));
        assert_clean(&machine);
    }
}

#[test]
fn the_default_profile_works_on_a_card_with_shallow_queues() {
    let mut config = awkward();
    (config.limits.log_queue_depth, config.limits.log_cq_entries) = (4, 6);
    let mut bed = Testbed::new(Fabric::builder().places(1).build().unwrap());
    let host = VerbsHost::boot(bed.machine(&config).unwrap(), &Profile::DEFAULT);
    bed.add(host.unwrap());
    bed.run_until_up().unwrap();
    bed.finish().unwrap();
}

#[test]
fn ten_thousand_queue_pairs_can_be_in_use() {
    let profile = Profile {
        qps: 10_000,
        ..Profile::DEFAULT
    };
    let [mut node] = nodes(&MachineConfig::default(), &profile);
    let config = QpConfig::new(Service::Rc, node.cq, QpCapacity::new(1, 1));
    let qps: Vec<_> = (0..10_000)
        .map(|_| node.group.create_qp(&mut node.hca, &config).unwrap())
        .collect();
    assert_eq!(
        node.group.create_qp(&mut node.hca, &config),
        Err(Error::Exhausted(Resource::Qps))
    );
    for (tag, &(qp, qpn)) in (0..).zip(&qps) {
        node.ready(qp, node.path, qpn);
        node.receive(qp, [tag]);
        node.send(qp, [tag]);
        node.machine.fabric().delay(Duration::from_micros(50));
        assert_messages(&node.take(node.cq, 9), [tag, tag]);
    }
    node.finish();
}

#[test]
fn slow_commands_succeed_and_a_dead_one_is_a_bounded_error() {
    let machine = lone_machine(&awkward());
    machine
        .chip(|chip| chip.inject(CommandFault::slow(Duration::from_secs(5)).on(Opcode::INIT_HCA)));
    Device::bring_up(machine.platform(), &Profile::TINY)
        .unwrap()
        .shut_down()
        .unwrap();

    machine.chip(|chip| chip.inject(CommandFault::stall().on(Opcode::SYS_EN)));
    let start = machine.fabric().lock().now();
    let refused = Device::bring_up(machine.platform(), &Profile::TINY).unwrap_err();
    assert_eq!(refused.error, Error::Timeout(Opcode::SYS_EN));
    assert_eq!((machine.fabric().lock().now() - start).as_secs(), 61);
    assert_clean(&machine);
    Device::bring_up(refused.returned, &Profile::TINY)
        .unwrap()
        .shut_down()
        .unwrap();
    assert_clean(&machine);
}

#[test]
fn a_card_that_an_earlier_boot_left_running_comes_up() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 8);
    b.receive(receiver, 0..8);
    a.send(sender, 0..8);
    let mut again = reboot(b.machine.clone(), &mut a);
    a.destroy(sender);
    exchange(&mut a, &mut again);
    assert_eq!(again.machine.take_violations(), []);
    a.finish();
}

#[test]
fn shutting_down_under_traffic_stops_dma_before_memory_is_freed() {
    let [mut a, mut b] = pair();
    let (sender, receiver) = reliable(&mut a, &mut b, 64);
    b.receive(receiver, 0..64);
    a.send(sender, 0..64);
    b.hca.halt();
    assert_eq!(
        (b.hca.fault(), b.events(), b.hca.poll_at()),
        (Some(Error::Halted), vec![], None)
    );
    assert_eq!(b.group.create_cq(&mut b.hca, 1), Err(Error::Halted));
    let machine = b.machine.clone();
    b.finish();
    machine.fabric().delay(Duration::from_secs(1));
    assert_clean(&machine);
    a.finish();
}

#[test]
fn a_failed_card_is_noticed_gives_everything_back_and_can_start_again() {
    type Mishap = fn(&mut Chip);
    let mishaps: [(Mishap, Error); 3] = [
        (
            |chip| chip.fail(Catastrophe::DDR),
            Error::Catastrophe(Catastrophe::DDR),
        ),
        (|chip| chip.overflow_eq(EqNumber(2)), Error::EventsLost),
        (|chip| chip.remove(), Error::Vanished),
    ];
    for (mishap, fault) in mishaps {
        let [mut a, mut b] = pair();
        let (_, receiver) = reliable(&mut a, &mut b, 8);
        b.receive(receiver, 0..8);
        b.machine.chip(mishap);
        b.machine.fabric().delay(b.hca.poll_at().unwrap() - b.now());
        assert_eq!(
            (b.events(), b.hca.fault()),
            (vec![Event::DeviceFatal], Some(fault))
        );
        assert_eq!(b.hca.query_port(PortNumber::ONE), Err(fault));
        let machine = b.machine.clone();
        b.finish();
        if fault == Error::Vanished {
            assert_eq!(
                Device::bring_up(machine.platform(), &Profile::TINY)
                    .unwrap_err()
                    .error,
                fault
            );
        } else {
            let mut again = reboot(machine, &mut a);
            exchange(&mut a, &mut again);
            again.finish();
        }
        a.finish();
    }
}

#[test]
fn a_command_that_never_ends_halts_a_running_card() {
    let [a, mut b] = pair();
    b.machine
        .chip(|chip| chip.inject(CommandFault::stall().on(Opcode::SW2HW_CQ)));
    assert_eq!(
        b.group.create_cq(&mut b.hca, 1),
        Err(Error::Timeout(Opcode::SW2HW_CQ))
    );
    assert_eq!(b.events(), [Event::DeviceFatal]);
    finish([a, b]);
}
