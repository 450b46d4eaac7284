//! A card that fails under the connection manager.

use tavor_hca::hw::control::{Opcode, Status};
use tavor_ib::verbs::{self, Event};
use tavor_sim::chip::CommandFault;
use tavor_sim::host::Program;
use tavor_ulp::cm::Cause::{Device, Disconnected, Rejected};
use tavor_ulp::cm::EventKind::{Closed, Replied};
use tavor_ulp::cm::RejectReason;
use tavor_ulp::{Error, Token};

use crate::rig::{Id, Rig, SERVICE};

const FAILED: tavor_ulp::cm::EventKind = Closed(Device(verbs::Error::Device));
const REFUSED: tavor_ulp::cm::EventKind = Closed(Rejected(RejectReason::NO_RESOURCES));

fn rig_failing(opcode: Opcode, host: fn(&Rig) -> Id) -> Rig {
    let rig = Rig::new();
    let fault = CommandFault::fail(Status::INTERNAL_ERROR).on(opcode);
    rig.bed[host(&rig)]
        .machine()
        .chip(|chip| chip.inject(fault));
    rig
}

#[test]
fn a_queue_pair_that_cannot_be_initialised_starts_nothing() {
    let mut rig = rig_failing(Opcode::RST2INIT, |rig| rig.client);
    let node = &mut rig.bed[rig.client];
    let endpoint = node.endpoint();
    let refused = node.cx().connect(&rig.path, SERVICE, &endpoint, Token(0));
    assert_eq!(refused, Err(Error::Device(verbs::Error::Device)));
    rig.expect_nothing(rig.server, crate::rig::LONG);
    rig.establish();
    rig.finish();
}

#[test]
fn a_transition_that_fails_at_the_active_end_closes_both() {
    for opcode in [Opcode::INIT2RTR, Opcode::RTR2RTS] {
        let mut rig = rig_failing(opcode, |rig| rig.client);
        let active = rig.connect();
        rig.accept(rig.server);
        rig.expect(rig.client, Replied);
        rig.bed[rig.client].cx().confirm(active.connection).unwrap();
        rig.expect(rig.client, FAILED);
        rig.expect(rig.server, REFUSED);
        rig.finish();
    }
}

#[test]
fn a_transition_that_fails_at_the_passive_end_closes_both() {
    let mut rig = rig_failing(Opcode::INIT2RTR, |rig| rig.server);
    rig.connect();
    rig.accept(rig.server);
    rig.expect(rig.server, FAILED);
    rig.expect(rig.client, REFUSED);
    rig.finish();

    let mut rig = rig_failing(Opcode::RTR2RTS, |rig| rig.server);
    rig.handshake();
    rig.expect(rig.server, FAILED);
    rig.expect(rig.client, Closed(Disconnected));
    rig.finish();
}

#[test]
fn a_card_that_vanishes_closes_every_connection() {
    let mut rig = Rig::new();
    for _ in 0..20 {
        rig.establish();
    }
    rig.bed[rig.client].machine().chip(|chip| chip.remove());
    for _ in 0..20 {
        rig.expect(rig.client, FAILED);
    }
    let mut node = rig.bed.remove(rig.client);
    assert_eq!(
        std::iter::from_fn(|| node.management.next_event()).last(),
        Some(Event::DeviceFatal)
    );
    rig.finish();
}
