//! A driver that writes nonsense, or nearly sense, cannot harm the model.

use fastrand::Rng;
use tavor_hca::hw::control::*;
use tavor_hca::hw::queue::{Doorbell, SendOpcode};
use tavor_ib::Lid;
use tavor_ib::verbs::Status::Success;
use tavor_sim::chip::{Bar, Chip};
use zerocopy::IntoBytes;

use crate::card::*;
use crate::setup::{MPTS, context, layout, pair_with, region};

fn garble(random: &mut Rng, bytes: &mut [u8]) {
    for _ in 0..random.u8(..4) {
        let byte = &mut bytes[random.usize(..bytes.len())];
        *byte = [0, 0xff, *byte ^ 1 << random.u8(..8), random.u8(..)][random.usize(..4)];
    }
}

fn ring_garbled(random: &mut Rng, card: &Card, doorbell: Doorbell) {
    let (offset, mut bytes) = doorbell.encode();
    if random.u8(..8) == 0 {
        garble(random, &mut bytes);
    }
    card.chip(|chip| chip.bar_write(Bar::Doorbells, (PAGE << 12) + offset as u64, &bytes));
}

/// Issues a command whose mailbox is near to one that would do.
fn command(random: &mut Rng, card: &Card, peer: Lid) {
    let opcode = Opcode(random.u16(..0x41));
    let mut qp = QpMailbox::default();
    (qp.options, qp.context) = (QpOptions::from_bits(random.u32(..).into()), context(peer));
    qp.context.alternate = qp.context.primary;
    let (mut mailbox, modifier) = match opcode.0 {
        0x07 => (layout().as_bytes().to_vec(), 0),
        0x0d..=0x0f => (region(KEY + 1, DATA, DATA).as_bytes().to_vec(), 0x11),
        0x19..=0x22 | 0x2d | 0x38 => (qp.as_bytes()[..0xc0].to_vec(), QP.get()),
        _ => (
            card.bytes(MAILBOX, 64),
            [1, 2, 64, CQ.get(), random.u32(..)][random.usize(..5)],
        ),
    };
    garble(random, &mut mailbox);
    card.put(MAILBOX, &mailbox[..]);
    let word = CommandWord::new()
        .with_opcode(opcode)
        .with_op(random.u8(..4));
    card.issue(word.with_by_event(random.u8(..9) == 0), modifier, MAILBOX);
}

fn misbehave(random: &mut Rng, card: &mut Card, peer: Lid) {
    let (address, length) = (DATA + 8 * random.u64(..64), random.u32(..3000));
    match random.u8(..16) {
        0..5 => {
            let mut work = match random.u8(..5) {
                0 => Work::read(address, length),
                1 => Work::write(address, length),
                2 => Work::add(address, 1),
                3 => Work::send(address, length),
                _ => Work(
                    SendOpcode::from_code(random.u8(..32)).unwrap_or(SendOpcode::Send),
                    vec![0; 64],
                ),
            };
            if random.u8(..4) == 0 {
                garble(random, &mut work.1);
            }
            let doorbell = card.write_sends(&[work]);
            ring_garbled(random, card, doorbell);
        }
        5..8 => {
            let doorbell = card.write_receive(address, 2 * length);
            ring_garbled(random, card, doorbell);
        }
        8..11 => command(random, card, peer),
        11 => garble(random, &mut card.host().ram[SENDS_AT as usize..][..0x400]),
        12 => {
            let mut mpt = region(KEY, 0, u64::MAX);
            garble(random, mpt.as_mut_bytes());
            card.chip(|chip| chip.bar_write(Bar::Ddr, MPTS + 64 * 0x10, mpt.as_bytes()));
        }
        13 => {
            let offset = (PAGE << 12) + 4 * random.u64(..12);
            let first = [CQ.get(), EQ.into()][random.usize(..2)] | random.u32(..7) << 24;
            let both = u64::from(first) << 32 | u64::from(random.u32(..) >> random.u8(..32));
            card.chip(|chip| chip.bar_write(Bar::Doorbells, offset, &both.to_be_bytes()));
        }
        14 => card.chip(|chip| {
            let (bar, mut bytes) = (Bar::ALL[random.usize(..3)], vec![0; random.usize(..12)]);
            let offset = random.u64(..) >> random.u8(..64);
            chip.bar_read(bar, offset, &mut bytes);
            chip.bar_write(bar, offset, &bytes);
            chip.config_write(random.u16(8..300), &[random.u8(..)]);
        }),
        _ => _ = card.events(),
    }
}

#[test]
fn a_reset_recovers_from_anything() {
    let mut completed = 0;
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let service = [
            ServiceCode::RC,
            ServiceCode::RC,
            ServiceCode::UC,
            ServiceCode::UD,
        ][seed as usize % 4];
        let mut cards = pair_with(seed, |qp| qp.flags.set_service(service));
        for _ in 0..random.u8(..100) {
            let side = random.usize(..2);
            misbehave(&mut random, &mut cards[side], Lid(2 - side as u16));
            let mut fabric = cards[0].fabric.lock();
            let limit = fabric.now() + tavor_ib::Duration::from_micros(300);
            (0..random.u8(..4)).for_each(|_| _ = fabric.advance(limit));
        }
        for card in &mut cards {
            completed += card
                .poll()
                .iter()
                .filter(|&&status| status == Success)
                .count();
            card.chip(Chip::reset);
            card.chip(|chip| (chip.config_write(4, &[6]), chip.take_violations()));
        }
        cards.iter_mut().for_each(Card::open);
    }
    assert!(
        completed > 500,
        "only {completed} requests got through, which tests too little"
    );
}
