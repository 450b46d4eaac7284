//! Every state that two ends can reach, with endless data and readers that stall at will.

extern crate std;

use std::collections::HashMap;
use std::vec::Vec;

use heapless::Deque;

use super::{Class, Credits, Stamp};

#[derive(Debug, PartialEq, Eq)]
enum Flaw {
    /// A message was sent to an end that had no buffer for it.
    Overrun,
    /// An honest message was taken for a violation.
    Refusal,
    /// Nothing is on its way or owed, yet an end cannot send what it should be able to.
    Deadlock,
    /// Updates alone can go on for ever.
    EndlessExchange,
}

/// How the ends behave. Faults are put in from outside, so that the code under test is unchanged.
#[derive(Clone, Copy)]
struct Rules {
    /// What an end makes of a stamp before it counts.
    distort: fn(Stamp) -> Stamp,
    update_due: fn(&Credits) -> bool,
}

const REAL: Rules = Rules {
    distort: |stamp| stamp,
    update_due: Credits::update_due,
};

#[derive(Clone)]
struct End {
    credits: Credits,
    /// Buffers that are really posted, and not claimed by a message in the inbox.
    vacant: u16,
    unread: u16,
    /// Messages on their way here, and whether each has payload.
    inbox: Deque<(Stamp, bool), 8>,
    /// How many control messages it may still send of its own accord.
    controls: u8,
}

#[derive(Clone)]
struct World([End; 2]);

impl World {
    fn new(pools: [u16; 2], origin: u32, controls: u8) -> Self {
        Self([0, 1].map(|side| {
            let mut credits = Credits::new(pools[side]);
            credits.greet(pools[1 - side]);
            (credits.sent, credits.received) = (origin, origin);
            End {
                credits,
                vacant: pools[side],
                unread: 0,
                inbox: Deque::new(),
                controls,
            }
        }))
    }

    /// Tells states apart. Counters are relative, but for whether they are `horizon` past `origin`.
    fn name(&self, origin: u32, horizon: u32) -> [u128; 2] {
        self.0.each_ref().map(|end| {
            let credits = &end.credits;
            let age = credits.sent.wrapping_sub(origin).min(horizon) as u16;
            let counts = [credits.own, credits.granted, credits.posted, credits.spare];
            let messages = end.inbox.iter().flat_map(|(stamp, payload)| {
                let in_flight = credits.sent.wrapping_sub(stamp.acknowledged) as u16;
                [stamp.buffers, in_flight, u16::from(*payload)]
            });
            let fields = counts.into_iter().chain([age, end.controls.into()]);
            (fields.chain(messages)).fold(1, |name, field| name << 4 | u128::from(field))
        })
    }

    fn send(&self, side: usize, class: Class) -> Result<Self, Flaw> {
        let mut next = self.clone();
        let (stamp, repost) = next.0[side].credits.send(class);
        next.0[side].vacant += repost;
        let peer = &mut next.0[1 - side];
        peer.vacant = peer.vacant.checked_sub(1).ok_or(Flaw::Overrun)?;
        let message = (stamp, class == Class::Payload);
        peer.inbox.push_back(message).map_err(|_| Flaw::Overrun)?;
        Ok(next)
    }

    /// What can happen with no help from the applications.
    fn reflexes(&self, rules: Rules) -> Result<Vec<Self>, Flaw> {
        let mut moves = Vec::new();
        for (side, end) in self.0.iter().enumerate() {
            if (rules.update_due)(&end.credits) {
                moves.push(self.send(side, Class::Control)?);
            }
            let mut next = self.clone();
            let end = &mut next.0[side];
            if let Some((stamp, payload)) = end.inbox.pop_front() {
                let stamp = (rules.distort)(stamp);
                end.credits.receive(stamp).map_err(|_| Flaw::Refusal)?;
                if payload {
                    end.unread += 1;
                } else {
                    end.credits.free();
                }
                moves.push(next);
            }
        }
        Ok(moves)
    }

    /// What the applications can do. A closing message is a control message with a stricter rule.
    fn choices(&self) -> Result<Vec<Self>, Flaw> {
        let mut moves = Vec::new();
        for (side, end) in self.0.iter().enumerate() {
            if end.credits.allow(Class::Payload) {
                moves.push(self.send(side, Class::Payload)?);
            }
            if end.controls > 0 && end.credits.allow(Class::Control) {
                let mut next = self.send(side, Class::Control)?;
                next.0[side].controls -= 1;
                moves.push(next);
            }
            if end.unread > 0 {
                let mut next = self.clone();
                next.0[side].unread -= 1;
                next.0[side].credits.free();
                moves.push(next);
            }
        }
        Ok(moves)
    }

    /// At rest, a reader that has caught up must leave its peer able to write, and must itself be
    /// able to answer an advert, however far behind the peer's reader is.
    fn is_stuck(&self) -> bool {
        let [one, other] = &self.0;
        [(one, other), (other, one)].iter().any(|(end, peer)| {
            let fluent = peer.credits.allow(Class::Payload) && end.credits.allow(Class::Control);
            end.unread == 0 && !fluent
        })
    }
}

/// Visits every state, and says how many there are.
fn search(pools: [u16; 2], origin: u32, controls: u8, rules: Rules) -> Result<usize, Flaw> {
    // The counters cross 2^31 or 2^32 within this many messages, if they do at all.
    let horizon = origin.wrapping_neg() & 7;
    let start = World::new(pools, origin, controls);
    let mut numbers = HashMap::from([(start.name(origin, horizon), 0)]);
    let mut frontier = std::collections::VecDeque::from([start]);
    let mut reflexes: Vec<Vec<usize>> = Vec::new();
    while let Some(world) = frontier.pop_front() {
        let mut number = |next: World| {
            let fresh = numbers.len();
            let name = next.name(origin, horizon);
            *numbers.entry(name).or_insert_with(|| {
                frontier.push_back(next);
                fresh
            })
        };
        let own = world.reflexes(rules)?;
        if own.is_empty() && world.is_stuck() {
            return Err(Flaw::Deadlock);
        }
        reflexes.push(own.into_iter().map(&mut number).collect());
        for next in world.choices()? {
            number(next);
        }
    }
    if has_cycle(&reflexes) {
        return Err(Flaw::EndlessExchange);
    }
    Ok(numbers.len())
}

/// Peels off states that nothing leads to; a cycle is what cannot be peeled.
fn has_cycle(edges: &[Vec<usize>]) -> bool {
    let mut entries = std::vec![0; edges.len()];
    edges.iter().flatten().for_each(|&to| entries[to] += 1);
    let mut loose: Vec<_> = (0..edges.len()).filter(|&at| entries[at] == 0).collect();
    while let Some(at) = loose.pop() {
        for &to in &edges[at] {
            entries[to] -= 1;
            if entries[to] == 0 {
                loose.push(to);
            }
        }
    }
    entries.iter().any(|&left| left > 0)
}

#[test]
fn no_interleaving_overruns_deadlocks_or_chatters() {
    for origin in [0, (1 << 31) - 3, u32::MAX - 2] {
        for (pools, controls) in [([4, 4], 2), ([4, 5], 1), ([6, 6], 0), ([4, 8], 0)] {
            let states = search(pools, origin, controls, REAL);
            std::assert_matches!(
                states,
                Ok(10_000..),
                "{pools:?} from {origin:#x}: {states:?}"
            );
        }
    }
}

/// WinOF counted what is in flight from the next message's number instead of the last's.
#[test]
fn the_search_finds_winofs_off_by_one() {
    let distort = |stamp: Stamp| Stamp {
        acknowledged: stamp.acknowledged.wrapping_sub(1),
        ..stamp
    };
    let found = search([4, 4], 0, 0, Rules { distort, ..REAL });
    assert_eq!(found, Err(Flaw::Deadlock));
}

/// WinOF also announced a buffer that had just been filled.
#[test]
fn the_search_finds_an_overstated_count() {
    let distort = |stamp: Stamp| Stamp {
        buffers: stamp.buffers + 1,
        ..stamp
    };
    let found = search([4, 4], 0, 2, Rules { distort, ..REAL });
    assert_eq!(found, Err(Flaw::Overrun));
}

/// OFED's rule trades updates for ever while both readers are stalled.
#[test]
fn the_search_finds_an_endless_exchange() {
    let update_due = |credits: &Credits| {
        let (offer, granted) = (credits.offer(), credits.granted);
        credits.own >= 1 && offer > granted && (granted <= 2 || granted + granted / 2 < offer)
    };
    let found = search([4, 4], 0, 0, Rules { update_due, ..REAL });
    assert_eq!(found, Err(Flaw::EndlessExchange));
}
