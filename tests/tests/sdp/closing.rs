//! The ways in which a connection ends, and that each end learns the truth.

use anyhow::Result;
use tavor_ib::Duration;
use tavor_ib::packet::Operation;
use tavor_sim::fabric::Fault;
use tavor_ulp::sdp::{Config, Error, Options, State};

use crate::pair::{Card, End, Pair, kinds, mid, noise};

on_each_card! {
    a_half_closed_socket_goes_on_reading,
    both_ends_may_close_at_once,
    a_close_delivers_everything_however_late_it_is_read,
    an_abort_never_reads_as_the_end,
    closing_with_unread_bytes_resets,
    writing_to_a_closed_peer_resets,
    an_abort_after_a_shutdown_is_announced,
    a_closed_socket_does_not_wait_for_ever,
    a_lost_acknowledgement_does_not_spoil_a_close,
    a_close_that_never_arrived_is_not_finished,
}

fn freed(pair: &mut Pair, End(host, _): End) {
    pair.until(|pair| (pair.sdp(host).in_use() == 0).then_some(()));
}

fn a_half_closed_socket_goes_on_reading(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(client).write(b"request")?;
    pair.socket(client).shutdown()?;
    assert_eq!(pair.socket(client).write(b"more"), Err(Error::Shutdown));
    assert_eq!(pair.read_to_end(server), (b"request".to_vec(), Ok(())));

    pair.bed.run_for(Duration::from_secs(600));
    pair.transfer(server, client, &noise(1, 200_000))?;
    pair.socket(server).shutdown()?;
    assert_eq!(pair.read_to_end(client), (Vec::new(), Ok(())));
    assert_eq!(
        [pair.ended(client), pair.ended(server)],
        [State::Finished; 2]
    );
    assert_eq!(pair.socket(server).flush(), Ok(()));
    pair.finish()
}

fn both_ends_may_close_at_once(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    for end in [client, server] {
        pair.socket(end).write(b"bye")?;
        pair.socket(end).shutdown()?;
    }
    pair.pause();
    for end in [client, server] {
        assert_eq!(pair.socket(end).state(), State::Finished);
        assert_eq!(pair.read_to_end(end), (b"bye".to_vec(), Ok(())));
    }
    pair.finish()
}

fn a_close_delivers_everything_however_late_it_is_read(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let bytes = noise(1, 1 << 20);
    let written = pair.fill(client, &bytes)?;
    pair.socket(client).close()?;
    pair.bed.run_for(Duration::from_secs(3600));
    assert!(pair.read_to_end(server) == (bytes[..written].to_vec(), Ok(())));
    pair.socket(server).close()?;
    pair.pause();
    assert_eq!(
        [client, server].map(|End(host, _)| pair.sdp(host).in_use()),
        [0, 0]
    );
    pair.finish()
}

fn an_abort_never_reads_as_the_end(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::DEFAULT)?;
    let bytes = noise(1, 1 << 20);
    let written = pair.fill(client, &bytes)?;
    pair.socket(client).shutdown()?;
    pair.socket(client).abort();
    assert_eq!(pair.socket(client).read(&mut [0]), Err(Error::Aborted));
    let (arrived, end) = pair.read_to_end(server);
    assert!(arrived.len() < written && !arrived.is_empty() && bytes.starts_with(&arrived));
    assert_eq!(end, Err(Error::Reset));
    assert_eq!(pair.socket(server).write(b"x"), Err(Error::Reset));
    pair.finish()
}

fn closing_with_unread_bytes_resets(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(client).write(b"unwanted")?;
    pair.pause();
    pair.socket(server).close()?;
    assert_eq!(pair.read_to_end(client), (Vec::new(), Err(Error::Reset)));
    freed(&mut pair, server);
    pair.finish()
}

fn writing_to_a_closed_peer_resets(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(server).close()?;
    assert_eq!(pair.read_to_end(client), (Vec::new(), Ok(())));
    pair.socket(client).write(b"anybody?")?;
    pair.socket(client).shutdown()?;
    assert_eq!(pair.ended(client), State::Failed(Error::Reset));
    freed(&mut pair, server);
    pair.finish()
}

fn an_abort_after_a_shutdown_is_announced(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    let tap = pair.tap(pair.client);
    pair.socket(client).shutdown()?;
    pair.socket(client).abort();
    pair.socket(server).shutdown()?;
    assert_eq!(pair.ended(server), State::Failed(Error::Reset));
    assert_eq!(kinds(&tap), [mid::DISCONN, mid::ABORT_CONN]);
    pair.finish()
}

fn a_closed_socket_does_not_wait_for_ever(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(client).write(b"all of it")?;
    pair.socket(client).close()?;
    let start = pair.bed.now();
    freed(&mut pair, client);
    assert_eq!((pair.bed.now() - start).as_secs(), 60);
    assert_eq!(pair.ended(server), State::Failed(Error::Reset));
    assert_eq!(pair.read_to_end(server), (b"all of it".to_vec(), Ok(())));
    pair.finish()
}

/// The last sends then fail although they arrived.
fn a_lost_acknowledgement_does_not_spoil_a_close(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(client).shutdown()?;
    pair.pause();
    let acknowledgements = Fault::drop().when(|it| it.operation() == Some(Operation::Acknowledge));
    pair.bed.fabric().inject(acknowledgements);
    pair.socket(server).write(b"last words")?;
    pair.socket(server).shutdown()?;
    assert_eq!(
        [pair.ended(client), pair.ended(server)],
        [State::Finished; 2]
    );
    assert_eq!(pair.read_to_end(client), (b"last words".to_vec(), Ok(())));
    pair.finish()
}

/// Both ends have sent DisConn and a disconnect request follows, just as in a proper close.
fn a_close_that_never_arrived_is_not_finished(card: Card) -> Result<()> {
    let (mut pair, client, server) = Pair::connected(card, Config::SMALL)?;
    pair.socket(client).shutdown()?;
    pair.pause();
    let sends =
        Fault::drop().when(|it| it.operation() == Some(Operation::SendOnly) && it.mad().is_none());
    pair.bed.fabric().inject(sends);
    pair.socket(server).write(b"lost")?;
    pair.socket(server).shutdown()?;
    let idle_timeout = Some(Duration::from_micros(1));
    pair.socket(client).set_options(Options {
        idle_timeout,
        ..Options::DEFAULT
    })?;
    assert_eq!(pair.ended(server), State::Failed(Error::Reset));
    pair.finish()
}
