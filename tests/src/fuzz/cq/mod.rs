//! A live completion queue. The input plays both the card and the driver's user.
//!
//! While the card is honest, polling must give exactly its completions, in order, through every
//! resize and teardown. Once it has lied, still nothing completes that was not posted, or twice,
//! or out of order; every buffer comes back once; and every call does bounded work.

mod card;
mod ledger;
mod user;

use std::cell::RefCell;

use tavor_hca::GroupProfile;
use tavor_hca::boundary::{Privileged, Purpose};
use tavor_hca::hw::queue::Doorbell;

use tavor_ib::verbs::Status;

use super::card::Rig;
use super::input::{Input, noise};
use super::platform::{Hca, Meddler, Passage};
use card::{Card, Doorbells};
use user::User;

/// A driver whose only use is to open groups, since bringing one up costs more than a run.
struct Bench {
    hca: Hca,
    doorbells: Doorbells,
}

thread_local! {
    static BENCH: RefCell<Bench> = RefCell::new(Bench::new());
}

impl Bench {
    fn new() -> Self {
        let doorbells = Doorbells::default();
        let log = doorbells.clone();
        let meddler = Meddler::new(move |passage, offset, bytes| {
            if passage == Passage::Doorbell {
                let doorbell = Doorbell::decode(offset, Input(bytes).array());
                log.borrow_mut()
                    .push(doorbell.expect("the doorbell is a known one"));
            }
            false
        });
        let Rig { mut hca, group, .. } = Rig::bring_up(&Rig::machine(0), &meddler, 0).unwrap();
        hca.close_group(group).unwrap();
        Self { hca, doorbells }
    }
}

/// Steps that begin with this byte or a higher one are lies.
const LIES: u8 = 0xf8;

pub(super) fn run(input: &[u8]) {
    BENCH.with_borrow_mut(|bench| {
        bench.doorbells.take();
        let input = &mut Input(input);
        let group = bench
            .hca
            .open_group(&GroupProfile {
                qps: 3,
                cqs: 1,
                srqs: 1,
            })
            .unwrap();
        // Only the driver knows the mark that a group expects on the keys of its buffers.
        let sample = bench
            .hca
            .allocate(group.id(), Purpose::Buffers, 1, 0)
            .unwrap();
        // SAFETY: nothing refers to the memory.
        unsafe { bench.hca.release(group.id(), sample) }.unwrap();
        let card = Card::new(bench.doorbells.clone(), sample.key);
        let mut user = User::new(group, card, input);
        while !input.is_empty() {
            step(&mut user, input);
            user.card.listen();
        }
        bench.hca.close_group(user.finish()).unwrap();
    });
}

fn step(user: &mut User, input: &mut Input<'_>) {
    match input.byte() {
        0x00..0x28 => user.send(input),
        0x28..0x48 => user.receive(input),
        0x48..0xa0 => complete(user, input, false),
        0xa0..0xc8 => user.poll(input),
        0xc8..0xd0 => user.drain(),
        0xd0..0xd8 => user.count(input),
        0xd8..0xf0 => user.resize(input),
        0xf0..LIES => user.stop(input),
        0xf8..0xfc => complete(user, input, true),
        0xfc..=0xfe if !user.card.is_full() => {
            user.ledger.honest = false;
            user.card.produce(input.array());
        }
        _ => {
            user.ledger.honest = false;
            user.card.scribble(input.byte(), input.array());
        }
    }
}

/// The card finishes some work. If it `lies`, a few bytes of its entry are changed.
fn complete(user: &mut User, input: &mut Input<'_>, lies: bool) {
    let (queue, qpn) = user.queue(input);
    if user.card.is_full() {
        return user.check_capacity();
    }
    let cqe = match input.byte() {
        0..0x20 => user.ledger.fail(
            queue,
            qpn,
            input.pick([Status::Flushed, Status::RemoteAccess]),
        ),
        length => user.ledger.succeed(queue, qpn, (length % 80).into()),
    };
    let Some(mut entry) = cqe.map(|cqe| cqe.encode()) else {
        return;
    };
    for _ in 0..if lies { 1 + input.below(3) } else { 0 } {
        user.ledger.honest = false;
        entry[input.below(32)] ^= input.byte();
    }
    user.card.produce(entry);
}

/// Honest runs and others, and the entries that the model writes.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let honest = noise(48, 1000).map(|bytes| bytes.into_iter().map(|it| it % LIES).collect());
    let entries = super::card::entries()
        .into_iter()
        .step_by(8)
        .zip(noise(u64::MAX, 40));
    let forged = entries.map(|(entry, start)| [&start[..], &[0xfc; 4], &entry, &[0xa0]].concat());
    honest.chain(noise(48, 600)).chain(forged).collect()
}
