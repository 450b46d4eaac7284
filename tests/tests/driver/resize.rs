//! Resizing a completion queue.

use tavor_hca::boundary::{CqRequest, Privileged, Purpose};
use tavor_hca::hw::control::{Opcode, Status};
use tavor_hca::{Error, GroupProfile, Profile};
use tavor_ib::verbs::QpCapacity;
use tavor_sim::chip::CommandFault;
use tavor_sim::machine::MachineConfig;
use zerocopy::{FromBytes, IntoBytes};

use crate::completions::{deliver, receiving_into};
use crate::node::{Node, assert_messages, awkward, finish, nodes, pair};
use crate::proxy::Proxy;

type Tamper = Box<dyn Fn(&mut Vec<u8>)>;

/// One resize from `from` entries to `to`, with the consumer at `start` and `waiting` entries.
/// After the step numbered `busy`, a completion is taken and another comes.
fn resize_once([a, b]: &mut [Node; 2], [from, to]: [u32; 2], start: u64, waiting: u64, busy: u8) {
    let qps = receiving_into(a, b, from);
    let (cq, mut next) = (b.cq, 0);
    for tag in 0..start {
        deliver(a, b, qps, &mut next, 1);
        assert_messages(&b.completions(), [tag]);
    }
    let first = next;
    deliver(a, b, qps, &mut next, waiting);
    let mut done = Vec::new();
    let mut step = |number, b: &mut Node| {
        if number == busy {
            let taken = b.take(cq, 1);
            deliver(
                a,
                b,
                qps,
                &mut next,
                u64::from(!taken.is_empty() || waiting == 0),
            );
            done.extend(taken);
        }
    };

    let fits = waiting <= to.into();
    match b
        .group
        .prepare_resize(&mut Proxy::faithful(&mut b.hca), cq, to)
    {
        Ok(mut resize) => {
            assert!(fits);
            step(1, b);
            resize.call(&mut Proxy::faithful(&mut b.hca)).unwrap();
            step(2, b);
            b.group
                .finish_resize(&mut Proxy::faithful(&mut b.hca), resize)
                .unwrap();
            step(3, b);
        }
        Err(error) => assert_eq!((error, fits), (Error::TooManyEntries, false)),
    }
    let capacity = if fits { to } else { from };
    assert_eq!(b.group.capacity(cq), Ok(capacity));
    done.extend(b.completions());
    // The card and the driver must still agree on how full it is.
    for _ in 0..2 {
        deliver(a, b, qps, &mut next, capacity.into());
        done.extend(b.completions());
    }
    assert_messages(&done, first..next);
    a.destroy(qps.0);
    b.destroy(qps.1);
    b.group.destroy_cq(&mut b.hca, cq).unwrap();
}

fn resize_everywhere(firmware: [u16; 3]) {
    let mut nodes = nodes(
        &MachineConfig {
            firmware,
            ..awkward()
        },
        &Profile::DEFAULT,
    );
    // Rings of 2, 4 and 8 entries; those for 2 and 4 completions report consumption late.
    for sizes @ [from, _] in [
        [1, 3],
        [3, 1],
        [3, 7],
        [7, 3],
        [7, 1],
        [3, 3],
        [4, 2],
        [2, 4],
    ] {
        for start in 0..u64::from(from + 1).next_power_of_two() {
            for waiting in 0..=from.into() {
                for busy in 0..4 {
                    resize_once(&mut nodes, sizes, start, waiting, busy);
                }
            }
        }
    }
    assert_eq!(nodes[1].events(), []);
    finish(nodes);
}

#[test]
fn nothing_is_lost_at_any_position_when_the_producer_index_carries_on() {
    resize_everywhere([3, 5, 0]);
}

#[test]
fn nothing_is_lost_at_any_position_on_older_firmware() {
    resize_everywhere([2, 0, 0]);
}

/// The model takes either form from any firmware, so only its trace tells them apart.
#[test]
fn the_form_of_the_command_follows_the_firmware() {
    for (firmware, form) in [([2, 9, 9], "op 0: OK"), ([3, 0, 0], "op 1: OK")] {
        let config = MachineConfig {
            firmware,
            ..awkward()
        };
        let [mut node] = nodes(&config, &Profile::DEFAULT);
        let (sender, lines) = std::sync::mpsc::channel();
        let trace = move |line: &str| sender.send(line.to_owned()).unwrap();
        node.machine
            .chip(|chip| chip.set_trace(Some(Box::new(trace))));
        node.group.resize_cq(&mut node.hca, node.cq, 8).unwrap();
        let resizes: Vec<_> = lines
            .try_iter()
            .filter(|it| it.contains("RESIZE_CQ"))
            .collect();
        std::assert_matches!(&resizes[..], [line] if line.ends_with(form),
            "{resizes:?}"
        );
        node.finish();
    }
}

#[test]
fn traffic_flows_through_a_run_of_resizes() {
    let [mut a, mut b] = pair();
    b.cq = b.group.create_cq(&mut b.hca, 32).unwrap();
    let (sender, receiver) = crate::node::connect(
        &mut a,
        &mut b,
        tavor_ib::verbs::Service::Rc,
        QpCapacity::new(32, 32),
    );
    let (mut random, mut done, mut next) = (fastrand::Rng::with_seed(2), Vec::new(), 0);
    for _ in 0..200 {
        // Nothing settles here: these arrive as the commands run.
        let count = random.u64(..=24 - (next - done.len() as u64)).min(8);
        a.take(a.cq, usize::MAX);
        b.receive(receiver, next..next + count);
        a.send(sender, next..next + count);
        next += count;
        b.group
            .resize_cq(&mut b.hca, b.cq, random.u32(24..300))
            .unwrap();
        done.extend(b.take(b.cq, random.usize(..8)));
    }
    done.extend(b.completions());
    assert_messages(&done, 0..next);
    finish([a, b]);
}

#[test]
fn a_resize_that_the_card_refuses_changes_nothing() {
    let [mut a, mut b] = pair();
    let qps = receiving_into(&mut a, &mut b, 4);
    deliver(&mut a, &mut b, qps, &mut 0, 3);
    let (before, status) = (b.machine.allocations(), Status::INTERNAL_ERROR);
    b.machine
        .chip(|chip| chip.inject(CommandFault::fail(status).on(Opcode::RESIZE_CQ)));
    let opcode = Opcode::RESIZE_CQ;
    assert_eq!(
        b.group.resize_cq(&mut b.hca, b.cq, 64),
        Err(Error::Command { opcode, status })
    );
    assert_eq!(
        b.group.resize_cq(&mut b.hca, b.cq, 1 << 17),
        Err(Error::TooManyEntries)
    );

    // One more completion comes between the steps, and the card finds that they do not fit.
    let mut outgrown = b.group.prepare_resize(&mut b.hca, b.cq, 3).unwrap();
    deliver(&mut a, &mut b, qps, &mut 3, 1);
    assert_eq!(outgrown.call(&mut b.hca), Err(Error::TooManyEntries));
    b.group.finish_resize(&mut b.hca, outgrown).unwrap();

    let uncalled = b.group.prepare_resize(&mut b.hca, b.cq, 64).unwrap();
    assert_eq!(b.group.resize_cq(&mut b.hca, b.cq, 8), Err(Error::InUse));
    let uncalled = a
        .group
        .finish_resize(&mut a.hca, uncalled)
        .unwrap_err()
        .returned;
    b.group.finish_resize(&mut b.hca, uncalled).unwrap();

    assert_eq!(
        (b.group.capacity(b.cq), b.machine.allocations()),
        (Ok(4), before)
    );
    assert_messages(&b.completions(), 0..4);
    finish([a, b]);
}

#[test]
fn a_private_buffer_that_is_not_right_is_refused_before_any_command() {
    let profile = Profile {
        cqs: 8,
        ..Profile::DEFAULT
    };
    let machine = crate::node::lone_machine(&awkward());
    let mut hca = tavor_hca::Hca::bring_up(machine.platform(), &profile).unwrap();
    let share = GroupProfile {
        qps: 0,
        cqs: 4,
        srqs: 0,
    };
    let [mut mine, mut theirs] = [(); 2].map(|()| hca.open_group(&share).unwrap());
    let cq = mine.create_cq(&mut hca, 8).unwrap();
    let their_cq = theirs.create_cq(&mut hca, 8).unwrap();
    let their_number = theirs.cq_number(their_cq).unwrap().get();
    let mut allocate = |group, purpose| hca.allocate(group, purpose, 4096, 0).unwrap().key.0;
    let their_memory = allocate(theirs.id(), Purpose::Completions);
    let my_requests = allocate(mine.id(), Purpose::Requests);
    let edit = |change: Box<dyn Fn(&mut CqRequest)>| -> Tamper {
        Box::new(move |bytes| {
            let mut request = CqRequest::read_from_bytes(bytes).unwrap();
            change(&mut request);
            bytes.copy_from_slice(request.as_bytes());
        })
    };
    let length = |length: usize| Box::new(move |bytes: &mut Vec<u8>| bytes.resize(length, 0));
    let cases = [
        (
            edit(Box::new(move |it| it.number = their_number)),
            Error::InvalidHandle,
        ),
        (edit(Box::new(|it| it.number += 1)), Error::InvalidHandle),
        (
            edit(Box::new(move |it| it.memory = their_memory)),
            Error::InvalidHandle,
        ),
        (
            edit(Box::new(move |it| it.memory = my_requests)),
            Error::InvalidHandle,
        ),
        (
            edit(Box::new(|it| it.log_size = 10)),
            Error::InvalidArgument,
        ),
        (edit(Box::new(|it| it.log_size = 40)), Error::TooManyEntries),
        (length(0), Error::WrongLength),
        (length(size_of::<CqRequest>() - 4), Error::WrongLength),
        (length(size_of::<CqRequest>() + 4), Error::WrongLength),
    ];

    let mut resize = mine.prepare_resize(&mut hca, cq, 16).unwrap();
    let before = machine.chip(|chip| chip.counts().commands);
    for (tamper, error) in cases {
        assert_eq!(
            resize.call(&mut Proxy::tampering(&mut hca, &tamper)),
            Err(error)
        );
    }
    assert_eq!(machine.chip(|chip| chip.counts().commands), before);
    resize.call(&mut Proxy::faithful(&mut hca)).unwrap();
    mine.finish_resize(&mut hca, resize).unwrap();
    assert_eq!(mine.capacity(cq), Ok(16));
    assert_eq!(machine.take_violations(), []);
}
