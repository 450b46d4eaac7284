//! Arming, interrupts and resizing.

use tavor_hca::hw::control::register::{self, CLEAR_ECR, CLEAR_INTERRUPT, ECR, HCR, MSIX_PENDING};
use tavor_hca::hw::control::{
    AdapterInfo, CqContext, EqContext, Eqe, Opcode, ResizeCq, Status, op,
};
use tavor_hca::hw::queue::{CqCommand, Doorbell, EqCommand};
use tavor_sim::chip::Bar;

use crate::card::*;
use crate::setup::pair;

const COMPLETION: [Eqe; 1] = [Eqe::Completion(CQ)];

pub(crate) fn complete(card: &mut Card, count: usize) {
    (0..count).for_each(|_| card.post(&[Work::write(DATA, 1)]));
    card.step();
}

fn arm(card: &Card, command: CqCommand) {
    card.ring(Doorbell::Cq(CQ, command));
}

fn disarm(card: &Card) {
    card.ring(Doorbell::Eq(EQ, EqCommand::DisarmCq(CQ)));
}

#[test]
fn a_fired_queue_is_silent_until_its_handler_disarms_it() {
    let [mut a, _b] = pair();
    arm(&a, CqCommand::Arm(None));
    complete(&mut a, 2);
    assert_eq!(a.events(), COMPLETION);
    arm(&a, CqCommand::Arm(None));
    assert_eq!(a.events(), []);
    disarm(&a);
    assert_eq!(a.events(), COMPLETION);
}

#[test]
fn arming_counts_from_the_index_or_number_given() {
    let [mut a, _b] = pair();
    complete(&mut a, 2);
    arm(&a, CqCommand::Arm(Some(1)));
    assert_eq!(a.events(), []);
    arm(&a, CqCommand::Arm(Some(0)));
    assert_eq!(a.events(), COMPLETION);
    disarm(&a);

    arm(&a, CqCommand::ArmAfter(4));
    complete(&mut a, 1);
    assert_eq!(a.events(), []);
    complete(&mut a, 1);
    assert_eq!(a.events(), COMPLETION);
}

#[test]
fn the_line_stays_up_until_cleared_and_arming_misses_nothing() {
    let [mut a, _b] = pair();
    a.command(Opcode::QUERY_ADAPTER, 0, &());
    let pin = register::bit(CLEAR_INTERRUPT, a.get::<AdapterInfo>(MAILBOX).interrupt_pin);
    arm(&a, CqCommand::Arm(None));
    complete(&mut a, 1);
    assert!(!a.host().line);
    a.ring(Doorbell::Eq(EQ, EqCommand::Arm));
    assert_eq!(a.register(ECR + 4), 1 << EQ);
    a.set_register(CLEAR_ECR + 4, 1 << EQ);
    assert!(a.host().line && a.register(ECR + 4) == 0);
    a.set_register(pin.0, pin.1);
    assert_eq!(a.events(), COMPLETION);
    a.ring(Doorbell::Eq(EQ, EqCommand::Arm));
    assert!(!a.host().line);
}

#[test]
fn a_masked_message_waits_until_it_is_unmasked() {
    const VECTOR: u64 = register::MSIX_TABLE as u64 + 16 * 3;
    let [mut a, _b] = pair();
    a.command(Opcode::HW2SW_EQ, EQ.into(), &());
    let mut eq: EqContext = a.get(MAILBOX);
    eq.interrupt = EqContext::MESSAGE + 3;
    a.command(Opcode::SW2HW_EQ, EQ.into(), &eq);
    a.chip(|chip| {
        chip.config_write(0x43, &[0x80]);
        chip.bar_write(Bar::Registers, VECTOR, &0x1_fee0_0000u64.to_le_bytes());
        chip.bar_write(Bar::Registers, VECTOR + 8, &0x41u32.to_le_bytes());
    });
    a.ring(Doorbell::Eq(EQ, EqCommand::ArmAlways));
    arm(&a, CqCommand::Arm(None));
    complete(&mut a, 1);
    assert!(a.host().messages.is_empty() && a.register(MSIX_PENDING).swap_bytes() == 1 << 3);
    a.set_register(VECTOR as usize + 12, 0);
    assert_eq!(a.host().messages, [(0x1_fee0_0000, 0x41)]);
    assert!(!a.host().line);
}

/// Six entries from index 60 of 64, moved to a ring of 128.
#[test]
fn each_form_of_resize_places_the_indices_in_its_own_way() {
    for (form, indices, result) in [
        (op::RESIZE_IN_PLACE, (124, 2), 0),
        (op::RESIZE_LEGACY, (0, 6), 6),
    ] {
        let [mut a, _b] = pair();
        complete(&mut a, 60);
        a.poll();
        complete(&mut a, 6);
        let resize = |log_entries| {
            let mut to = ResizeCq::default();
            (to.start, to.key) = (DATA.into(), KEY.into());
            to.shape.set_log_entries(log_entries);
            a.try_command((Opcode::RESIZE_CQ, form), CQ.get(), &to)
                .unwrap()
        };
        assert_eq!([2, 7].map(resize), [Status::CQ_TOO_FULL, Status::OK]);
        assert_eq!(a.register(HCR + 0x0c), result);
        a.command(Opcode::QUERY_CQ, CQ.get(), &());
        let cq: CqContext = a.get(MAILBOX);
        assert_eq!((cq.consumer.get(), cq.producer.get()), indices);
    }
}
