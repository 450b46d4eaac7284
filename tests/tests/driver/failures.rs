//! Each command and each allocation failing in turn.

use tavor_hca::hw::control::Status;
use tavor_hca::{Buffer, Device, Error, GroupProfile, Profile, Refused, Region};
use tavor_ib::verbs::{
    Pool as _, QpCapacity, QpConfig, Region as _, RemoteAccess, Service, SrqConfig,
};
use tavor_ib::{Gid, Guid, Qpn};
use tavor_sim::chip::CommandFault;
use tavor_sim::machine::{Machine, MachineMapping};

use crate::node::{Node, assert_clean, awkward, lone_machine, toward};

const STATUS: Status = Status::INTERNAL_ERROR;

/// Runs `attempt` with its first allocation failing, then its second, and so on until it succeeds,
/// and then the same with each of its commands. A failure that is reported must leave nothing
/// allocated. `undo` takes what a success made.
///
/// Returns how many allocations and commands there were, and how many of the commands could fail
/// without `attempt` failing.
#[track_caller]
fn fail_in_turn<S, T>(
    machine: &Machine,
    state: &mut S,
    mut attempt: impl FnMut(&mut S) -> Result<T, Error>,
    mut undo: impl FnMut(&mut S, T),
) -> [usize; 3] {
    // Gives the error if any, whether a command fault was left over, and the allocations kept.
    let mut run = || {
        let before = machine.allocations();
        let outcome = attempt(state);
        machine.fail_allocation_after(None);
        let unstruck = machine.chip(|chip| chip.clear_faults()) != 0;
        let outcome = outcome.map(|made| undo(state, made));
        assert_eq!(machine.take_violations(), []);
        (outcome, unstruck, machine.allocations() - before)
    };
    let [mut allocations, mut commands, mut swallowed] = [0; 3];
    loop {
        machine.fail_allocation_after(Some(allocations));
        match run() {
            (Ok(()), _, 0) => break,
            (Err(Error::OutOfMemory), _, 0) => allocations += 1,
            other => panic!("allocation {allocations}: {other:?}"),
        }
    }
    loop {
        machine.chip(|chip| chip.inject(CommandFault::fail(STATUS).after(commands as u64)));
        match run() {
            (Ok(()), true, 0) => return [allocations, commands, swallowed],
            // Memory that the card will not let go of stays until its group is closed.
            (Ok(()), false, 0 | 1) => swallowed += 1,
            (Err(Error::Command { status: STATUS, .. }), false, 0) => {}
            other => panic!("command {commands}: {other:?}"),
        }
        commands += 1;
    }
}

#[test]
fn bring_up_survives_any_one_failure() {
    let machine = lone_machine(&awkward());
    let attempt =
        |_: &mut ()| Device::bring_up(machine.platform(), &Profile::DEFAULT).map_err(|it| it.error);
    let counts = fail_in_turn(&machine, &mut (), attempt, |(), device| {
        drop(device.shut_down().unwrap())
    });
    assert!(
        counts[0] >= 15 && counts[1] >= 40 && counts[2] == 0,
        "{counts:?}"
    );
    assert_clean(&machine);
}

#[test]
fn shutting_down_frees_everything_whichever_command_fails() {
    let machine = lone_machine(&awkward());
    for spared in 0..4 {
        let device = Device::bring_up(machine.platform(), &Profile::DEFAULT).unwrap();
        machine.chip(|chip| chip.inject(CommandFault::fail(STATUS).after(spared)));
        device.shut_down().unwrap();
        assert_eq!(machine.chip(|chip| chip.clear_faults()), 0);
        assert_clean(&machine);
    }
}

/// The profile has room for only one more of each thing, so a number that leaked would be missed.
fn cramped() -> (Machine, Node) {
    let machine = lone_machine(&awkward());
    let profile = Profile {
        groups: 2,
        qps: 1,
        cqs: 2,
        regions: 2,
        registered_mebibytes: 6,
        ..Profile::TINY
    };
    let device = Device::bring_up(machine.platform(), &profile).unwrap();
    (machine.clone(), Node::new(device, machine))
}

#[test]
fn making_a_queue_survives_any_one_failure() {
    let (machine, mut node) = cramped();
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.create_cq(&mut it.hca, 8),
        |it, cq| it.group.destroy_cq(&mut it.hca, cq).unwrap(),
    );
    assert_eq!(counts, [1, 3, 0]);
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| {
            it.group.create_srq(
                &mut it.hca,
                &SrqConfig {
                    receives: 8,
                    scatter: 1,
                },
            )
        },
        |it, srq| it.group.destroy_srq(&mut it.hca, srq, |_, _| ()).unwrap(),
    );
    assert_eq!(counts, [2, 3, 0]);
    let config = QpConfig::new(Service::Ud, node.cq, QpCapacity::new(8, 8));
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.create_qp(&mut it.hca, &config),
        |it, (qp, _)| drop(it.destroy(qp)),
    );
    assert_eq!(counts, [2, 2, 0]);
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| {
            it.hca.open_group(&GroupProfile {
                qps: 0,
                cqs: 0,
                srqs: 0,
            })
        },
        |it, group| it.hca.close_group(group).unwrap(),
    );
    assert_eq!(counts, [1, 0, 0]);
    node.finish();
}

#[test]
fn changing_a_queue_survives_any_one_failure() {
    let (machine, mut node) = cramped();
    let (qp, _) = node.qp(&QpConfig::new(Service::Ud, node.cq, QpCapacity::new(8, 8)));
    let ready = |it: &mut Node| {
        it.group.reset_qp(&mut it.hca, qp, |_, _| ())?;
        it.group
            .make_ready(&mut it.hca, qp, &toward(it.path, Qpn::new(0)))
    };
    let counts = fail_in_turn(&machine, &mut node, ready, |_, ()| ());
    assert_eq!(counts, [0, 4, 0]);
    let gid = Gid::new(0xff12 << 48, Guid(1));
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.attach_multicast(&mut it.hca, qp, gid),
        |it, ()| it.group.detach_multicast(&mut it.hca, qp, gid).unwrap(),
    );
    assert_eq!(counts, [0, 3, 0]);
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.resize_cq(&mut it.hca, it.cq, 64),
        |_, ()| (),
    );
    // A resize succeeds even if the card will not let go of the old ring.
    assert_eq!(counts, [1, 4, 1]);
    node.finish();
}

fn take_back(node: &mut Node, refused: Refused<Buffer>) -> Error {
    node.pool.put(refused.returned).unwrap();
    refused.error
}

fn grant(node: &mut Node, room: u32) -> Result<Region<MachineMapping>, Error> {
    let part = node.part(b"x");
    node.group
        .grant_remappable(&mut node.hca, part, RemoteAccess::ALL, room)
        .map_err(|refused| take_back(node, refused))
}

fn revoke(node: &mut Node, region: Region<MachineMapping>) {
    let buffer = node.group.revoke(&mut node.hca, region).unwrap();
    node.pool.put(buffer).unwrap();
}

#[test]
fn registering_memory_survives_any_one_failure() {
    let (machine, mut node) = cramped();
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.create_pool(&mut it.hca, 1 << 20, 5),
        |it, pool| it.group.destroy_pool(&mut it.hca, pool).unwrap(),
    );
    assert_eq!(counts, [2, 4, 0]);
    for room in [0, 4096] {
        let counts = fail_in_turn(&machine, &mut node, |it| grant(it, room), revoke);
        assert_eq!(counts, [0, 2, 0]);
    }
    let mut region = grant(&mut node, 4096).unwrap();
    let remap = |it: &mut Node| {
        let (part, former) = (it.part(b"y"), region.remote());
        let moved = it.group.remap(&mut it.hca, &mut region, part);
        assert_eq!(moved.is_err(), region.remote() == former);
        moved.map_err(|refused| take_back(it, refused))
    };
    let counts = fail_in_turn(&machine, &mut node, remap, |it, former| {
        it.pool.put(former).unwrap()
    });
    assert_eq!(counts, [0, 1, 0]);
    revoke(&mut node, region);
    let counts = fail_in_turn(
        &machine,
        &mut node,
        |it| it.group.create_window(&mut it.hca),
        |it, window| it.group.destroy_window(&mut it.hca, window).unwrap(),
    );
    assert_eq!(counts, [0, 1, 0]);
    node.finish();
}

#[test]
fn nothing_comes_back_until_the_card_has_let_go_of_it() {
    let (machine, mut node) = cramped();
    let (qp, qpn) = node.qp(&QpConfig::new(Service::Rc, node.cq, QpCapacity::new(8, 8)));
    node.ready(qp, node.path, qpn);
    node.receive(qp, [1]);
    let region = grant(&mut node, 0).unwrap();
    let before = machine.allocations();

    machine.chip(|chip| chip.inject(CommandFault::fail(STATUS).always()));
    let destroyed = node
        .group
        .destroy_qp(&mut node.hca, qp, |_, _| panic!("the card still has it"));
    std::assert_matches!(destroyed, Err(Error::Command { .. }));
    let region = node
        .group
        .revoke(&mut node.hca, region)
        .unwrap_err()
        .returned;
    assert_eq!(machine.allocations(), before);
    machine.chip(|chip| chip.clear_faults());

    assert_eq!(node.destroy(qp), [1]);
    revoke(&mut node, region);
    node.finish();
}
