//! Changing what passes between a sound driver and a sound card. Changes on the way up make a
//! lying card, and on the way down a hostile guest.
//!
//! An input is the rig's variety, then a list of [`Lie`]s.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use tavor_hca::hw::control::register;
use tavor_hca::hw::queue;
use tavor_sim::chip::{Bar, Chip};
use tavor_sim::machine::Machine;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::rig::Rig;
use crate::fuzz::input::{Input, bit};
use crate::fuzz::platform::Meddler;
use crate::fuzz::platform::Passage::{self, *};

const UPWARD: &[Passage] = &[MemoryRead, RegisterRead, ConfigRead];
const DOWNWARD: &[Passage] = &[MemoryWrite, RegisterWrite, ConfigWrite, Doorbell];
/// More than full queues of the worst entries cause in one poll. A driver that goes on is going
/// round in circles.
const MOST_PASSAGES: u32 = 100_000;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Lie {
    passage: u8,
    /// Bits 0 and 1 give the width, and the others are named below.
    manner: u8,
    /// Which use of that passage it meets, from 0.
    turn: U16,
    offset: U32,
    value: [u8; 8],
}

impl Lie {
    /// The value replaces the bytes, and does not flip their bits.
    const REPLACES: u8 = 2;
    /// It also meets every later use that has the same length and offset.
    const PERSISTS: u8 = 3;
    /// It is an access of the guest's own. The top bits pick a BAR or configuration space.
    const SEPARATE: u8 = 4;

    fn value(&self) -> &[u8] {
        &self.value[..1 << (self.manner & 3)]
    }

    fn tell(&self, bytes: &mut [u8]) {
        let start = self.offset.get() as usize % bytes.len();
        for (byte, value) in bytes[start..].iter_mut().zip(self.value()) {
            *byte = if bit(self.manner, Self::REPLACES) {
                *value
            } else {
                *byte ^ value
            };
        }
    }

    fn access(&self, chip: &mut Chip) {
        let (offset, read) = (self.offset.get(), &mut self.value().to_vec());
        if let Some(&bar) = Bar::ALL.get(usize::from(self.manner >> 6)) {
            chip.bar_write(bar, offset.into(), self.value());
            chip.bar_read(bar, offset.into(), read);
        } else {
            chip.config_write(offset as u16, self.value());
            chip.config_read(offset as u16, read);
        }
    }
}

/// Runs the rig with the lies of `input` told on `passages`. Gives its machine and variety.
fn run(input: &[u8], passages: &'static [Passage]) -> (Machine, u8) {
    let mut input = Input(input);
    let variety = input.byte();
    let machine = Rig::machine(variety);
    let lies = input.0.as_chunks::<{ size_of::<Lie>() }>().0.iter();
    let mut lies: Vec<(Lie, _)> = lies
        .map(|&bytes| (zerocopy::transmute!(bytes), None))
        .collect();
    let (mut turns, mut total, guest) = ([0; 4], 0, machine.clone());
    let meddler = Meddler::new(move |passage, offset, bytes| {
        total = if passage == Return { 0 } else { total + 1 };
        assert!(total < MOST_PASSAGES, "the driver's work is not bounded");
        let Some(index) = passages.iter().position(|&it| it == passage) else {
            return true;
        };
        let place = Some((offset, bytes.len()));
        for (lie, met) in &mut lies {
            let is_due = u32::from(lie.turn.get()) == turns[index] || *met == place;
            if is_due && usize::from(lie.passage) % passages.len() == index {
                *met = place.filter(|_| bit(lie.manner, Lie::PERSISTS));
                match passages == DOWNWARD && bit(lie.manner, Lie::SEPARATE) {
                    true => guest.chip(|chip| lie.access(chip)),
                    false => lie.tell(bytes),
                }
            }
        }
        turns[index] += 1;
        true
    });
    if let Ok(mut rig) = Rig::bring_up(&machine, &meddler, variety) {
        // Any refusal will do.
        let _ = rig.exercise();
        rig.finish();
    }
    assert_eq!(machine.allocations(), 0, "memory was leaked");
    (machine, variety)
}

/// The driver does a bounded amount of work, touches only what it mapped, completes nothing twice
/// or unasked, and gives all memory back.
pub(in crate::fuzz) fn lying_card(input: &[u8]) {
    run(input, UPWARD);
}

/// The model survives, and after a reset it is as good as new.
pub(in crate::fuzz) fn hostile_guest(input: &[u8]) {
    let (machine, variety) = run(input, DOWNWARD);
    // The bridge is the machine's, so the guest may have cut itself off from a sound card.
    let cut_off = |error| matches!(error, tavor_hca::Error::Vanished);
    machine.chip(Chip::reset);
    machine.take_violations();
    // A guest can send the manager anything, and that is another target's business.
    machine
        .fabric()
        .lock()
        .manager_mut()
        .expect("it is built in")
        .restart();
    match Rig::bring_up(&machine, &Meddler::none(), variety) {
        Ok(mut rig) => {
            rig.exercise().expect("the card has been reset");
            rig.finish_unharmed();
        }
        Err(error) => assert!(cut_off(error), "{error}"),
    }
}

/// All that passes in an honest run.
fn record(variety: u8) -> Vec<(Passage, Vec<u8>)> {
    let log = Rc::new(RefCell::new(Vec::new()));
    let writer = log.clone();
    let meddler = Meddler::new(move |passage, _, bytes| {
        writer.borrow_mut().push((passage, bytes.to_vec()));
        true
    });
    let mut rig = Rig::bring_up(&Rig::machine(variety), &meddler, variety).unwrap();
    assert_eq!(rig.exercise(), Ok(true));
    rig.finish_unharmed();
    log.take()
}

/// The completions and events of honest runs.
pub(in crate::fuzz) fn entries() -> Vec<Vec<u8>> {
    let passed = Rig::VARIETIES.into_iter().flat_map(record);
    let entries = passed.filter(|(passage, bytes)| *passage == MemoryRead && bytes.len() == 32);
    Vec::from_iter(entries.map(|(_, bytes)| bytes).collect::<BTreeSet<_>>())
}

/// Lies that change nothing yet, each aimed at something new that an honest run passes.
fn seeds(passages: &[Passage]) -> Vec<Vec<u8>> {
    let (mut seeds, mut seen) = (Vec::new(), BTreeSet::new());
    for variety in Rig::VARIETIES {
        let log = record(variety);
        for (index, passage) in (0..).zip(passages) {
            let uses = log.iter().filter(|it| it.0 == *passage);
            for (turn, (_, bytes)) in (0u16..).zip(uses) {
                let shape: Vec<_> = bytes.iter().take(32).map(|&byte| byte == 0).collect();
                if seen.insert((index, bytes.len(), shape)) {
                    let lie = Lie {
                        passage: index,
                        manner: 2,
                        turn: turn.into(),
                        ..Lie::default()
                    };
                    seeds.push([&[variety], lie.as_bytes()].concat());
                }
            }
        }
    }
    seeds
}

pub(in crate::fuzz) fn lying_card_seeds() -> Vec<Vec<u8>> {
    seeds(UPWARD)
}

pub(in crate::fuzz) fn hostile_guest_seeds() -> Vec<Vec<u8>> {
    let group_page = 4 << 12;
    let places = [
        (0, register::HCR_COMMAND),
        (0, register::MSIX_TABLE),
        (0, register::CLEAR_ECR),
        (1, group_page + queue::Doorbell::SEND),
        (1, group_page + queue::Doorbell::CQ),
        (2, 0x4000),
        (3, 0x04),
    ];
    let accesses = places.map(|(space, offset)| {
        let lie = Lie {
            passage: 3,
            manner: space << 6 | 1 << Lie::SEPARATE | 2 | u8::from(space == 1),
            turn: 60.into(),
            offset: (offset as u32).into(),
            ..Lie::default()
        };
        [&[0], lie.as_bytes()].concat()
    });
    [seeds(DOWNWARD), accesses.into()].concat()
}
