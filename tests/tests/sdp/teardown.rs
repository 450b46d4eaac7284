//! Commands that fail while connections are taken down.

use anyhow::Result;
use tavor_hca::hw::control::{Opcode, Status};
use tavor_sim::chip::CommandFault;
use tavor_sim::host::Program;
use tavor_ulp::sdp::Config;

use crate::pair::{Card, Pair};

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
