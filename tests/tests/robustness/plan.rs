//! The faults of cards, hosts and the manager, as a plan gives them.

use tavor_hca::hw::control::{Catastrophe, EqNumber, Opcode, Status};
use tavor_hca::{Error, Profile, Signal};
use tavor_ib::verbs::{Control, Event, Notify};
use tavor_ib::{Duration, PortNumber};
use tavor_sim::chip::CommandFault;
use tavor_sim::fabric::{CardFault, Fabric, FabricError, FaultPlan, NodeId};
use tavor_sim::host::{HostId, Program, Restartable, Testbed, VerbsHost};

const SECOND: Duration = Duration::from_secs(1);
const PROFILE: Profile = Profile {
    signal: Signal::Line,
    ..Profile::TINY
};

fn host() -> (Testbed, HostId<VerbsHost>, NodeId) {
    let fabric = Fabric::builder().places(1).build().unwrap();
    let (mut testbed, [host]) =
        Testbed::with_programs(fabric, |it, _| VerbsHost::boot(it, &PROFILE)).unwrap();
    testbed.run_for(SECOND);
    testbed[host].events.clear();
    let card = testbed[host].machine().node();
    (testbed, host, card)
}

/// Has the card suffer `fault` after a second, before which it is well.
fn suffer(testbed: &mut Testbed, host: HostId<VerbsHost>, fault: CardFault) {
    let card = testbed[host].machine().node();
    testbed
        .fabric()
        .apply(FaultPlan::new().card(SECOND, card, fault))
        .unwrap();
    testbed.run_for(SECOND / 2);
    assert_eq!(testbed[host].events, []);
    testbed.run_for(10 * SECOND);
}

#[test]
fn fatal_faults_halt_the_card_each_for_its_own_reason() {
    for (fault, reason) in [
        (
            CardFault::Catastrophe(Catastrophe::PARITY),
            Error::Catastrophe(Catastrophe::PARITY),
        ),
        (CardFault::Removal, Error::Vanished),
        (CardFault::EqOverflow(EqNumber(2)), Error::EventsLost),
    ] {
        let (mut testbed, host, card) = host();
        suffer(&mut testbed, host, fault);
        assert_eq!(testbed[host].events, [Event::DeviceFatal], "{fault:?}");
        assert_eq!(testbed[host].device.hca.fault(), Some(reason));
        assert!(!testbed.fabric().is_up(card.port(PortNumber::ONE)) || reason == Error::EventsLost);
        testbed.finish().unwrap();
    }
}

#[test]
fn commands_fail_recover_and_stall() {
    let (mut testbed, host, _) = host();
    let mut create_after = |fault| {
        suffer(&mut testbed, host, fault);
        let device = &mut testbed[host].device;
        device.group.create_cq(&mut device.hca, 1).map(drop)
    };
    let (opcode, status) = (Opcode::SW2HW_CQ, Status::BUSY);
    let refusal = CommandFault::fail(status).on(opcode).always();
    assert_eq!(
        create_after(CardFault::Command(refusal)),
        Err(Error::Command { opcode, status })
    );
    assert_eq!(create_after(CardFault::CommandsRecover), Ok(()));
    assert_eq!(
        create_after(CardFault::Command(CommandFault::stall().on(opcode))),
        Err(Error::Timeout(opcode))
    );
    testbed.finish().unwrap();
}

#[test]
fn a_completion_queue_overruns() {
    let (mut testbed, host, _) = host();
    let device = &mut testbed[host].device;
    let cq = device.create_cq(1).unwrap();
    device.group.arm(cq, Notify::Next).unwrap();
    let number = device.group.cq_number(cq).unwrap();
    suffer(&mut testbed, host, CardFault::CqOverrun(number));
    assert_eq!(testbed[host].events, [Event::CqFatal(number)]);
    testbed.finish().unwrap();
}

#[test]
fn an_interrupt_is_lost() {
    let (mut testbed, host, _) = host();
    let machine = testbed[host].machine().clone();
    let mut interrupts = testbed[host].device.hca.take_interrupts().unwrap();
    interrupts.handle_line(drop);
    suffer(&mut testbed, host, CardFault::LostInterrupts(1));
    for expected in [Err(Error::NoInterrupt), Ok(())] {
        assert_eq!(
            testbed[host]
                .device
                .hca
                .test_interrupt(|| machine.line_raised()),
            expected
        );
        testbed.run_for(SECOND);
    }
    testbed[host]
        .device
        .hca
        .restore_interrupts(interrupts)
        .unwrap();
    testbed.finish().unwrap();
}

#[test]
fn hosts_register_again_only_once_the_manager_is_back() {
    let (mut testbed, host, _) = host();
    let plan = FaultPlan::new()
        .manager_outage(SECOND..5 * SECOND)
        .restart_manager(9 * SECOND);
    testbed.fabric().apply(plan).unwrap();
    for expected in [0, 1, 2] {
        testbed.run_for(4 * SECOND);
        let events = testbed[host].events.iter();
        assert_eq!(
            events
                .filter(|it| matches!(it, Event::Reregister(_)))
                .count(),
            expected
        );
    }
    testbed.finish().unwrap();
}

#[test]
fn a_host_boots_again_at_once_unless_its_card_has_gone() {
    let fabric = Fabric::builder().places(1).build().unwrap();
    let boot = |machine, _| Restartable::boot(machine, |it| VerbsHost::boot(it, &PROFILE));
    let (mut testbed, [host]) = Testbed::with_programs(fabric, boot).unwrap();
    let card = testbed[host].machine().node();
    let plan = FaultPlan::new()
        .card(
            Duration::ZERO,
            card,
            CardFault::Catastrophe(Catastrophe::DDR),
        )
        .restart_host(10 * SECOND, card)
        .card(20 * SECOND, card, CardFault::Removal)
        .restart_host(21 * SECOND, card);
    testbed.fabric().apply(plan).unwrap();
    for (seconds, boots, up) in [(9, 1, false), (3, 2, true), (10, 3, false)] {
        testbed.run_for(seconds * SECOND);
        assert_eq!((testbed[host].boots(), testbed[host].is_up()), (boots, up));
    }
    assert!(testbed[host].program().is_err());
    testbed.finish().unwrap();
}

#[test]
fn a_host_that_cannot_boot_again_finds_its_card_gone() {
    let (mut testbed, host, card) = host();
    testbed.fabric().restart_host(card).unwrap();
    testbed.run_for(10 * SECOND);
    assert_eq!(testbed[host].device.hca.fault(), Some(Error::Vanished));
    testbed.finish().unwrap();
}

#[test]
fn a_plan_that_does_not_suit_the_fabric_is_refused_whole() {
    let mut fabric = Fabric::builder().manager(false).build().unwrap();
    let switch = fabric.find("switch").unwrap();
    let start = || FaultPlan::new().at(Duration::ZERO, |_| panic!("part of a refused plan ran"));
    std::assert_matches!(
        fabric.apply(start().restart_manager(SECOND)),
        Err(FabricError::NoManager)
    );
    for plan in [
        start().restart_host(SECOND, switch),
        start().card(SECOND, switch, CardFault::Removal),
    ] {
        assert_eq!(
            fabric.apply(plan).unwrap_err().to_string(),
            "\"switch\" has no card to disturb"
        );
    }
    fabric.run_for(2 * SECOND);
}
