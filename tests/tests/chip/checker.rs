//! Each rule of the checker, broken once.

use tavor_hca::hw::control::*;
use tavor_hca::hw::queue::{CqCommand, Doorbell, EqCommand, Link, SendOpcode, WqeAddress, WqeSize};
use tavor_ib::packet::{self, Bth, Deth, Grh, Headers, Lrh};
use tavor_ib::verbs::{self, GlobalRoute};
use tavor_ib::{Gid, Lid, PKey, PortNumber, Psn, QKey, Qpn, SrqNumber};
use tavor_sim::chip::{Bar, Object, Rule, Violation};
use tavor_sim::fabric::Packet;

use crate::card::*;
use crate::notification::complete;
use crate::setup::{TO_READY, cards, context, layout, pair};

const ON_QP: Object = Object::Qp(QP);
const NOP: CommandWord = CommandWord::new().with_opcode(Opcode::NOP);

#[test]
fn a_violation_names_its_object_and_its_rule() {
    let violation = Violation {
        object: ON_QP,
        rule: Rule::WqeChanged(0x4000),
    };
    assert_eq!(
        violation.to_string(),
        "QP 0x700400: the WQE at 0x4000 changed while the card owned it"
    );
}

#[test]
fn registers() {
    let [a, _b] = cards(0);
    a.set_register(0x100, 0);
    a.chip(|chip| {
        chip.bar_write(Bar::Doorbells, 0x14, &[0; 4]);
        chip.bar_write(Bar::Ddr, 0x40, &[0; 4]);
        chip.config_write(4, &[0]);
    });
    assert_eq!(a.register(register::ECR), u32::MAX);
    a.expect_violations(&[
        (
            Object::Register(Bar::Registers, 0x100),
            Rule::NoSuchRegister,
        ),
        (Object::Register(Bar::Doorbells, 0x14), Rule::NoSuchRegister),
        (Object::Register(Bar::Ddr, 0x40), Rule::PrivateDdr),
        (
            Object::Register(Bar::Registers, register::ECR as u64),
            Rule::DecodingOff,
        ),
    ]);
}

#[test]
fn the_command_register() {
    let [a, _b] = cards(0);
    a.issue(NOP, 1, 0);
    a.issue(NOP, 2, 0);
    a.step();
    a.issue(NOP.with_by_event(true), 3, 0);
    a.step();
    a.expect_violations(&[
        (Object::Command(Opcode::NOP, 1), Rule::CommandBusy),
        (Object::Command(Opcode::NOP, 3), Rule::NoCommandQueue),
    ]);
}

#[test]
fn commands_that_no_correct_driver_issues() {
    let [a, _b] = pair();
    for (opcode, modifier, status) in [
        (Opcode(0x77), 0, Status::BAD_OPCODE),
        (Opcode::INIT_HCA, 0, Status::BAD_SYSTEM_STATE),
        (Opcode::INIT2RTR, QP.get(), Status::BAD_QP_STATE),
        (Opcode::TO_RESET, QP.get(), Status::BAD_QP_STATE),
        (Opcode::RST2INIT, 5, Status::BAD_RESOURCE),
        (Opcode::SW2HW_CQ, CQ.get(), Status::BAD_RESOURCE_STATE),
        (Opcode::HW2SW_MPT, 0x20, Status::BAD_RESOURCE_STATE),
        (Opcode::SW2HW_MPT, 0x100, Status::BAD_INDEX),
        (Opcode::WRITE_MTT, 2, Status::BAD_SEGMENT),
        (Opcode::CLOSE_IB, 3, Status::BAD_PARAMETER),
    ] {
        assert_eq!(
            a.try_command((opcode, 0), modifier, &[0u8; 512]),
            Some(status)
        );
        a.expect_violations(&[(Object::Command(opcode, modifier), Rule::Refused(status))]);
    }

    a.command(Opcode::CLOSE_HCA, 0, &());
    let mut overlapping = layout();
    overlapping.cqs = Table::new(overlapping.qps.base(), 8);
    a.try_command((Opcode::INIT_HCA, 0), 0, &overlapping);
    a.expect_violations(&[(
        Object::Command(Opcode::INIT_HCA, 0),
        Rule::Refused(Status::BAD_PARAMETER),
    )]);
}

#[test]
fn dma() {
    let [mut a, _b] = pair();
    a.post(&[Work::send(RAM, 8)]);
    a.step();
    assert_eq!(a.poll(), [verbs::Status::LocalProtection]);
    a.chip(|chip| chip.config_write(4, &[2]));
    a.try_command((Opcode::QUERY_FW, 0), 0, &());
    a.expect_violations(&[
        (ON_QP, Rule::StrayDma(RAM)),
        (Object::Command(Opcode::QUERY_FW, 0), Rule::MasteringOff),
    ]);
}

#[test]
fn a_queue_whose_region_is_gone() {
    let [mut a, _b] = pair();
    a.command(Opcode::HW2SW_MPT, KEY & 0xff, &());
    complete(&mut a, 1);
    a.expect_violations(&[
        (ON_QP, Rule::QueueUnreachable(SENDS_AT)),
        (Object::Cq(CQ), Rule::QueueUnreachable(CQ_AT)),
        (Object::Eq(EqNumber(EQ)), Rule::QueueUnreachable(EQ_AT)),
    ]);
}

#[test]
fn doorbells_for_the_wrong_object_page_or_state() {
    let [mut a, _b] = cards(0);
    let send = a.write_sends(&[Work::write(DATA, 1)]);
    a.ring(send);
    a.transition(&context(Lid(2)), &TO_READY[..2]);
    a.ring_on(PAGE + 1, send);
    a.ring(send);
    let (rung, owner) = (UarPage(PAGE as u32 + 1), UarPage(PAGE as u32));
    a.expect_violations(&[
        (ON_QP, Rule::NoSuchObject),
        (ON_QP, Rule::WrongPage { rung, owner }),
        (ON_QP, Rule::SendTooEarly),
    ]);
}

#[test]
fn a_receive_beside_a_shared_queue() {
    let [mut a, _b] = cards(0);
    let (mut srq, mut qp) = (SrqContext::default(), context(Lid(2)));
    srq.wqes.set_units(2);
    a.command(Opcode::SW2HW_SRQ, 64, &srq);
    qp.srq = QpSrq::new()
        .with_enabled(true)
        .with_number(SrqNumber::new(64));
    a.transition(&qp, TO_READY);
    a.receive(DATA, 8);
    a.expect_violations(&[(ON_QP, Rule::ReceiveBesideSrq)]);
}

#[test]
fn a_wqe_that_changes_or_is_posted_twice() {
    let [mut a, mut b] = pair();
    let receive = b.write_receive(DATA, 8);
    b.ring(receive);
    b.ring(receive);
    a.post(&[Work::send(DATA, 8)]);
    a.put(SENDS_AT + 16, &data(DATA, 4));
    b.put(RECEIVES_AT + 16, &data(DATA + 1, 8));
    a.step();
    a.expect_violations(&[(ON_QP, Rule::WqeChanged(SENDS_AT as u32))]);
    let at = RECEIVES_AT as u32;
    b.expect_violations(&[
        (ON_QP, Rule::WqeReposted(at)),
        (ON_QP, Rule::WqeChanged(at)),
    ]);
}

#[test]
fn a_send_that_is_rung_but_not_linked() {
    let [mut a, _b] = pair();
    a.post(&[Work::write(DATA, 1)]);
    let second = a.write_sends(&[Work::write(DATA, 1)]);
    a.put(SENDS_AT + 4, &0u32);
    a.ring(second);
    a.expect_violations(&[(ON_QP, Rule::Unlinked(SENDS_AT as u32 + 128))]);
}

#[test]
fn a_chain_with_no_end() {
    let [mut a, _b] = pair();
    let doorbell = a.write_sends(&[Work::write(DATA, 1), Work::write(DATA, 1)]);
    let (address, size) = (WqeAddress::new(SENDS_AT as u32 + 128), WqeSize::new(3));
    let opcode = SendOpcode::Write.code();
    a.put(
        SENDS_AT + 128,
        &Link {
            address,
            size,
            opcode,
            ..Link::default()
        }
        .encode(),
    );
    a.ring(doorbell);
    a.expect_violations(&[(ON_QP, Rule::TooManyWqes)]);
    assert_eq!(a.events(), [Eqe::Qp(EventType::QP_FATAL, QP)]);
}

#[test]
fn receive_links_that_lead_nowhere() {
    let [mut a, _b] = pair();
    let first = a.write_receive(DATA, 8);
    a.put(RECEIVES_AT, &0u32);
    a.ring(first);
    a.write_receive(DATA, 8);
    a.put(RECEIVES_AT + 64 + 4, &0u32);
    let (address, size) = (WqeAddress::new(RECEIVES_AT as u32 + 64), WqeSize::new(2));
    a.ring(Doorbell::Receive {
        queue: QP.get(),
        address,
        size,
        count: 2,
    });
    a.expect_violations(&[
        (ON_QP, Rule::BadReceiveLink(RECEIVES_AT as u32)),
        (ON_QP, Rule::BrokenChain(RECEIVES_AT as u32 + 128)),
    ]);
}

#[test]
fn a_consumer_that_runs_ahead_or_keeps_its_entries() {
    let [mut a, _b] = pair();
    complete(&mut a, 1);
    a.put(CQ_AT + 63, &0u8);
    complete(&mut a, 1);
    a.ring(Doorbell::Cq(CQ, CqCommand::Advance(3)));
    a.ring(Doorbell::Eq(EQ, EqCommand::SetConsumer(1)));
    a.expect_violations(&[
        (Object::Cq(CQ), Rule::EntryNotReturned(1)),
        (Object::Cq(CQ), Rule::ConsumerAhead),
        (Object::Eq(EqNumber(EQ)), Rule::ConsumerAhead),
    ]);
}

#[test]
fn an_event_queue_that_is_never_drained() {
    let [mut a, _b] = pair();
    complete(&mut a, 1);
    for _ in 0..2 * ENTRIES {
        a.ring(Doorbell::Cq(CQ, CqCommand::Arm(None)));
        a.ring(Doorbell::Eq(EQ, EqCommand::DisarmCq(CQ)));
    }
    a.expect_violations(&[(Object::Eq(EqNumber(EQ)), Rule::EventsLost)]);
    let events = a.events();
    assert_eq!(
        events[ENTRIES as usize - 3..],
        [Eqe::Completion(CQ), Eqe::Other(EventType::EQ_OVERFLOW)]
    );
}

#[test]
fn a_multicast_chain_that_loops() {
    let [a, b] = cards(0);
    let mut entry = [MulticastHeader::default(); 2];
    entry[0].link.set_next(2);
    [0, 2]
        .into_iter()
        .for_each(|index| a.command(Opcode::WRITE_MGM, index, &entry));
    let bth = Bth::new(
        packet::Opcode::DATAGRAM,
        PKey::DEFAULT,
        Qpn::MULTICAST,
        Psn::new(0),
    );
    let route = GlobalRoute {
        gid: Gid([0xff; 16]),
        ..GlobalRoute::default()
    };
    let headers = Headers {
        grh: Some(Grh::new(Gid::ZERO, &route)),
        deth: Some(Deth::new(QKey(1), QP)),
        ..Headers::new(Lrh::new(Lid(2), Lid::FIRST_MULTICAST), bth)
    };
    assert!(
        b.fabric
            .lock()
            .send_from(b.node.port(PortNumber::ONE), Packet::new(&headers, 0))
    );
    a.step();
    a.expect_violations(&[(Object::Multicast(0), Rule::BrokenGroupChain)]);
}
