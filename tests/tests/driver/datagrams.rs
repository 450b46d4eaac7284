//! Datagrams and multicast.

use tavor_hca::{Address, Error, Profile, Qp, Resource};
use tavor_ib::packet::Grh;
use tavor_ib::verbs::{
    AddressVector, Destination, GlobalRoute, QpAttributes, QpCapacity, QpConfig, QpState, Service,
    Status, Tag,
};
use tavor_ib::{Gid, Lid, PortNumber, Qpn, ServiceLevel};
use zerocopy::FromBytes;

use crate::node::{Node, QKEY, awkward, finish, nodes, pair};

fn datagram_qp(node: &mut Node) -> (Qp, Qpn) {
    let capacity = QpCapacity {
        inline: 16,
        ..QpCapacity::new(4, 4)
    };
    let (qp, qpn) = node.qp(&QpConfig::new(Service::Ud, node.cq, capacity));
    node.ready(qp, node.path, qpn);
    (qp, qpn)
}

fn send(node: &mut Node, qp: Qp, address: &Address, qpn: Qpn, bytes: &[u8]) {
    let to = Destination {
        address,
        qpn,
        qkey: QKEY,
    };
    node.group
        .datagrams(qp)
        .unwrap()
        .send(to, bytes, Tag(0))
        .unwrap();
}

fn to_gid(path: AddressVector, gid: Gid) -> AddressVector {
    AddressVector {
        global: Some(GlobalRoute {
            gid,
            ..GlobalRoute::default()
        }),
        ..path
    }
}

#[test]
fn a_scattered_datagram_names_its_sender_too() {
    let [mut a, mut b] = pair();
    let (sender, from) = datagram_qp(&mut a);
    let capacity = QpCapacity {
        scatter: 2,
        ..QpCapacity::new(1, 1)
    };
    let (receiver, to) = b.qp(&QpConfig::new(Service::Ud, b.cq, capacity));
    b.ready(receiver, b.path, to);
    let mut list = heapless::Vec::<_, 2>::from_iter([b.part(&[0; 40]), b.part(&[0; 5])]);
    b.group
        .receives(receiver)
        .unwrap()
        .post_scattered(&mut list, Tag(0))
        .unwrap();
    let address = a.group.create_address(&b.path).unwrap();
    send(&mut a, sender, &address, to, b"hello");
    let source = b.completions()[0].source;
    assert_eq!((source.qpn, source.lid), (from, a.path.lid));
    assert_eq!(&b.drain(receiver)[0].1[..5], b"hello");
    finish([a, b]);
}

#[test]
fn a_datagram_names_its_sender_and_leaves_room_for_a_global_route() {
    let [mut a, mut b] = pair();
    let ((sender, from), (receiver, to)) = (datagram_qp(&mut a), datagram_qp(&mut b));
    let gids = [&mut a, &mut b].map(|node| node.hca.query_gid(PortNumber::ONE, 0).unwrap());
    let plain = AddressVector {
        service_level: ServiceLevel::new(5),
        ..b.path
    };
    for (global, path) in [(false, plain), (true, to_gid(plain, gids[1]))] {
        b.receive(receiver, [0]);
        let address = a.group.create_address(&path).unwrap();
        send(&mut a, sender, &address, to, b"hello");
        let done = b.completions().remove(0);
        let (source, data) = (done.source, done.data.unwrap());
        assert_eq!(
            (source.qpn, source.lid, source.service_level.get()),
            (from, a.path.lid, 5)
        );
        assert_eq!((source.global, &data[40..]), (global, &b"hello"[..]));
        assert_eq!(
            Grh::read_from_bytes(&data[..40]).unwrap().source() == gids[0],
            global
        );
    }
    finish([a, b]);
}

#[test]
fn an_address_can_change_while_a_send_that_names_it_waits() {
    let [mut a, mut b] = pair();
    let ((sender, _), (receiver, to)) = (datagram_qp(&mut a), datagram_qp(&mut b));
    b.receive(receiver, [0]);
    let none = QpAttributes::default();
    a.group
        .modify_qp(&mut a.hca, sender, QpState::SendQueueDrained, &none)
        .unwrap();
    let mut address = a.group.create_address(&b.path).unwrap();
    send(&mut a, sender, &address, to, b"first");
    address = a.group.create_address(&a.path).unwrap();
    send(&mut a, sender, &address, to, b"second");
    assert_eq!(b.completions(), []);
    a.group
        .modify_qp(&mut a.hca, sender, QpState::ReadyToSend, &none)
        .unwrap();
    assert_eq!(&b.completions()[0].data.as_ref().unwrap()[40..], b"first");
    finish([a, b]);
}

#[test]
fn a_failed_send_queue_can_be_restarted() {
    let [mut a, mut b] = pair();
    let ((sender, _), (receiver, qpn)) = (datagram_qp(&mut a), datagram_qp(&mut b));
    b.receive(receiver, [0]);
    let wrong_port = AddressVector {
        port: PortNumber::TWO,
        ..b.path
    };
    let [bad, good] = [wrong_port, b.path].map(|path| a.group.create_address(&path).unwrap());
    send(&mut a, sender, &bad, qpn, b"bad");
    send(&mut a, sender, &good, qpn, b"flushed");
    let statuses: Vec<_> = a.completions().iter().map(|it| it.status).collect();
    assert_eq!(statuses, [Status::LocalQpOperation, Status::Flushed]);
    assert_eq!(
        a.group.query_qp(&mut a.hca, sender).unwrap().state,
        QpState::SendQueueError
    );
    a.group
        .modify_qp(
            &mut a.hca,
            sender,
            QpState::ReadyToSend,
            &QpAttributes::default(),
        )
        .unwrap();
    send(&mut a, sender, &good, qpn, b"good");
    assert_eq!(&b.completions()[0].data.as_ref().unwrap()[40..], b"good");
    finish([a, b]);
}

fn group(number: u8) -> Gid {
    Gid::new(0xff12 << 48, tavor_ib::Guid(number.into()))
}

/// The card loops a multicast back to its own members, so no switch need be programmed.
#[test]
fn multicast_follows_attachment_through_a_crowded_table() {
    let profile = Profile {
        multicast_groups: 4,
        ..Profile::DEFAULT
    };
    let [mut node] = nodes(&awkward(), &profile);
    let (sender, _) = datagram_qp(&mut node);
    let members = [(); 3].map(|()| datagram_qp(&mut node));
    members.iter().for_each(|&(qp, _)| node.receive(qp, [0]));
    let (mut random, mut attached) = (fastrand::Rng::with_seed(3), [[false; 3]; 5]);
    for _ in 0..300 {
        let (number, member) = (random.usize(..5), random.usize(..3));
        let (gid, qp, state) = (
            group(number as u8),
            members[member].0,
            &mut attached[number][member],
        );
        if random.u8(..3) == 0 {
            node.group.attach_multicast(&mut node.hca, qp, gid).unwrap();
            *state = true;
        } else {
            let expected = std::mem::take(state).ok_or(Error::InvalidArgument);
            assert_eq!(
                node.group.detach_multicast(&mut node.hca, qp, gid),
                expected
            );
        }
        let number = random.usize(..5);
        let path = to_gid(
            AddressVector::new(PortNumber::ONE, Lid(0xc123)),
            group(number as u8),
        );
        let address = node.group.create_address(&path).unwrap();
        send(&mut node, sender, &address, Qpn::MULTICAST, b"all");
        let done = node.completions();
        for (&(qp, qpn), attached) in members.iter().zip(attached[number]) {
            assert_eq!(
                done.iter().filter(|it| it.qpn == qpn).count(),
                usize::from(attached)
            );
            node.receive(qp, attached.then_some(0));
        }
    }
    // Halting ends every membership.
    node.hca.halt();
    node.finish();
}

#[test]
fn multicast_limits_are_errors() {
    let profile = Profile {
        multicast_groups: 1,
        ..Profile::DEFAULT
    };
    let [mut node] = nodes(&awkward(), &profile);
    let qps: Vec<_> = (0..57).map(|_| datagram_qp(&mut node).0).collect();
    let mut attach = |qp, gid| node.group.attach_multicast(&mut node.hca, qp, gid);
    assert_eq!(attach(qps[0], Gid::ZERO), Err(Error::InvalidArgument));
    qps[..56]
        .iter()
        .for_each(|&qp| attach(qp, group(1)).unwrap());
    assert_eq!(
        attach(qps[56], group(1)),
        Err(Error::Exhausted(Resource::MulticastMembers))
    );
    assert_eq!(attach(qps[0], group(2)), Ok(()));
    assert_eq!(
        attach(qps[0], group(3)),
        Err(Error::Exhausted(Resource::MulticastGroups))
    );
    assert_eq!(
        node.group.destroy_qp(&mut node.hca, qps[0], |_, _| ()),
        Err(Error::InUse)
    );
    node.hca.halt();
    node.finish();
}
