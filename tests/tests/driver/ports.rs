//! Ports, the subnet manager's changes to them, and alternate paths.

use tavor_hca::hw::control::{CommandWord, Hcr, Opcode, Status, register};
use tavor_hca::platform::Bar;
use tavor_hca::{Device, Error, Profile};
use tavor_ib::mad::performance::{PerformanceMad, PortCounters};
use tavor_ib::mad::{Attribute, Class, Header, Mad, Method, TransactionId};
use tavor_ib::verbs::{
    AddressVector, AlternatePath, Destination, Event, GlobalRoute, MadAddress, MigrationState,
    QpAttributes, QpCapacity, QpConfig, QpState, Service, Tag,
};
use tavor_ib::{Duration, PKey, PKeyIndex, PortNumber, PortState, QKey, Qpn, Timeout};
use tavor_sim::chip::CommandFault;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{Host, HostConfig, Program, Testbed};
use tavor_sim::manager::Partition;
use tavor_sim::topology::Topology;
use zerocopy::IntoBytes;

use crate::node::{Node, assert_messages, awkward, finish, nodes_on, pair, reliable, toward};

/// Polls the nodes for a second, and gives the first one's events.
fn listen(nodes: &mut [&mut Node]) -> Vec<Event> {
    let mut heard = Vec::new();
    for _ in 0..200 {
        heard.extend(nodes[0].events());
        nodes[1..].iter_mut().for_each(|node| drop(node.events()));
    }
    heard
}

#[test]
fn a_port_comes_up_when_its_cable_and_then_its_manager_arrive_late() {
    let bed = Testbed::new(Fabric::builder().places(1).build().unwrap());
    let machine = bed.machine(&awkward()).unwrap();
    let end = machine.node().port(PortNumber::ONE);
    bed.fabric().manager_mut().unwrap().stop();
    bed.fabric().cut(end).unwrap();
    let device = Device::bring_up(machine.platform(), &Profile::TINY).unwrap();
    let mut node = Node::new(device, machine);
    let mut watch = || {
        let events = listen(&mut [&mut node]);
        (node.hca.query_port(PortNumber::ONE).unwrap().state, events)
    };
    assert_eq!(watch(), (PortState::Down, vec![]));
    bed.fabric().restore(end).unwrap();
    assert_eq!(watch(), (PortState::Init, vec![]));
    bed.fabric().manager_mut().unwrap().start();
    let (state, events) = watch();
    assert_eq!(
        (state, events.last()),
        (PortState::Active, Some(&Event::PortActive(PortNumber::ONE)))
    );
    assert!(events.contains(&Event::LidChanged(PortNumber::ONE)));
    bed.fabric().cut(end).unwrap();
    assert_eq!(
        watch(),
        (PortState::Down, vec![Event::PortDown(PortNumber::ONE)])
    );
    assert_eq!(
        node.hca.query_port(PortNumber::TWO),
        Err(Error::InvalidArgument)
    );
    node.finish();
}

#[test]
fn ipoib_comes_up_when_its_cable_and_then_its_manager_arrive_late() {
    let mut bed = Testbed::new(Fabric::builder().places(1).build().unwrap());
    let machine = bed.machine(&awkward()).unwrap();
    let end = machine.node().port(PortNumber::ONE);
    bed.fabric().manager_mut().unwrap().stop();
    bed.fabric().cut(end).unwrap();
    let host = bed.add(Host::boot(machine, &HostConfig::numbered(0)).unwrap());
    let comes_up = |bed: &mut Testbed| {
        bed.run_for(Duration::from_secs(60));
        bed[host].is_up()
    };
    assert!(!comes_up(&mut bed));
    bed.fabric().restore(end).unwrap();
    assert!(!comes_up(&mut bed));
    bed.fabric().manager_mut().unwrap().start();
    assert!(comes_up(&mut bed));
    bed.finish().unwrap();
}

#[test]
fn the_managers_changes_are_events() {
    let [mut a, mut b] = pair();
    let (port, key) = (PortNumber::ONE, PKey(0x8123));
    let guid = a.hca.query_gid(port, 0).unwrap().guid();
    let fabric = a.machine.fabric().clone();
    fabric
        .lock()
        .manager_mut()
        .unwrap()
        .set_partition(Partition::full(key))
        .unwrap();
    let changes = [port, PortNumber::TWO].map(Event::PKeysChanged);
    assert_eq!(listen(&mut [&mut a, &mut b]), changes);
    let keys = [0, 1, 2, 64].map(|index| a.hca.query_pkey(port, PKeyIndex::new(index)));
    assert_eq!(
        keys,
        [
            Ok(PKey::DEFAULT),
            Ok(key),
            Ok(PKey(0)),
            Err(Error::InvalidArgument)
        ]
    );

    let lid = fabric.lock().manager().unwrap().unused_lid().unwrap();
    fabric
        .lock()
        .manager_mut()
        .unwrap()
        .assign_lid(guid, lid)
        .unwrap();
    assert!(listen(&mut [&mut a, &mut b]).contains(&Event::LidChanged(port)));
    assert_eq!(a.hca.query_port(port).unwrap().lid, lid);
    fabric.lock().manager_mut().unwrap().restart();
    assert!(listen(&mut [&mut a, &mut b]).contains(&Event::Reregister(port)));
    finish([a, b]);
}

#[test]
fn the_card_answers_performance_queries_and_passes_other_classes_up() {
    let [mut a, mut b] = pair();
    let gid = b.hca.query_gid(PortNumber::ONE, 0).unwrap();
    let global = Some(GlobalRoute {
        gid,
        ..GlobalRoute::default()
    });
    for route in [b.path, AddressVector { global, ..b.path }] {
        let (to, mut heard) = (MadAddress::new(route, PKeyIndex::new(0)), [0; 256]);
        let header = Header::new(
            Class::PERFORMANCE,
            Method::GET,
            PortCounters::ID,
            TransactionId(1),
        );
        let mut request = Mad {
            header,
            ..Mad::default()
        };
        a.hca.send_mad(&to, request.bytes()).unwrap();
        b.events();
        a.events();
        assert_eq!(b.hca.receive_mad(&mut heard), None);
        let from = a.hca.receive_mad(&mut heard).unwrap();
        assert_eq!(
            (from.route.lid, from.route.global.map(|it| it.gid)),
            (b.path.lid, route.global.map(|it| it.gid))
        );
        assert_eq!(
            PerformanceMad::of(&heard).header.method,
            Method::GET_RESPONSE
        );

        // More than can wait, with nobody reading: the oldest are kept, and the port stays served.
        request.header.class = Class::CONNECTION;
        let lost = b.hca.lost_mads();
        for number in 0..100 {
            request.header.transaction.set(TransactionId(number));
            a.hca.send_mad(&to, request.bytes()).unwrap();
            b.events();
        }
        let mut next = || {
            b.hca
                .receive_mad(&mut heard)
                .map(|_| Mad::of(&heard).header.transaction.get().0)
        };
        assert_eq!(
            std::iter::from_fn(&mut next).collect::<Vec<_>>(),
            (0..64).collect::<Vec<_>>()
        );
        assert_eq!(b.hca.lost_mads() - lost, 100 - 64);
    }
    finish([a, b]);
}

/// Sends a datagram of the connection manager's class to the QP1 of `to`.
fn send_to_qp1(from: &mut Node, to: &Node) {
    let capacity = QpCapacity {
        inline: 256,
        ..QpCapacity::new(1, 1)
    };
    let (qp, qpn) = from.qp(&QpConfig::new(Service::Ud, from.cq, capacity));
    let qkey = QKey::MANAGEMENT;
    let attributes = QpAttributes {
        qkey: Some(qkey),
        ..toward(from.path, qpn)
    };
    from.group
        .make_ready(&mut from.hca, qp, &attributes)
        .unwrap();
    let (address, qpn) = (&from.group.create_address(&to.path).unwrap(), Qpn::GENERAL);
    let (to, bytes) = (
        Destination { address, qpn, qkey },
        [Class::CONNECTION.0; 256],
    );
    from.group
        .datagrams(qp)
        .unwrap()
        .send(to, &bytes[..], Tag(0))
        .unwrap();
    from.completions();
}

#[test]
fn a_failed_qp1_is_restarted_or_else_reported() {
    let refusal = Status::INTERNAL_ERROR;
    for refused in [false, true] {
        let [mut a, mut b] = pair();
        // It follows the reserved queue pairs and both ports' QP0.
        let qp1 = (1 << awkward().limits.log_reserved_qps) + 2;
        fail_qp(&b, qp1);
        if refused {
            let fault = CommandFault::fail(refusal).on(Opcode::RST2INIT);
            b.machine.chip(|chip| chip.inject(fault));
        }
        assert_eq!(b.events().contains(&Event::DeviceFatal), refused);
        send_to_qp1(&mut a, &b);
        b.events();
        assert_eq!(b.hca.receive_mad(&mut [0; 256]).is_none(), refused);
        finish([a, b]);
    }
}

/// Moves a queue pair to the error state behind the driver's back.
fn fail_qp(node: &Node, number: u32) {
    let mut hcr = Hcr::default();
    hcr.modifier = number.into();
    hcr.command = CommandWord::new()
        .with_go(true)
        .with_opcode(Opcode::TO_ERROR);
    for (offset, word) in (register::HCR as u64..)
        .step_by(4)
        .zip(hcr.as_bytes().chunks(4))
    {
        node.machine
            .chip(|chip| chip.bar_write(Bar::Registers, offset, word));
    }
}

const TWO_CABLES_EACH: &str = r#"
Switch 4 "switch"
[1] "a"[1]
[2] "a"[2]
[3] "b"[1]
[4] "b"[2]

Hca 2 "a"
[1] "switch"[1]
[2] "switch"[2]

Hca 2 "b"
[1] "switch"[3]
[2] "switch"[4]
"#;

#[test]
fn a_connection_migrates_to_the_second_ports_when_a_cable_is_cut() {
    let topology = Topology::from_bytes(TWO_CABLES_EACH.as_bytes()).unwrap();
    let fabric = Fabric::builder().topology(topology).build().unwrap();
    let [mut a, mut b] = nodes_on(fabric, &awkward(), &Profile::DEFAULT);
    let (sender, receiver) = reliable(&mut a, &mut b, 4);
    let [to_a, to_b] =
        [&mut a, &mut b].map(|node| node.hca.query_port(PortNumber::TWO).unwrap().lid);
    for (node, qp, lid) in [(&mut a, sender, to_b), (&mut b, receiver, to_a)] {
        let path = AddressVector::new(PortNumber::TWO, lid);
        let alternate = AlternatePath {
            path,
            pkey_index: PKeyIndex::new(0),
            ack_timeout: Timeout::new(14),
        };
        let (alternate, migration) = (Some(alternate), Some(MigrationState::Rearm));
        let attributes = QpAttributes {
            alternate,
            migration,
            ..QpAttributes::default()
        };
        node.group
            .modify_qp(&mut node.hca, qp, QpState::ReadyToSend, &attributes)
            .unwrap();
        assert_eq!(
            node.group
                .query_qp(&mut node.hca, qp)
                .unwrap()
                .attributes
                .alternate,
            alternate
        );
    }
    b.receive(receiver, 0..2);
    a.send(sender, [0]);
    let qpn = a.completions()[0].qpn;

    a.machine
        .fabric()
        .lock()
        .cut(a.machine.node().port(PortNumber::ONE))
        .unwrap();
    a.send(sender, [1]);
    a.machine.fabric().delay(Duration::from_millis(100));
    assert!(listen(&mut [&mut a, &mut b]).contains(&Event::PathMigrated(qpn)));
    assert_messages(&b.completions(), 0..2);
    assert_eq!(
        a.group
            .query_qp(&mut a.hca, sender)
            .unwrap()
            .attributes
            .port,
        Some(PortNumber::TWO)
    );
    finish([a, b]);
}
