//! Verbs that their caller leaves half done.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tavor_hca::hw::control::{Opcode, Status};
use tavor_hca::{Error, Profile, Qp, Resize};
use tavor_ib::verbs::{Pool as _, Tag};
use tavor_sim::chip::CommandFault;
use tavor_sim::machine::MachineConfig;

use crate::node::{Node, assert_messages, awkward, finish, nodes, pair, reliable};
use crate::shared::{post, sharing, srq};

/// Sends a message, and waits until it has arrived.
fn pass(a: &mut Node, b: &mut Node, (sender, receiver): (Qp, Qp), tag: u64) {
    b.receive(receiver, [tag]);
    a.send(sender, [tag]);
    a.completions();
}

/// Destroys a queue pair in the middle of a resize from 8 entries to 20, which `step` may call or
/// drop. The other's completions must all stay, in a queue of `capacity`.
fn destroy_in_mid_resize(step: fn(&mut Node, Resize) -> Option<Resize>, capacity: u32) {
    for firmware in [[2, 0, 0], [3, 5, 0]] {
        let config = MachineConfig {
            firmware,
            ..awkward()
        };
        let [mut a, mut b] = nodes(&config, &Profile::DEFAULT);
        b.cq = b.group.create_cq(&mut b.hca, 8).unwrap();
        let [doomed, other] = [(); 2].map(|()| reliable(&mut a, &mut b, 8));
        pass(&mut a, &mut b, other, 0);
        pass(&mut a, &mut b, doomed, 100);
        let resize = b.group.prepare_resize(&mut b.hca, b.cq, 20).unwrap();
        let kept = step(&mut b, resize);
        pass(&mut a, &mut b, doomed, 101);
        pass(&mut a, &mut b, other, 1);

        assert_eq!(b.destroy(doomed.1), [100, 101]);
        assert_eq!(b.group.capacity(b.cq), Ok(capacity));
        pass(&mut a, &mut b, other, 2);
        // A holder that comes late must not disturb the next resize.
        let mut next = b.group.prepare_resize(&mut b.hca, b.cq, 40).unwrap();
        if let Some(mut late) = kept {
            late.call(&mut b.hca).unwrap();
            b.group.finish_resize(&mut b.hca, late).unwrap();
        }
        next.call(&mut b.hca).unwrap();
        b.group.finish_resize(&mut b.hca, next).unwrap();
        assert_eq!(b.group.capacity(b.cq), Ok(40));
        assert_messages(&b.completions(), 0..3);
        finish([a, b]);
    }
}

#[test]
fn a_resize_that_is_dropped_before_its_call_holds_no_queue_pair_back() {
    destroy_in_mid_resize(|_, _| None, 20);
}

#[test]
fn a_resize_that_is_dropped_after_its_call_holds_no_queue_pair_back() {
    let call = |b: &mut Node, mut resize: Resize| {
        resize.call(&mut b.hca).unwrap();
        None
    };
    destroy_in_mid_resize(call, 20);
}

#[test]
fn a_dropped_resize_that_the_card_refuses_is_undone() {
    let refuse = |b: &mut Node, _| {
        let fault = CommandFault::fail(Status::INTERNAL_ERROR).on(Opcode::RESIZE_CQ);
        b.machine.chip(|chip| chip.inject(fault));
        None
    };
    destroy_in_mid_resize(refuse, 8);
}

#[test]
fn a_resize_that_a_destroy_has_finished_still_takes_its_steps() {
    destroy_in_mid_resize(|_, resize| Some(resize), 20);
}

#[test]
fn a_resize_that_is_called_after_the_next_does_not_move_the_card_back() {
    let [mut a, mut b] = pair();
    let [doomed, other] = [(); 2].map(|()| reliable(&mut a, &mut b, 8));
    let mut late = b.group.prepare_resize(&mut b.hca, b.cq, 20).unwrap();
    b.destroy(doomed.1);
    let mut next = b.group.prepare_resize(&mut b.hca, b.cq, 40).unwrap();
    next.call(&mut b.hca).unwrap();
    assert_eq!(late.call(&mut b.hca), Err(Error::InUse));
    for resize in [late, next] {
        b.group.finish_resize(&mut b.hca, resize).unwrap();
    }
    pass(&mut a, &mut b, other, 0);
    assert_messages(&b.completions(), 0..1);
    finish([a, b]);
}

#[test]
fn a_reclaim_that_unwinds_repeats_no_completion_and_loses_no_buffer() {
    let [mut a, mut b] = pair();
    let srq = srq(&mut b, 8, 1);
    let [doomed, other] = [(); 2].map(|()| sharing(&mut a, &mut b, srq));
    post(&mut b, srq, 0..5);
    for (sender, tag) in [other, doomed, other, doomed, other].into_iter().zip(0..) {
        a.send(sender.0, [tag]);
        a.completions();
    }
    let mut reclaimed = Vec::new();
    let reclaim = |buffer, Tag(tag)| {
        b.pool.put(buffer).unwrap();
        reclaimed.push(tag);
        resume_unwind(Box::new(()));
    };
    let reset = || b.group.reset_qp(&mut b.hca, doomed.1, reclaim);
    assert!(catch_unwind(AssertUnwindSafe(reset)).is_err());

    assert_messages(&b.completions(), [0, 2, 4]);
    while let Some((buffer, Tag(tag))) = b.group.drain_shared(srq) {
        b.pool.put(buffer).unwrap();
        reclaimed.push(tag);
    }
    assert_eq!(reclaimed, [1, 3]);
    finish([a, b]);
}
