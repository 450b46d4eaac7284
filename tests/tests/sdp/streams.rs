//! Bytes on an open connection: gathering, credit, urgency, and dead peers.

use anyhow::Result;
use tavor_ib::Duration;
use tavor_ib::packet::Operation;
use tavor_ulp::sdp::{Config, Error, State, Urgent};

use crate::pair::{Card, Pair, kinds, mid, noise, with_options};

on_each_card! {
    a_long_stream_survives_loss,
    small_writes_go_at_once_when_idle_and_together_when_not,
    round_trips_need_no_updates,
    a_slow_reader_holds_the_writer_back_in_silence,
    buffers_can_be_filled_and_read_in_place,
    an_urgent_byte_keeps_its_place_and_stops_a_read,
    word_of_an_urgent_byte_overtakes_a_stalled_stream,
    a_dead_link_times_out_both_writer_and_reader,
    keepalives_cost_the_peer_nothing,
    an_idle_limit_counts_from_the_last_message,
}

fn a_long_stream_survives_loss(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    pair.bed.fabric().set_loss(0.02)?;
    pair.transfer(client, server, &noise(1, 4 << 20))?;
    assert!(pair.bed.fabric().lost() > 40);
    pair.finish()
}

fn small_writes_go_at_once_when_idle_and_together_when_not(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let (tap, bytes) = (pair.tap(pair.client), noise(1, 6400));
    for piece in bytes.chunks(64) {
        assert_eq!(pair.socket(client).write(piece), Ok(64));
    }
    assert_eq!(pair.socket(client).flush(), Err(Error::WouldBlock));
    assert_eq!(pair.read_exact(server, 6400)?, bytes);
    pair.wait(|pair| pair.socket(client).flush())?;
    let lengths: Vec<_> = tap
        .try_iter()
        .map(|it| u16::from_be_bytes([it[6], it[7]]))
        .collect();
    assert_eq!(lengths, [16 + 64, 16 + 99 * 64]);
    pair.finish()
}

fn round_trips_need_no_updates(card: Card) -> Result<()> {
    for receive_buffers in [4, 5, 8, 16] {
        let config = Config {
            receive_buffers,
            ..Config::SMALL
        };
        let (mut pair, client, server) = Pair::connected(card, config)?;
        let taps = [pair.tap(pair.client), pair.tap(pair.server)];
        for _ in 0..40 {
            pair.transfer(client, server, b"ping")?;
            pair.pause();
            pair.transfer(server, client, b"pong")?;
        }
        assert_eq!(taps.map(|tap| kinds(&tap).len()), [40, 40]);
        pair.finish()?;
    }
    Ok(())
}

fn a_slow_reader_holds_the_writer_back_in_silence(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let bytes = noise(1, 1 << 20);
    let written = [pair.fill(client, &bytes)?, pair.fill(server, &bytes)?];
    assert!(!pair.socket(client).readiness().writable);

    let taps = [pair.tap(pair.client), pair.tap(pair.server)];
    pair.bed.run_for(Duration::from_secs(600));
    assert_eq!(taps.map(|tap| kinds(&tap)), [[], []]);

    // One direction flows again while the other is still stalled.
    assert_eq!(pair.read_exact(server, written[0])?, bytes[..written[0]]);
    pair.transfer(client, server, &bytes)?;
    assert_eq!(pair.read_exact(client, written[1])?, bytes[..written[1]]);
    pair.finish()
}

fn buffers_can_be_filled_and_read_in_place(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    assert_eq!(pair.socket(client).write_with(|_| 0), Ok(0));
    let filled = pair.socket(client).write_with(|room| {
        room.fill(7);
        usize::MAX
    });
    assert_eq!(filled, Ok(2048 - 16));
    pair.until(|pair| pair.socket(server).readiness().readable.then_some(()));
    let mut socket = pair.socket(server);
    assert_eq!(socket.read_with(|_| 0), Ok(0));
    assert_eq!(socket.read_with(|_| 32), Ok(32));
    let rest = socket.read_with(|bytes| {
        assert_eq!(bytes, [7; 2000]);
        usize::MAX
    });
    assert_eq!((rest, socket.unread()), (Ok(2000), 0));
    pair.finish()
}

fn an_urgent_byte_keeps_its_place_and_stops_a_read(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    pair.socket(client).write(b"abc")?;
    pair.socket(client).write(b"de")?;
    pair.socket(client).write_urgent(b'!')?;
    pair.socket(client).write(b"fg")?;
    pair.pause();
    let (mut socket, mut bytes) = (pair.socket(server), [0; 16]);
    assert_eq!(socket.urgent(), Some(Urgent::After(5)));
    assert_eq!(socket.read(&mut bytes), Ok(5));
    assert_eq!(socket.urgent(), Some(Urgent::After(0)));
    assert_eq!(socket.read(&mut bytes[5..]), Ok(3));
    assert_eq!((&bytes[..8], socket.urgent()), (&b"abcde!fg"[..], None));
    pair.finish()
}

fn word_of_an_urgent_byte_overtakes_a_stalled_stream(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    for _ in 0..10 {
        pair.socket(client).write(b"x")?;
        pair.pause();
    }
    pair.socket(client).write_urgent(b'!')?;
    pair.pause();
    assert_eq!(pair.socket(server).urgent(), Some(Urgent::Announced));
    assert_eq!(pair.read_exact(server, 10)?, b"xxxxxxxxxx");
    assert_eq!(pair.socket(server).urgent(), Some(Urgent::After(0)));
    assert_eq!(pair.read_exact(server, 1)?, b"!");
    pair.finish()
}

fn a_dead_link_times_out_both_writer_and_reader(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    pair.socket(client).write(b"before")?;
    pair.pause();
    pair.cut(pair.server)?;
    pair.socket(client).write(b"after")?;
    assert_eq!(
        pair.wait(|pair| pair.socket(client).flush()),
        Err(Error::TimedOut)
    );
    let (bytes, end) = pair.read_to_end(server);
    assert_eq!((&bytes[..], end), (&b"before"[..], Err(Error::TimedOut)));
    pair.finish()
}

fn keepalives_cost_the_peer_nothing(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let mut options = pair.socket(server).options()?;
    options.keepalive = Some(Duration::ZERO);
    assert_eq!(
        pair.socket(server).set_options(options),
        Err(Error::InvalidInput)
    );
    options.keepalive = None;
    pair.socket(server).set_options(options)?;

    let tap = pair.tap(pair.client);
    let probes = pair.bed.fabric().tap(|packet| {
        let reth = packet.headers()?.reth?;
        Some((packet.operation()?, reth.length(), reth.key().0))
    });
    pair.bed.run_for(Duration::from_secs(190));
    assert_eq!(
        Vec::from_iter(probes.try_iter()),
        [(Operation::WriteOnly, 0, 0); 3]
    );
    pair.transfer(client, server, b"still here")?;
    assert_eq!(kinds(&tap), [mid::DATA]);
    pair.finish()
}

fn an_idle_limit_counts_from_the_last_message(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let config = with_options(|it| it.idle_timeout = Some(Duration::from_secs(100)));
    pair.socket(server).set_options(config.options)?;
    for _ in 0..3 {
        pair.bed.run_for(Duration::from_secs(90));
        pair.transfer(client, server, b"tick")?;
    }
    let start = pair.bed.now();
    assert_eq!(pair.ended(server), State::Failed(Error::TimedOut));
    assert_eq!((pair.bed.now() - start).as_secs_f64().round(), 100.0);
    pair.finish()
}
