//! Which message carries news of credit, and what is held back for want of it.

use anyhow::Result;
use tavor_ib::packet::Operation;
use tavor_sim::fabric::Fault;
use tavor_ulp::sdp::{Config, ZeroCopy};

use crate::pair::{Card, End, Pair, mid, noise};
use crate::peers::{advertising, sent};
use crate::script::Script;

on_each_card! {
    gathered_bytes_wait_for_an_update_or_a_shutdown_to_go_with,
    an_unacknowledged_update_holds_no_write_back,
    an_advert_is_cancelled_once_and_then_only_a_stalled_peer_gets_data,
    a_close_is_acknowledged_only_on_credit,
}

/// A connection on which the client's messages arrive but stay in flight, for less than a timeout.
fn unacknowledged(card: Card, test: fn(&mut Pair, End, End) -> Result<()>) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let acknowledgements = Fault::drop()
        .sent_by(pair.node(pair.server))
        .when(|it| it.operation() == Some(Operation::Acknowledge));
    pair.bed.fabric().inject(acknowledgements);
    test(&mut pair, client, server)?;
    pair.finish()
}

/// Passes messages one by one. Three of the default eight make an update due.
fn pass(pair: &mut Pair, from: End, to: End, messages: usize) -> Result<()> {
    (0..messages).try_for_each(|_| {
        pair.transfer(from, to, b"x")?;
        pair.pause();
        Ok(())
    })
}

fn arrived(pair: &mut Pair, end: End) -> Vec<u8> {
    pair.pause();
    let mut bytes = Vec::new();
    while let Ok(1..) = pair.read_some(end, &mut bytes) {}
    bytes
}

fn gathered_bytes_wait_for_an_update_or_a_shutdown_to_go_with(card: Card) -> Result<()> {
    unacknowledged(card, |pair, client, server| {
        pair.socket(client).write(b"a")?;
        pair.socket(client).write(b"b")?;
        pass(pair, server, client, 1)?;
        assert_eq!(arrived(pair, server), b"a");
        pass(pair, server, client, 2)?;
        assert_eq!(arrived(pair, server), b"b");
        pair.socket(client).write(b"c")?;
        assert_eq!(arrived(pair, server), b"");
        pair.socket(client).shutdown()?;
        assert_eq!(arrived(pair, server), b"c");
        Ok(())
    })
}

fn an_unacknowledged_update_holds_no_write_back(card: Card) -> Result<()> {
    unacknowledged(card, |pair, client, server| {
        let tap = pair.tap(pair.client);
        pass(pair, server, client, 3)?;
        assert_eq!(tap.try_iter().count(), 1);
        pair.socket(client).write(b"a")?;
        assert_eq!(arrived(pair, server), b"a");
        Ok(())
    })
}

fn an_advert_is_cancelled_once_and_then_only_a_stalled_peer_gets_data(card: Card) -> Result<()> {
    let (mut script, _) = advertising(card, ZeroCopy::Read, &noise(1, 5000))?;
    let mut credit = 8;
    for (kind, left) in [(mid::SRC_CANCEL, 2), (mid::DATA, 1)] {
        for _ in left..credit {
            assert_eq!(script.take(), None);
            script.send(mid::DATA, b"x");
            script.read(1)?;
        }
        let update = script.take().expect("an update");
        assert_eq!((update[0], update.len()), (kind, 16));
        credit = update[3];
    }
    script.send(mid::SEND_SM, &[]);
    assert_eq!(sent(&mut script), Ok(5000));
    script.finish()
}

fn a_close_is_acknowledged_only_on_credit(card: Card) -> Result<()> {
    for (buffers, answer) in [(0, None), (2, Some(mid::DATA))] {
        let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
        script.socket().shutdown()?;
        script.expect(mid::DISCONN);
        script.buffers = buffers;
        script.send(mid::DISCONN, &[]);
        assert_eq!(script.take().map(|it| it[0]), answer);
        script.finish()?;
    }
    Ok(())
}
