//! Lent buffers: RDMA in both kinds, the modes, cancels, and when a key works.

use anyhow::Result;
use tavor_ib::Duration;
use tavor_ib::packet::Operation::{self, *};
use tavor_ib::verbs::{Part, RemoteAccess, Status};
use tavor_sim::capture::Reader;
use tavor_ulp::sdp::{Config, Error, ZeroCopy};

use crate::pair::{Card, End, Pair, kinds, mid, noise, with_options};
use crate::peers::{advertising, sent};
use crate::script::{Script, advert, advertised, word};

on_each_card! {
    a_capture_shows_rdma_carrying_the_payload,
    nothing_is_advertised_unless_asked,
    declined_adverts_stop_until_the_sink_lends,
    two_writers_that_do_not_read_still_finish,
    a_sink_advert_is_writable_only_while_it_is_open,
    data_or_a_cancel_retires_a_sink_advert,
    a_source_discards_a_crossed_advert_and_obeys_a_cancel,
    loans_come_back_whatever_happens,
}

fn connected(card: Card, zero_copy: ZeroCopy) -> Result<(Pair, End, End)> {
    Pair::connected(card, with_options(|it| it.zero_copy = zero_copy))
}

/// Moves `bytes` from a lent buffer to a lent buffer, which is lent first.
fn lend_both(pair: &mut Pair, from: End, to: End, bytes: &[u8]) -> Result<()> {
    let source = pair.buffer(from.0, bytes)?;
    let sink = pair.buffer(to.0, &vec![0; bytes.len()])?;
    pair.socket(to).receive_into(sink).unwrap();
    pair.pause();
    pair.socket(from).send_from(Part::whole(source)).unwrap();
    pair.pause();
    for returned in [pair.socket(from).sent(), pair.socket(to).received()] {
        let returned = returned.unwrap();
        assert!(returned.outcome == Ok(bytes.len()) && *returned.buffer == *bytes);
        pair.release(returned.buffer);
    }
    Ok(())
}

/// Moves `bytes` from a lent buffer to a plain reader.
fn lend_source(pair: &mut Pair, from: End, to: End, bytes: &[u8]) -> Result<()> {
    let buffer = pair.buffer(from.0, bytes)?;
    pair.socket(from).send_from(Part::whole(buffer)).unwrap();
    assert!(pair.read_exact(to, bytes.len())? == bytes);
    let returned = pair.socket(from).sent().unwrap();
    assert_eq!(returned.outcome, Ok(bytes.len()));
    pair.release(returned.buffer);
    Ok(())
}

fn a_capture_shows_rdma_carrying_the_payload(card: Card) -> Result<()> {
    let (mut pair, client, server) = connected(card, ZeroCopy::ReadAndWrite)?;
    let file = tempfile::NamedTempFile::new()?;
    pair.bed.fabric().capture(file.path())?;
    let (first, second) = (noise(1, 300_000), noise(2, 300_000));
    // The first goes by read, and its report asks for the mode that lets the second go by write.
    lend_both(&mut pair, client, server, &first)?;
    lend_both(&mut pair, client, server, &second)?;
    pair.finish()?;

    let carried = |operations: [Operation; 3]| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for frame in Reader::new(file.reopen()?)? {
            let frame = frame?;
            let (headers, payload) = tavor_ib::packet::Headers::parse(&frame.packet)?;
            if operations.contains(&headers.bth.opcode().operation().unwrap()) {
                bytes.extend_from_slice(payload);
            }
        }
        Ok(bytes)
    };
    assert!(carried([ReadResponseFirst, ReadResponseMiddle, ReadResponseLast])? == first[64..]);
    assert!(carried([WriteFirst, WriteMiddle, WriteLast])? == second);
    assert_eq!(carried([SendFirst, SendMiddle, SendLast])?, []);
    Ok(())
}

fn nothing_is_advertised_unless_asked(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let taps = [pair.tap(pair.client), pair.tap(pair.server)];
    lend_both(&mut pair, client, server, &noise(1, 500_000))?;
    assert!(taps.iter().flat_map(kinds).all(|kind| kind == mid::DATA));
    pair.finish()
}

fn declined_adverts_stop_until_the_sink_lends(card: Card) -> Result<()> {
    let (mut pair, client, server) = connected(card, ZeroCopy::Read)?;
    let taps = [pair.tap(pair.client), pair.tap(pair.server)];
    let said = |side: usize| -> Vec<_> {
        let control = taps[side].try_iter().filter(|it| it[0] != mid::DATA);
        control
            .map(|it| {
                if it[0] == mid::MODE_CHANGE {
                    it[16]
                } else {
                    it[0]
                }
            })
            .collect()
    };
    let bytes = noise(1, 50_000);
    for _ in 0..5 {
        lend_source(&mut pair, client, server, &bytes)?;
    }
    assert_eq!(
        said(0),
        [mid::SRC_AVAIL, mid::SRC_AVAIL, mid::SRC_AVAIL, 0x00]
    );
    assert_eq!(said(1), [mid::SEND_SM; 3]);
    lend_both(&mut pair, client, server, &bytes)?;
    assert_eq!(
        (said(0), said(1)),
        (vec![mid::SRC_AVAIL], vec![0x90, mid::RD_COMPL])
    );
    pair.finish()
}

fn two_writers_that_do_not_read_still_finish(card: Card) -> Result<()> {
    let (mut pair, client, server) = connected(card, ZeroCopy::Read)?;
    let bytes = noise(1, 70_000);
    for end in [client, server] {
        let buffer = pair.buffer(end.0, &bytes)?;
        pair.socket(end).send_from(Part::whole(buffer)).unwrap();
        assert_eq!(pair.socket(end).write(b"x"), Err(Error::WouldBlock));
    }
    pair.bed.run_for(Duration::from_millis(200));
    for end in [client, server] {
        let returned = pair.socket(end).sent().unwrap();
        assert_eq!(returned.outcome, Ok(bytes.len()));
        pair.release(returned.buffer);
    }
    for end in [client, server] {
        assert!(pair.read_exact(end, bytes.len())? == bytes);
    }
    pair.finish()
}

/// A scripted source that has chosen the pipelined mode, as Topspin's does.
fn pipelined(card: Card) -> Result<Script> {
    let config = with_options(|it| it.zero_copy = ZeroCopy::ReadAndWrite);
    let mut script = Script::connected(card, config, 0x11)?;
    script.send(mid::MODE_CHANGE, &[0x20, 0, 0, 0]);
    Ok(script)
}

/// Lends our socket a buffer, and returns its advert.
fn invite(script: &mut Script) -> Result<Vec<u8>> {
    let buffer = script.pair.buffer(script.pair.server, &[0; 40_000])?;
    script.socket().receive_into(buffer).unwrap();
    let advert = script.expect(mid::SINK_AVAIL);
    assert_eq!((advert.len(), word(&advert, 16)), (36, 40_000));
    Ok(advert)
}

fn received(script: &mut Script) -> Result<Vec<u8>, Error> {
    let returned = script.socket().received().expect("the loan is over");
    let bytes = returned
        .outcome
        .map(|length| returned.buffer[..length].to_vec());
    script.pair.release(returned.buffer);
    bytes
}

fn a_sink_advert_is_writable_only_while_it_is_open(card: Card) -> Result<()> {
    let mut script = pipelined(card)?;
    let memory = advertised(&invite(&mut script)?);
    // An advert that crosses ours loses.
    script.send(mid::SRC_AVAIL, &advert(9000, memory));
    assert_eq!(script.rdma_write(memory, b"part full"), Status::Success);
    script.send(mid::WR_COMPL, &9u32.to_be_bytes());
    assert_eq!(script.news(), None);
    assert_eq!(
        script.rdma_write(memory, b"too late!"),
        Status::RemoteAccess
    );
    assert_eq!(received(&mut script), Ok(b"part full".to_vec()));
    script.finish()
}

fn data_or_a_cancel_retires_a_sink_advert(card: Card) -> Result<()> {
    let mut script = pipelined(card)?;
    script.send(mid::DATA, b"a");
    script.read(1)?;
    assert_eq!(word(&invite(&mut script)?, 32), 1);
    script.send(mid::DATA, b"b");
    assert_eq!(received(&mut script), Ok(b"b".to_vec()));

    // The message that retired an advert is not counted.
    let advert = invite(&mut script)?;
    assert_eq!(word(&advert, 32), 1);
    script.socket().cancel_receive()?;
    script.expect(mid::SINK_CANCEL);
    assert!(script.socket().received().is_none());
    script.send(mid::SINK_CANCEL_ACK, &[]);
    assert_eq!(received(&mut script), Err(Error::WouldBlock));

    script.send(mid::MODE_CHANGE, &[0x10, 0, 0, 0]);
    script.send(mid::DATA, b"c");
    assert_eq!(script.read(1)?, b"c");
    assert_eq!(
        script.rdma_write(advertised(&advert), b"x"),
        Status::RemoteAccess
    );
    script.finish()
}

fn a_source_discards_a_crossed_advert_and_obeys_a_cancel(card: Card) -> Result<()> {
    let bytes = noise(1, 10_000);
    let (mut script, _) = advertising(card, ZeroCopy::ReadAndWrite, &bytes)?;
    script.send_flagged(mid::RD_COMPL, 0x04, &(10_000u32 - 64).to_be_bytes());
    assert_eq!(script.expect(mid::MODE_CHANGE)[16..], [0x20, 0, 0, 0]);
    assert_eq!(sent(&mut script), Ok(10_000));

    let memory = script.grant(&[0; 10_000], RemoteAccess::WRITE);
    let invitation = |count: u32| [advert(10_000, memory), count.to_be_bytes().to_vec()].concat();
    script.send(mid::SINK_AVAIL, &invitation(1));
    script.send(mid::SINK_CANCEL, &[]);
    script.expect(mid::SINK_CANCEL_ACK);

    // This one did not count the byte, so the byte retired it.
    script.socket().write(b"x")?;
    script.send(mid::SINK_AVAIL, &invitation(1));
    script.expect(mid::DATA);
    let buffer = script.pair.buffer(script.pair.server, &bytes)?;
    script.socket().send_from(Part::whole(buffer)).unwrap();
    let crossed = script.expect(mid::SRC_AVAIL);
    assert_eq!(crossed.len(), 32);

    script.send(mid::SINK_AVAIL, &invitation(1));
    assert_eq!(word(&script.expect(mid::WR_COMPL), 16), 10_000);
    assert!(script.granted(10_000) == bytes);
    assert_eq!(sent(&mut script), Ok(10_000));
    assert_eq!(
        script.rdma_read(advertised(&crossed), 1),
        Err(Status::RemoteAccess)
    );
    script.finish()
}

fn loans_come_back_whatever_happens(card: Card) -> Result<()> {
    let (mut pair, client, _) = connected(card, ZeroCopy::Read)?;
    let buffer = pair.buffer(client.0, &[0; 100_000])?;
    let refused = pair
        .socket(client)
        .send_from(Part::prefix(buffer, 100_001))
        .unwrap_err();
    assert_eq!(refused.error, Error::InvalidInput);
    pair.socket(client)
        .send_from(Part::whole(refused.returned))
        .unwrap();
    pair.socket(client).cancel_send()?;
    let cancelled = pair.until(|pair| pair.socket(client).sent());
    assert_eq!(cancelled.outcome, Ok(64));

    pair.socket(client)
        .send_from(Part::whole(cancelled.buffer))
        .unwrap();
    let buffer = pair.buffer(client.0, &[0; 100])?;
    pair.socket(client).receive_into(buffer).unwrap();
    assert_eq!(pair.socket(client).read(&mut [0]), Err(Error::Lent));
    assert_eq!(pair.socket(client).close(), Err(Error::Lent));
    pair.socket(client).abort();
    for returned in [pair.socket(client).sent(), pair.socket(client).received()] {
        let returned = returned.unwrap();
        assert_eq!(returned.outcome, Err(Error::Aborted));
        pair.release(returned.buffer);
    }
    pair.socket(client).close()?;
    pair.finish()
}
