//! Many connections at once.

use std::hint::black_box;

use anyhow::Result;
use tavor_ulp::sdp::{Config, Error, SocketId};

use crate::paged::{self, kibibytes_touched};
use crate::pair::{Card, End, PORT, Pair, Plan, SERVER, noise};

on_each_card!(every_one_of_a_crowd_gets_its_turn);

/// Each client sends more than a window to an echo server. Both learn what to do only from
/// `next_ready`, so a lost edge would hang the test.
fn every_one_of_a_crowd_gets_its_turn(card: Card) -> Result<()> {
    const LENGTH: usize = 4096;
    let count = if card == Card::Real { 1000 } else { 60 };
    let config = Config {
        buffer_size: 256,
        ..Config::SMALL
    };
    let mut plan = Plan::new(card, config);
    (plan.sockets, plan.boot) = (count, paged::boot);
    let mut pair = plan.build()?;
    let (client, server) = (pair.client, pair.server);
    let listener = pair.sdp(server).listen(PORT, count as u16)?;
    let ends: Vec<End> = (0..count)
        .map(|_| pair.dial(SERVER))
        .collect::<Result<_>>()?;
    for _ in 0..count {
        let _accepted = pair.wait(|pair| pair.sdp(server).accept(listener))?;
    }

    let streams: Vec<_> = (0..count).map(|slot| noise(slot as u64, LENGTH)).collect();
    let (mut written, mut echoed) = (vec![0; count], vec![Vec::new(); count]);
    let mut held = vec![Vec::new(); count];
    let (mut finished, mut slowest_at_first_finish) = (0, 0);
    pair.until(|pair| {
        while let Some(id) = pair.sdp(server).next_ready() {
            echo(pair, End(server, id), &mut held[id.slot()]);
        }
        while let Some(id) = pair.sdp(client).next_ready() {
            let (end, slot) = (End(client, id), id.slot());
            written[slot] += pair
                .socket(end)
                .write(&streams[slot][written[slot]..])
                .unwrap_or(0);
            while let Ok(1..) = pair.read_some(end, &mut echoed[slot]) {
                finished += usize::from(echoed[slot].len() == LENGTH);
            }
            if finished == 1 {
                slowest_at_first_finish = echoed.iter().map(Vec::len).min().unwrap();
            }
        }
        (finished == count).then_some(())
    });
    assert!(echoed == streams);
    assert!(
        slowest_at_first_finish > LENGTH / 2,
        "{slowest_at_first_finish}"
    );

    // Idle, they cost a poll nothing; and a message wakes its own socket and no other.
    pair.pause();
    let now = pair.bed.now();
    let idle = kibibytes_touched(|| {
        assert!(!pair.bed[server].stack.poll(now));
        assert!(pair.bed[server].stack.poll_at() > Some(now));
    });
    let scan = kibibytes_touched(|| {
        ends.iter()
            .for_each(|&end| _ = black_box(pair.socket(end).state()))
    });
    // A table's first slot names the one with the earliest deadline.
    assert!(idle <= 2 * 64, "an idle poll read {idle} KiB of a table");
    assert!(
        card == Card::Small || scan > 4 * 64,
        "a scan would not show: {scan}"
    );
    ready(&mut pair);
    pair.socket(ends[count / 2]).write(b"one")?;
    pair.pause();
    let woken = ready(&mut pair);
    assert_eq!(woken.len(), 1);
    assert_eq!(pair.read_exact(End(server, woken[0]), 3)?, b"one");
    pair.finish()
}

fn ready(pair: &mut Pair) -> Vec<SocketId> {
    std::iter::from_fn(|| pair.sdp(pair.server).next_ready()).collect()
}

fn echo(pair: &mut Pair, end: End, held: &mut Vec<u8>) {
    while let Ok(1..) = pair.read_some(end, held) {}
    match pair.socket(end).write(held) {
        Err(Error::WouldBlock) => {}
        written => drop(held.drain(..written.unwrap())),
    }
}
