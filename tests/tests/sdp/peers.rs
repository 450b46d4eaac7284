//! Scripted peers that behave as other stacks' sources say they do.

use anyhow::Result;
use tavor_ib::verbs::{Part, RemoteAccess, RemoteMemory, Status};
use tavor_ib::{Duration, RemoteKey};
use tavor_ulp::cm::{Cause, EventKind};
use tavor_ulp::sdp::{Config, State, Urgent, Version, ZeroCopy};

use crate::pair::{Card, mid, noise, with_options};
use crate::script::{BUFFER_SIZE, Script, advert, header, hello, hello_ack, word};

on_each_card! {
    our_hello_is_what_every_peer_checks_for,
    our_hello_ack_echoes_the_version,
    ofed_gets_its_keepalive_resize_and_urgent_byte_through,
    an_advert_to_a_plain_reader_falls_back_to_sends,
    an_advert_to_a_lending_reader_is_read_in_pieces,
    ofed_cancels_a_half_read_advert,
    ofed_reports_a_read_in_pieces_and_a_stale_answer_is_ignored,
    solaris_sees_no_data_while_our_advert_is_open,
    winof_can_stream_to_us_with_its_miscounted_credit,
    we_stop_at_the_credit_that_winof_never_renews,
    the_end_that_closed_first_disconnects,
}

/// How many receive buffers our stack posts by default.
const POSTED: u16 = 8;

fn our_hello_is_what_every_peer_checks_for(card: Card) -> Result<()> {
    for (version, byte) in [(Version::Two, 0x22), (Version::One, 0x11)] {
        let mut script = Script::new(
            card,
            Config {
                version,
                ..Config::DEFAULT
            },
            false,
        )?;
        assert_eq!(script.answer(&hello_ack(byte))?, EventKind::Established);
        let port = script.socket().local_address().unwrap().port();
        let mut expected = hello(byte);
        expected[2..4].copy_from_slice(&POSTED.to_be_bytes());
        expected[20..28].copy_from_slice(&[0, 0, 0x80, 0x10, 0, 0, 0x80, 0x10]);
        expected[28..30].copy_from_slice(&port.to_be_bytes());
        expected.resize(92, 0);
        assert_eq!(script.greeting, expected);

        script.socket().write(b"first")?;
        let first = [&header(mid::DATA, 0, POSTED, [21, 1, 0])[..], b"first"].concat();
        assert_eq!(script.take(), Some(first));
        script.finish()?;
    }
    Ok(())
}

fn our_hello_ack_echoes_the_version(card: Card) -> Result<()> {
    // Topspin, Solaris and OFED.
    for version in [0x11, 0x20, 0x22] {
        let config = Config {
            receive_buffers: 16,
            ..Config::DEFAULT
        };
        let script = Script::connected(card, config, version)?;
        let allowed = if card == Card::Real { 16 } else { 15 };
        let mut expected = header(0x01, 0, allowed, [196, 0, 0]);
        expected.extend([version, 0, 0, 1, 0, 0, 0x80, 0x10]);
        expected.resize(196, 0);
        assert_eq!(script.greeting, expected);
        script.finish()?;
    }
    Ok(())
}

fn ofed_gets_its_keepalive_resize_and_urgent_byte_through(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    let nowhere = RemoteMemory {
        address: 0,
        key: RemoteKey(0),
    };
    assert_eq!(script.rdma_write(nowhere, &[]), Status::Success);

    script.send(mid::CH_RCV_BUF, &65536u32.to_be_bytes());
    assert_eq!(word(&script.expect(mid::CH_RCV_BUF_ACK), 16), 32768);

    script.send(mid::DATA, &[]);
    assert!(!script.socket().readiness().readable);
    script.send_flagged(mid::DATA, 0x03, b"ab!");
    assert_eq!(script.socket().urgent(), Some(Urgent::After(2)));
    assert_eq!(script.read(3)?, b"ab!");

    script.socket().write_urgent(b'?')?;
    let urgent = script.expect(mid::DATA);
    assert_eq!((urgent[1], &urgent[16..]), (0x03, &b"?"[..]));
    script.finish()
}

/// Advertises `bytes` as OFED does, with a page of them inline.
fn offer(script: &mut Script, bytes: &[u8]) {
    let memory = script.grant(bytes, RemoteAccess::READ);
    script.send(
        mid::SRC_AVAIL,
        &[&advert(bytes.len(), memory), &bytes[..4096]].concat(),
    );
}

/// OFED's early stack dropped the advert, and FreeBSD's puts its header into the stream.
fn an_advert_to_a_plain_reader_falls_back_to_sends(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    let bytes = noise(1, 30_000);
    offer(&mut script, &bytes);
    assert_eq!(script.expect(mid::SEND_SM).len(), 16);
    script.send(mid::DATA, &bytes[4096..]);
    script.send(mid::DISCONN, &[]);
    assert!(script.read_to_end() == (bytes, Ok(())));
    script.finish()
}

/// Lends our socket a buffer of that size, and returns what arrives in it.
fn receive(
    script: &mut Script,
    size: usize,
    meanwhile: impl FnOnce(&mut Script),
) -> Result<Vec<u8>> {
    let end = script.end.unwrap();
    let buffer = script.pair.buffer(end.0, &vec![0; size])?;
    script.socket().receive_into(buffer).unwrap();
    meanwhile(script);
    let returned = script.pair.until(|pair| pair.socket(end).received());
    let bytes = returned.buffer[..returned.outcome?].to_vec();
    script.pair.release(returned.buffer);
    Ok(bytes)
}

fn an_advert_to_a_lending_reader_is_read_in_pieces(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    let bytes = noise(1, 60_000);
    let first = receive(&mut script, 40_000, |script| offer(script, &bytes))?;
    let second = receive(&mut script, 40_000, |_| {})?;
    assert!((&first[..], &second[..]) == bytes.split_at(40_000));
    assert_eq!(word(&script.expect(mid::RD_COMPL), 16), 60_000 - 4096);
    assert_eq!(script.news(), None);
    script.finish()
}

fn ofed_cancels_a_half_read_advert(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    let bytes = noise(1, 30_000);
    assert!(receive(&mut script, 10_000, |script| offer(script, &bytes))? == bytes[..10_000]);
    script.send(mid::SRC_CANCEL, &[]);
    assert_eq!(word(&script.expect(mid::RD_COMPL), 16), 10_000 - 4096);
    script.expect(mid::SEND_SM);
    // With no advert open, a cancel means nothing.
    script.send(mid::SRC_CANCEL, &[]);
    assert_eq!(script.news(), None);
    script.send(mid::DATA, &bytes[10_000..]);
    assert!(script.read(20_000)? == bytes[10_000..]);
    script.finish()
}

/// A scripted peer to which our socket has advertised `bytes`, and that advert.
pub(crate) fn advertising(
    card: Card,
    zero_copy: ZeroCopy,
    bytes: &[u8],
) -> Result<(Script, Vec<u8>)> {
    let mut script = Script::connected(card, with_options(|it| it.zero_copy = zero_copy), 0x20)?;
    let buffer = script.pair.buffer(script.pair.server, bytes)?;
    script.socket().send_from(Part::whole(buffer)).unwrap();
    let advert = script.expect(mid::SRC_AVAIL);
    assert_eq!(
        (word(&advert, 16), &advert[32..]),
        (bytes.len() as u32, &bytes[..64])
    );
    Ok((script, advert))
}

/// Takes our socket's lent buffer back, and says how much of it was sent.
pub(crate) fn sent(script: &mut Script) -> Result<usize, tavor_ulp::sdp::Error> {
    let returned = script.socket().sent().expect("the loan is over");
    script.pair.release(returned.buffer);
    returned.outcome
}

fn ofed_reports_a_read_in_pieces_and_a_stale_answer_is_ignored(card: Card) -> Result<()> {
    let bytes = noise(1, 10_000);
    let (mut script, advert) = advertising(card, ZeroCopy::Read, &bytes)?;
    script.taken -= 1;
    script.send(mid::SEND_SM, &[]);
    script.taken += 1;
    assert_eq!(script.news(), None);

    // The bytes that came inline must be readable too.
    let memory = crate::script::advertised(&advert);
    assert!(script.rdma_read(memory, 10_000).unwrap() == bytes);
    script.send(mid::RD_COMPL, &4000u32.to_be_bytes());
    assert!(script.socket().sent().is_none());
    script.send(mid::RD_COMPL, &(6000u32 - 64).to_be_bytes());
    assert_eq!(sent(&mut script), Ok(10_000));
    assert_eq!(script.rdma_read(memory, 1), Err(Status::RemoteAccess));
    script.finish()
}

fn solaris_sees_no_data_while_our_advert_is_open(card: Card) -> Result<()> {
    let bytes = noise(1, 5000);
    let (mut script, _) = advertising(card, ZeroCopy::Read, &bytes)?;
    script.socket().shutdown()?;
    // It uses up its credit, and we read it all. The update that is owed rides on a cancel.
    for _ in 2..POSTED {
        assert_eq!(script.take(), None);
        script.send(mid::DATA, b"x");
        script.read(1)?;
    }
    let cancel = script.take().unwrap();
    assert_eq!(cancel[..4], [mid::SRC_CANCEL, 0, 0, POSTED as u8 - 1]);
    assert_eq!(script.take(), None);

    script.send(mid::SEND_SM, &[]);
    let rest = [script.expect(mid::DATA), script.expect(mid::DATA)];
    assert!([&rest[0][16..], &rest[1][16..]].concat() == bytes[64..]);
    script.expect(mid::DISCONN);
    assert_eq!(sent(&mut script), Ok(5000));
    script.finish()
}

fn winof_can_stream_to_us_with_its_miscounted_credit(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x11)?;
    let mut credits = u32::from(POSTED);
    for piece in noise(1, 4000).chunks(100) {
        while let Some(update) = script.take() {
            // It counts from the next message's number, not from the last's.
            credits = u32::from(update[3]) - (script.sent + 1 - word(&update, 12));
        }
        assert!(credits > 2, "starved after {} messages", script.sent);
        credits -= 1;
        script.send(mid::DATA, piece);
        assert_eq!(script.read(100)?, piece);
    }
    script.finish()
}

fn we_stop_at_the_credit_that_winof_never_renews(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x11)?;
    let bytes = noise(1, 100_000);
    let written = script.pair.fill(script.end.unwrap(), &bytes)?;
    script.pair.bed.run_for(Duration::from_secs(300));
    let mut arrived = Vec::<u8>::new();
    for window in [5, written / (BUFFER_SIZE - 16) - 5] {
        let messages: Vec<_> = std::iter::from_fn(|| script.take()).collect();
        assert_eq!(messages.len(), window);
        arrived.extend(messages.iter().flat_map(|message| &message[16..]));
        // Only its own data tells us of its buffers.
        script.send(mid::DATA, b"x");
    }
    assert!(arrived == bytes[..written]);
    script.finish()
}

fn the_end_that_closed_first_disconnects(card: Card) -> Result<()> {
    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    script.socket().shutdown()?;
    script.expect(mid::DISCONN);
    script.send(mid::DISCONN, &[]);
    assert_eq!(script.socket().state(), State::Finished);
    assert_eq!(script.event().1, EventKind::Closed(Cause::Disconnected));
    script.finish()?;

    let mut script = Script::connected(card, Config::DEFAULT, 0x22)?;
    script.send(mid::DISCONN, &[]);
    script.socket().shutdown()?;
    script.expect(mid::DISCONN);
    assert_eq!(script.socket().state(), State::Connected);
    script.disconnect();
    script.pair.pause();
    assert_eq!(script.socket().state(), State::Finished);
    script.finish()
}
