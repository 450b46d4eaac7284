//! Commands and settings that neither Linux nor our driver uses on this kind of host.

use tavor_hca::hw::control::*;
use tavor_hca::hw::queue::SendOpcode;
use tavor_ib::Lid;
use tavor_ib::verbs::Status::Success;
use zerocopy::big_endian::U32;

use crate::card::*;
use crate::setup::{DDR, FIRST_PSN, MTTS, TO_READY, cards, context, layout, pair, region};

#[test]
fn the_limits_are_a_real_cards() {
    let [a, _b] = cards(0);
    a.command(Opcode::QUERY_DEV_LIM, 0, &());
    let words = [0x10, 0x14, 0x18, 0x34, 0x44, 0x48].map(|at| a.get::<U32>(MAILBOX + at).get());
    assert_eq!(
        words,
        [
            0x1010_0a18,
            0x600a_0000,
            0x0011_0718,
            0x000f_4382,
            0x0037_0347,
            0x1003_000c
        ]
    );
}

#[test]
fn queries_give_back_what_was_given() {
    let [a, _b] = cards(0);
    a.command(Opcode::QUERY_HCA, 0, &());
    assert_eq!(a.get::<InitHca>(MAILBOX), layout());
    a.command(Opcode::QUERY_MPT, KEY & 0xff, &());
    assert_eq!(a.get::<Mpt>(MAILBOX), region(KEY, 0, u64::MAX));
    a.command(Opcode::QUERY_EQ, EQ.into(), &());
    assert_eq!(a.get::<EqContext>(MAILBOX).start, EQ_AT);

    let mailbox = [DDR + MTTS, 0, 0x5001, 0x7001].map(u64::to_be_bytes);
    a.command(Opcode::WRITE_MTT, 2, &mailbox);
    a.put(MAILBOX, &[0u8; 32]);
    a.issue(
        CommandWord::new().with_opcode(Opcode::READ_MTT),
        2,
        DDR + MTTS,
    );
    a.step();
    assert_eq!(a.get::<[[u8; 8]; 4]>(MAILBOX), mailbox);
}

#[test]
fn a_nop_completes_in_its_turn_and_sends_nothing() {
    let [mut a, b] = pair();
    let requests = b.watch();
    a.lose(1, |_| true);
    a.post(&[Work::write(DATA, 1), Work(SendOpcode::Nop, Vec::new())]);
    a.step();
    assert_eq!(a.poll(), []);
    a.settle();
    assert_eq!(a.poll(), [Success; 2]);
    let psns: Vec<_> = requests.try_iter().map(|sent| sent.bth.psn()).collect();
    assert_eq!(psns, [FIRST_PSN; 2]);
}

#[test]
fn atomics_work_between_hosts_of_different_byte_order() {
    let [mut a, mut b] = cards(0);
    let mut big_endian = layout();
    big_endian.flags.set_big_endian(true);
    b.command(Opcode::SYS_DIS, 0, &());
    b.open_with(&big_endian);
    for (card, own, peer) in [(&a, 1, 2), (&b, 2, 1)] {
        card.activate(Lid(own));
        card.transition(&context(Lid(peer)), TO_READY);
    }
    b.put(DATA, &0xffu64.to_be_bytes());
    a.post(&[Work::add(DATA, 1)]);
    a.step();
    assert_eq!(a.poll(), [Success]);
    assert_eq!(
        (a.get(DATA), b.get(DATA)),
        (0xffu64.to_le_bytes(), 0x100u64.to_be_bytes())
    );
}
