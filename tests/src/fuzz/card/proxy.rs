//! A hostile group, which makes any calls on the privileged half, beside an honest one.
//!
//! An input is the rig's variety, then a record for each call.

use tavor_hca::Error;
use tavor_hca::boundary::{GroupId, Memory, Privileged, Purpose, Verb};
use tavor_sim::chip::Rule;
use zerocopy::TryFromBytes;

use super::objects::Objects;
use super::rig::{Rig, SHARE};
use crate::fuzz::input::{Input, join, records};
use crate::fuzz::platform::{Group, Hca, Meddler};

/// The first bytes of records that are not verbs.
const ALLOCATE: u8 = 0x40;
const RELEASE: u8 = 0x41;
const PURPOSES: [Purpose; 3] = [Purpose::Requests, Purpose::Completions, Purpose::Buffers];

/// Addresses differ from run to run, so records count them from the latest buffers.
fn relocate(verb: Verb, private: &mut [u8], change: impl Fn(u64) -> u64) {
    if matches!(verb, Verb::Grant | Verb::Remap | Verb::Revoke) {
        for word in private.as_chunks_mut().0.iter_mut().step_by(2).take(2) {
            *word = change(u64::from_ne_bytes(*word)).to_ne_bytes();
        }
    }
}

fn start(variety: u8) -> (Rig, Group) {
    let mut rig = Rig::bring_up(&Rig::machine(variety), &Meddler::none(), variety).unwrap();
    rig.prepare().unwrap();
    let other = rig.hca.open_group(&SHARE).unwrap();
    (rig, other)
}

/// No call is taken at a wrong length, a refusal tells nothing, the honest group's work succeeds,
/// and all memory comes back.
pub(in crate::fuzz) fn proxy(input: &[u8]) {
    let mut records = records(input);
    let (mut rig, hostile) = start(records.next().map_or(0, |mut it| it.byte()));
    let (id, hca) = (hostile.id(), &mut rig.hca);
    let (mut held, mut base, mut grants) = (Vec::new(), 0, Vec::new());
    for mut record in records {
        match record.byte() {
            ALLOCATE => {
                let purpose = record.pick(PURPOSES);
                // Beyond a little, only sizes that no machine has.
                let [shared, records] =
                    [(); 2].map(|()| match i16::from_le_bytes(record.array()) {
                        size @ 0.. => size as usize,
                        size => usize::MAX >> (size & 3) ^ usize::from(!size as u16 >> 2),
                    });
                if let Ok(memory) = hca.allocate(id, purpose, shared, records) {
                    held.push(memory);
                    if purpose == Purpose::Buffers {
                        base = memory.shared.addr().get() as u64;
                    }
                }
            }
            RELEASE if !held.is_empty() => {
                let index = record.below(held.len());
                let mut named = held[index];
                named.key.0 ^= u32::from(record.byte());
                // SAFETY: nothing here refers to the memory.
                if unsafe { hca.release(id, named) }.is_ok() {
                    assert_eq!(
                        named,
                        held.remove(index),
                        "memory was freed under another's key"
                    );
                }
            }
            code => {
                if let Ok(verb) = Verb::try_read_from_bytes(&[code]) {
                    let answer = call(hca, id, verb, record, base);
                    grants.extend(answer.filter(|_| matches!(verb, Verb::Grant | Verb::Remap)));
                }
            }
        }
    }

    rig.post().unwrap();
    assert!(rig.complete(), "the honest group's work failed");
    assert!(
        rig.objects.destroy(&mut rig.group, &mut rig.hca),
        "its objects are held"
    );
    assert_eq!(rig.hca.fault(), None);
    for violation in rig.machine.take_violations() {
        let own_harm = matches!(violation.rule, Rule::Refused(_) | Rule::EntryNotReturned(_));
        assert!(own_harm, "{violation}");
    }
    rig.hca.halt();
    free_buffers(&mut rig.hca, id, grants, held);
    rig.hca.close_group(hostile).expect("the card is halted");
    assert!(!rig.finish(), "the honest group's memory has changed");
}

/// Gives the answer, unless the call is refused.
fn call(hca: &mut Hca, id: GroupId, verb: Verb, record: Input<'_>, base: u64) -> Option<Vec<u8>> {
    let mut private = record.0.to_vec();
    relocate(verb, &mut private, |offset| offset.wrapping_add(base));

    // SAFETY: the caller stands for another address space, and does nothing with the answer.
    let mut call = |private: &mut [u8]| unsafe { hca.call(id, verb, private) };
    let request = private.clone();
    if let Err(error) = call(&mut private) {
        // The fields of a context that a group may not choose are filled in before the card sees it.
        let reached_card = verb == Verb::ModifyQp && matches!(error, Error::Command { .. });
        assert!(
            reached_card || private == request,
            "{verb:?}: {error} came with an answer"
        );
        return None;
    }
    for wrong in [private[4..].to_vec(), [&private[..], &[0; 4]].concat()] {
        let mut answer = wrong.clone();
        assert_eq!(
            (call(&mut answer), answer),
            (Err(Error::WrongLength), wrong)
        );
    }
    Some(private)
}

/// Closing a group leaks its buffers, since they may be out, so this revokes and frees them first.
fn free_buffers(hca: &mut Hca, id: GroupId, grants: Vec<Vec<u8>>, held: Vec<Memory>) {
    for mut answer in grants {
        // To revoke, name the address that was opened as the current one.
        answer.copy_within(..8, 16);
        // SAFETY: as in `call`. One that has gone already is refused.
        let _ = unsafe { hca.call(id, Verb::Revoke, &mut answer) };
    }
    for memory in held {
        // SAFETY: nothing here refers to the memory. That of a queue is refused, and goes later.
        let _ = unsafe { hca.release(id, memory) };
    }
}

/// Writes an honest group's calls down as records.
struct Recorder<'a> {
    hca: &'a mut Hca,
    records: Vec<Vec<u8>>,
    held: Vec<Memory>,
    base: u64,
}

// SAFETY: every call is passed on unchanged.
unsafe impl Privileged for Recorder<'_> {
    fn allocate(
        &mut self,
        caller: GroupId,
        purpose: Purpose,
        shared: usize,
        records: usize,
    ) -> Result<Memory, Error> {
        let sizes = [shared, records].map(|size| (size as i16).to_le_bytes());
        self.records
            .push([&[ALLOCATE, purpose as u8], sizes.as_flattened()].concat());
        let memory = self.hca.allocate(caller, purpose, shared, records)?;
        self.held.push(memory);
        if purpose == Purpose::Buffers {
            self.base = memory.shared.addr().get() as u64;
        }
        Ok(memory)
    }

    unsafe fn release(&mut self, caller: GroupId, memory: Memory) -> Result<(), Error> {
        let index = self
            .held
            .iter()
            .position(|it| *it == memory)
            .expect("it was allocated");
        self.held.remove(index);
        self.records.push(vec![RELEASE, index as u8, 0]);
        // SAFETY: passed on to the caller.
        unsafe { self.hca.release(caller, memory) }
    }

    unsafe fn call(
        &mut self,
        caller: GroupId,
        verb: Verb,
        private: &mut [u8],
    ) -> Result<(), Error> {
        let record = self.records.push_mut([&[verb as u8], &*private].concat());
        relocate(verb, &mut record[1..], |address| {
            address.saturating_sub(self.base)
        });
        // SAFETY: passed on to the caller.
        unsafe { self.hca.call(caller, verb, private) }
    }
}

pub(in crate::fuzz) fn proxy_seeds() -> Vec<Vec<u8>> {
    let record = |variety| {
        let (mut rig, mut group) = start(variety);
        let (hca, records) = (&mut rig.hca, vec![vec![variety]]);
        let mut recorder = Recorder {
            hca,
            records,
            held: Vec::new(),
            base: 0,
        };
        let mut objects = Objects::default();
        objects
            .make(&mut group, &mut recorder, rig.kind, rig.lids)
            .unwrap();
        objects.change(&mut group, &mut recorder, rig.kind).unwrap();
        let unfinished = join(&recorder.records);
        assert!(objects.destroy(&mut group, &mut recorder));
        let whole = join(&recorder.records);
        rig.hca.close_group(group).unwrap();
        rig.finish_unharmed();
        [unfinished, whole]
    };
    Rig::VARIETIES.into_iter().flat_map(record).collect()
}
