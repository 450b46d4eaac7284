//! Connections on a card that fails.

use anyhow::Result;
use tavor_hca::hw::control::{Opcode, Status};
use tavor_ib::{Duration, verbs};
use tavor_sim::chip::CommandFault;
use tavor_sim::fabric::{CardFault, FaultPlan};
use tavor_sim::host::Program;
use tavor_ulp::sdp::{Config, Error, State};

use crate::pair::{Card, Pair, SERVER};

#[test]
fn a_destroy_that_fails_in_passing_leaks_nothing() -> Result<()> {
    for opcode in [Opcode::TO_RESET, Opcode::HW2SW_CQ] {
        let (mut pair, client, _) = Pair::connected(Card::Real, Config::SMALL)?;
        let machine = pair.bed[pair.client].machine().clone();
        machine.chip(|chip| chip.inject(CommandFault::fail(Status::BUSY).on(opcode)));
        pair.socket(client).abort();
        pair.socket(client).close()?;
        pair.finish()?;
        assert_eq!(machine.chip(|chip| chip.clear_faults()), 0, "{opcode:?}");
    }
    Ok(())
}

#[test]
fn every_socket_hears_of_a_dead_adapter_whatever_it_was_doing() -> Result<()> {
    let (mut pair, open, _) = Pair::connected(Card::Real, Config::SMALL)?;
    let resolving = pair.dial("192.0.2.99:80".parse()?)?;
    let removal = FaultPlan::new().card(Duration::ZERO, pair.node(pair.client), CardFault::Removal);
    pair.bed.fabric().apply(removal)?;
    // A command that fails has the driver look at the card at once.
    assert!(pair.buffer(pair.client, b"x").is_err());
    let failed = State::Failed(Error::Device(verbs::Error::Device));
    assert_eq!([open, resolving].map(|it| pair.ended(it)), [failed; 2]);
    let later = pair.dial(SERVER)?;
    assert_eq!(pair.ended(later), failed);
    pair.finish()
}
