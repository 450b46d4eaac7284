//! Connecting, listening, and the ways in which they fail.

use std::net::SocketAddr;

use anyhow::Result;
use tavor_ib::Duration;
use tavor_ib::mad::{AttributeId, Class};
use tavor_sim::fabric::Fault;
use tavor_sim::host::{Host, Program};
use tavor_ulp::sdp::{Config, Error, State, Version};

use crate::pair::{Card, End, PORT, Pair, Plan, SERVER, noise, with_options};

on_each_card! {
    both_ends_know_both_addresses,
    a_host_can_connect_to_itself,
    version_one_connects_too,
    failures_have_distinct_errors,
    a_silent_listener_times_the_connection_out,
    bad_arguments_are_refused_at_once,
    a_full_backlog_holds_memory_down_and_loses_nobody,
    closing_a_listener_resets_what_it_had_not_handed_out,
    data_may_overtake_a_lost_confirmation,
    a_restarted_client_connects_again,
    running_out_of_memory_leaks_nothing,
}

fn both_ends_know_both_addresses(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::DEFAULT)?;
    for (to, from) in [
        ("192.0.2.2:80", "192.0.2.1"),
        ("[2001:db8::2]:80", "2001:db8::1"),
    ] {
        let to: SocketAddr = to.parse()?;
        let (client, server) = pair.connect(to)?;
        let source = pair.socket(client).local_address().unwrap();
        assert_eq!(source.ip().to_string(), from);
        assert_eq!(pair.socket(client).peer_address(), Ok(to));
        assert_eq!(pair.socket(server).peer_address(), Ok(source));
        assert_eq!(pair.socket(server).local_address(), Some(to));
        pair.transfer(client, server, b"hello")?;
    }
    pair.finish()
}

fn a_host_can_connect_to_itself(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::DEFAULT)?;
    pair.client = pair.server;
    let (client, server) = pair.connect(SERVER)?;
    pair.transfer(client, server, &noise(1, 300_000))?;
    pair.finish()
}

fn version_one_connects_too(card: Card) -> Result<()> {
    let mut plan = Plan::new(card, Config::SMALL);
    plan.configs[0] = Config {
        version: Version::One,
        ..Config::DEFAULT
    };
    let mut pair = plan.build()?;
    let (client, server) = pair.connect(SERVER)?;
    pair.transfer(client, server, &noise(1, 50_000))?;
    pair.transfer(server, client, &noise(2, 50_000))?;
    pair.finish()
}

fn failures_have_distinct_errors(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::DEFAULT)?;
    for (address, error) in [
        ("192.0.2.2:9", Error::Refused),
        ("192.0.2.77:9", Error::Unreachable),
        ("198.51.100.1:9", Error::Unreachable),
    ] {
        let client = pair.dial(address.parse()?)?;
        assert_eq!(pair.socket(client).write(b"x"), Err(Error::WouldBlock));
        assert_eq!(pair.settled(client), State::Failed(error), "{address}");
        assert_eq!(pair.sdp(client.0).next_ready(), Some(client.1));
        assert_eq!(pair.socket(client).write(b"x"), Err(error));
        assert_eq!(pair.socket(client).read(&mut [0]), Err(error));
        pair.socket(client).close()?;
        assert_eq!(pair.socket(client).read(&mut [0]), Err(Error::Closed));
        assert_eq!(pair.sdp(client.0).in_use(), 0);
    }
    pair.finish()
}

fn a_silent_listener_times_the_connection_out(card: Card) -> Result<()> {
    let limit = Duration::from_secs(5);
    let mut pair = Pair::new(card, with_options(|it| it.connect_timeout = limit))?;
    // The limit counts from the call, however long the stack has been idle.
    pair.bed.run_for(Duration::from_secs(100));
    let requests = Fault::drop().when(|packet| packet.is_mad(Class::CONNECTION, AttributeId(0x10)));
    pair.bed.fabric().inject(requests);
    let (start, client) = (pair.bed.now(), pair.dial(SERVER)?);
    assert_eq!(pair.settled(client), State::Failed(Error::TimedOut));
    assert_eq!((pair.bed.now() - start).as_secs(), limit.as_secs());
    pair.finish()
}

fn bad_arguments_are_refused_at_once(card: Card) -> Result<()> {
    let mut plan = Plan::new(card, Config::SMALL);
    plan.sockets = 1;
    let mut pair = plan.build()?;
    let mut sdp = pair.sdp(pair.client);
    for address in ["192.0.2.2:0", "0.0.0.0:80", "224.0.0.1:80", "[ff02::1]:80"] {
        assert_eq!(
            sdp.connect(address.parse::<SocketAddr>()?),
            Err(Error::InvalidInput)
        );
    }
    assert_eq!(sdp.listen(0, 1), Err(Error::InvalidInput));
    assert_eq!(sdp.listen(80, 0), Err(Error::InvalidInput));
    let listener = sdp.listen(80, 1)?;
    assert_eq!(sdp.listen(80, 1), Err(Error::PortInUse));
    sdp.unlisten(listener);
    assert_eq!(sdp.accept(listener), Err(Error::Closed));

    let first = sdp.connect(SERVER)?;
    assert_eq!(sdp.connect(SERVER), Err(Error::Full));
    sdp.socket(first).close()?;
    let second = sdp.connect(SERVER)?;
    assert_eq!(sdp.socket(first).close(), Err(Error::Closed));
    assert_eq!(sdp.socket(second).state(), State::Connecting);
    pair.finish()?;

    plan.configs[0].receive_buffers = 3;
    assert!(plan.build().is_err());
    Ok(())
}

/// OFED ignored the backlog, and later refused requests that it should have let retry.
fn a_full_backlog_holds_memory_down_and_loses_nobody(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::SMALL)?;
    let server = pair.server;
    let listener = pair.sdp(server).listen(PORT, 2)?;
    let clients: Vec<End> = (0..50).map(|_| pair.dial(SERVER)).collect::<Result<_>>()?;
    for accepted in 0..50 {
        pair.bed.run_for(Duration::from_millis(100));
        assert!(pair.sdp(server).in_use() <= accepted + 2);
        let end = End(server, pair.wait(|pair| pair.sdp(server).accept(listener))?);
        let source = pair.socket(end).peer_address().ok();
        let client = clients
            .iter()
            .find(|&&it| pair.socket(it).local_address() == source);
        pair.transfer(*client.unwrap(), end, &noise(accepted as u64, 3000))?;
    }
    pair.finish()
}

fn closing_a_listener_resets_what_it_had_not_handed_out(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::SMALL)?;
    let listener = pair.sdp(pair.server).listen(PORT, 4)?;
    let client = pair.dial(SERVER)?;
    assert_eq!(pair.settled(client), State::Connected);
    pair.pause();
    pair.sdp(pair.server).unlisten(listener);
    assert_eq!(pair.sdp(pair.server).in_use(), 0);
    assert_eq!(pair.ended(client), State::Failed(Error::Reset));
    pair.finish()
}

fn data_may_overtake_a_lost_confirmation(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::SMALL)?;
    let confirmations =
        Fault::drop().when(|packet| packet.is_mad(Class::CONNECTION, AttributeId(0x14)));
    let fault = pair.bed.fabric().inject(confirmations);
    let host = pair.server;
    let listener = pair.sdp(host).listen(PORT, 1)?;
    let client = pair.dial(SERVER)?;
    pair.wait(|pair| pair.socket(client).write(b"early"))?;
    let server = End(host, pair.wait(|pair| pair.sdp(host).accept(listener))?);
    assert_eq!(pair.read_exact(server, 5)?, b"early");
    pair.transfer(server, client, b"reply")?;
    assert!(pair.bed.fabric().hits(fault) > 0);
    pair.finish()
}

fn a_restarted_client_connects_again(card: Card) -> Result<()> {
    let plan = Plan::new(card, Config::SMALL);
    let mut pair = plan.build()?;
    let (_, forgotten) = pair.connect(SERVER)?;
    let machine = pair.bed.crash(pair.client)?;
    pair.client = pair.bed.add(Host::boot(machine, &plan.host(0))?);
    let (client, server) = pair.connect(SERVER)?;
    pair.transfer(client, server, b"back")?;
    std::assert_matches!(
        pair.ended(forgotten),
        State::Failed(Error::Reset | Error::TimedOut)
    );
    pair.finish()
}

fn running_out_of_memory_leaks_nothing(card: Card) -> Result<()> {
    let mut pair = Pair::new(card, Config::SMALL)?;
    let _listener = pair.sdp(pair.server).listen(PORT, 8)?;
    let machine = pair.bed[pair.client].machine().clone();
    for allowed in 0.. {
        machine.fail_allocation_after(Some(allowed));
        let client = pair.dial(SERVER)?;
        let state = pair.settled(client);
        machine.fail_allocation_after(None);
        if state == State::Connected {
            assert!(allowed > 1);
            break;
        }
        std::assert_matches!(state, State::Failed(Error::Device(_)), "{state:?}");
        pair.socket(client).close()?;
    }
    pair.finish()
}
