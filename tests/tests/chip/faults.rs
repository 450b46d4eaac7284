//! The fault hooks, the counts and the trace.

use std::sync::mpsc;

use tavor_hca::hw::control::{
    Catastrophe, EqNumber, Eqe, EventType, FirmwareInfo, Opcode, QueueStatus, Status, register,
};
use tavor_hca::hw::queue::{CqCommand, Doorbell, EqCommand};
use tavor_ib::{Duration, PortNumber, verbs};
use tavor_sim::chip::{Chip, CommandFault};

use crate::card::*;
use crate::notification::complete;
use crate::setup::pair;

fn nop(card: &Card) -> Option<Status> {
    card.try_command((Opcode::NOP, 0), 0, &())
}

fn is_linked(card: &Card) -> bool {
    card.step();
    card.fabric.lock().is_up(card.node.port(PortNumber::ONE))
}

#[test]
fn only_the_chosen_command_fails() {
    let [a, _b] = pair();
    a.chip(|chip| chip.inject(CommandFault::fail(Status::BUSY).on(Opcode::NOP).after(1)));
    a.command(Opcode::SYNC_TPT, 0, &());
    assert_eq!(
        [(); 3].map(|()| nop(&a).unwrap()),
        [Status::OK, Status::BUSY, Status::OK]
    );
    assert_eq!(a.chip(Chip::clear_faults), 0);
}

#[test]
fn a_slow_command_ends_on_time_and_a_stalled_one_needs_a_reset() {
    let [mut a, _b] = pair();
    a.chip(|chip| chip.inject(CommandFault::slow(Duration::from_millis(1500))));
    assert_eq!(nop(&a), None);
    assert_eq!(
        [(); 2].map(|()| (a.settle(), a.status()).1),
        [None, Some(Status::OK)]
    );

    a.chip(|chip| chip.inject(CommandFault::stall()));
    nop(&a);
    a.settle();
    assert_eq!(a.status(), None);
    a.set_register(register::RESET, register::RESET_VALUE);
    assert!(!is_linked(&a));
    a.open();
    assert!(is_linked(&a));
}

#[test]
fn a_lost_interrupt_still_leaves_its_event() {
    let [mut a, _b] = pair();
    a.chip(|chip| chip.lose_interrupts(1));
    a.ring(Doorbell::Eq(EQ, EqCommand::Arm));
    a.ring(Doorbell::Cq(CQ, CqCommand::Arm(None)));
    complete(&mut a, 1);
    assert!(!a.host().line);
    a.ring(Doorbell::Eq(EQ, EqCommand::Arm));
    assert!(a.host().line);
    assert_eq!(a.events(), [Eqe::Completion(CQ)]);
}

#[test]
fn a_catastrophic_error_shows_in_the_buffer_and_stops_the_card() {
    let [mut a, mut b] = pair();
    a.command(Opcode::QUERY_FW, 0, &());
    let buffer = a.get::<FirmwareInfo>(MAILBOX).error_buffer.get() as usize & 0xf_ffff;
    assert_eq!(a.register(buffer), 0);
    a.chip(|chip| chip.fail(Catastrophe::PARITY));
    assert_eq!(a.register(buffer) >> 24, Catastrophe::PARITY.0.into());
    assert_eq!(
        (a.events(), nop(&a)),
        (vec![Eqe::Other(EventType::DEVICE_FATAL)], None)
    );
    complete(&mut b, 1);
    b.settle();
    assert_eq!(b.poll(), [verbs::Status::RetriesExhausted]);

    a.set_register(register::RESET, register::RESET_VALUE);
    assert_eq!((a.register(buffer), nop(&a)), (0, Some(Status::OK)));
}

#[test]
fn a_removed_card_reads_as_all_ones() {
    let [a, _b] = pair();
    a.chip(Chip::remove);
    let mut ids = [0; 4];
    a.chip(|chip| chip.config_read(0, &mut ids));
    a.set_register(register::RESET, register::RESET_VALUE);
    assert_eq!(
        (ids, a.register(register::HCR_COMMAND)),
        ([0xff; 4], u32::MAX)
    );
    assert!(!is_linked(&a));
}

#[test]
fn queues_can_be_made_to_overrun() {
    let [mut a, _b] = pair();
    assert!(a.chip(|chip| chip.overrun_cq(CQ)));
    complete(&mut a, 1);
    a.chip(|chip| chip.overflow_eq(EqNumber(EQ)));
    let expected = [
        Eqe::CqError {
            cq: CQ,
            cause: QueueStatus::OVERRUN,
        },
        Eqe::Qp(EventType::QP_FATAL, QP),
        Eqe::Other(EventType::EQ_OVERFLOW),
    ];
    assert_eq!((a.events(), a.poll()), (expected.into(), vec![]));
}

#[test]
fn overflowing_an_absent_event_queue_is_not_blamed_on_the_driver() {
    let [mut a, _b] = pair();
    a.chip(|chip| chip.overflow_eq(EqNumber(EQ + 1)));
    assert_eq!(a.events(), []);
    a.expect_violations(&[]);
}

#[test]
fn the_counts_and_the_trace_tell_what_a_driver_did() {
    let [mut a, _b] = pair();
    let (sender, lines) = mpsc::channel();
    let before = a.chip(|chip| chip.counts());
    a.chip(|chip| {
        chip.set_trace(Some(Box::new(move |line| {
            sender.send(line.to_owned()).unwrap()
        })))
    });
    nop(&a);
    complete(&mut a, 1);
    let after = a.chip(|chip| chip.counts());
    assert_eq!(
        (
            after.commands - before.commands,
            after.doorbells - before.doorbells
        ),
        (1, 1)
    );
    assert_eq!(after.register_writes - before.register_writes, 8);
    let expected = [
        "command NOP on 0x0, op 0: OK",
        "doorbell on page 2: QP 0x700400 has sends from WQE 0x4000",
        "completion on CQ 0x300080: QP 0x700400 Send WQE 0x4000: opcode 0x08, 1 bytes",
    ];
    assert_eq!(lines.try_iter().collect::<Vec<_>>(), expected);
}
