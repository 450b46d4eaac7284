//! Asking the administrator about paths and the subnet's parts.

use std::collections::BTreeSet;

use tavor_ib::mad::admin::{
    LinkRecord, NodeRecord, PathComponents as Has, PathRecord, PortInfoRecord, SaMad, Selected,
    Selector,
};
use tavor_ib::mad::subnet::{Capabilities, NodeDescription};
use tavor_ib::mad::{Attribute, AttributeId, Class, Method, Status, TransactionId};
use tavor_ib::{Gid, Guid, Mtu, PKey, PortNumber, Rate};
use tavor_sim::fabric::Fault;
use tavor_tests::clusters::fat_tree;
use zerocopy::IntoBytes;

use crate::inspect::{assert_up, settle};
use crate::probe::probed;

#[test]
fn a_path_leads_to_the_port_that_was_named() {
    let (mut fabric, [a, b]) = probed(fat_tree(1, 2, 1), ["host0", "host1"]);
    let path = a.path(&mut fabric, b.gid(), PKey::DEFAULT).unwrap();
    assert_eq!(
        (path.source_lid.get(), path.mtu.mtu()),
        (a.lid(&fabric), Some(Mtu::Bytes2048))
    );
    let vector = path.address_vector(PortNumber::ONE, 0);
    assert_eq!(
        (vector.lid, vector.rate, vector.global),
        (b.lid(&fabric), Rate::SDR_4X, None)
    );

    for absent in [Gid::link_local(Guid(99)), Gid::new(1, b.guid)] {
        assert_eq!(
            a.path(&mut fabric, absent, PKey::DEFAULT),
            Err(Status::NO_RECORDS)
        );
    }
    let from_a = Has::SOURCE_LID.bits();
    assert_eq!(
        a.ask(&mut fabric, Method::GET, from_a, &path),
        Err(Status::TOO_MANY_RECORDS)
    );
    assert_eq!(a.table(&mut fabric, from_a, &path).len(), 5);
    assert_eq!(a.table(&mut fabric, 0, &path).len(), 25);
}

#[test]
fn selectors_bound_a_paths_mtu_and_rate() {
    use Selector::*;
    let (mut fabric, [a]) = probed(fat_tree(1, 1, 1), ["host0"]);
    let has = Has::SOURCE_GID
        | Has::DESTINATION_GID
        | Has::MTU
        | Has::MTU_SELECTOR
        | Has::RATE
        | Has::RATE_SELECTOR;
    let mut granted = |selector, mtu, rate| {
        let [mtu, rate] = [mtu, rate].map(|code| Selected::exactly(code).with_selector(selector));
        let wanted = PathRecord {
            source_gid: a.gid(),
            destination_gid: a.gid(),
            mtu,
            rate,
            ..PathRecord::default()
        };
        let path = a.ask(&mut fabric, Method::GET, has.bits(), &wanted).ok()?;
        Some((path.mtu.code(), path.rate.code()))
    };
    // Rate 5 is 5 Gb/s: less than rate 3, which is 10.
    assert_eq!(granted(LessThan, 4, 3), Some((3, 5)));
    assert_eq!(granted(GreaterThan, 3, 5), Some((4, 3)));
    assert_eq!(granted(Exactly, 2, 2), Some((2, 2)));
    assert_eq!(granted(Best, 0, 0), Some((4, 3)));
    assert_eq!(granted(GreaterThan, 4, 2), None);
    assert_eq!(granted(Exactly, 4, 6), None);
}

#[test]
fn tables_list_the_real_nodes_ports_and_links() {
    let topology = fat_tree(2, 4, 10);
    let (mut fabric, [host]) = probed(topology.clone(), ["host17"]);
    let owners = assert_up(&fabric);
    let nodes = host.table(&mut fabric, 0, &NodeRecord::default());
    assert_eq!(nodes.len(), owners.len());
    for node in &nodes {
        assert_eq!(
            fabric.name(owners[&node.lid.get()].node),
            Some(node.description.name())
        );
    }

    let links = host.table(&mut fabric, 0, &LinkRecord::default());
    let end = |lid, port| owners[&lid].node.port(port);
    let listed = links.iter().map(|l| {
        (
            end(l.from_lid.get(), l.from_port.get()),
            end(l.to_lid.get(), l.to_port.get()),
        )
    });
    let real: BTreeSet<_> = listed
        .filter(|&(from, to)| fabric.peer(from) == Some(to))
        .collect();
    assert_eq!([links.len(), real.len()], [2 * topology.cables().len(); 2]);

    let named = NodeRecord {
        description: NodeDescription::new("host17"),
        ..NodeRecord::default()
    };
    let found = host.ask(&mut fabric, Method::GET, 1 << 14, &named).unwrap();
    assert_eq!(found.info.port_guid.get(), host.guid);
    let own = PortInfoRecord {
        lid: found.lid,
        ..PortInfoRecord::default()
    };
    let own = host.ask(&mut fabric, Method::GET, 1, &own).unwrap();
    assert_eq!(own.info.status, host.port(&fabric).info().status);
    assert_eq!(host.table(&mut fabric, 1, &NodeRecord::default()), []);
}

#[test]
fn the_manager_is_found_by_its_capability() {
    let (mut fabric, [host]) = probed(fat_tree(1, 2, 1), ["host1"]);
    let mut wanted = PortInfoRecord::default();
    wanted.info.capabilities.set(Capabilities::MANAGER);
    let mut request = SaMad::new(Method::GET, TransactionId(1), 1 << 7, &wanted);
    request.header.modifier.set(1 << 31);
    host.tell_administrator(&mut fabric, &request);
    let found: PortInfoRecord = SaMad::of(&host.receive(&mut fabric).unwrap().mad).read();
    assert_eq!(found.lid, host.port(&fabric).info().manager_lid);
}

#[test]
fn lost_segments_are_sent_again_and_an_unheard_transfer_is_given_up() {
    let (mut fabric, [host]) = probed(fat_tree(1, 2, 20), ["host39"]);
    let whole = host.table(&mut fabric, 0, &NodeRecord::default());
    let is_segment = |p: &tavor_sim::fabric::Sighting<'_>| {
        p.mad()
            .is_some_and(|m| m.header.method == Method::GET_TABLE_RESPONSE)
    };
    let fault = fabric.inject(Fault::drop().when(is_segment).rate(0.15));
    assert_eq!(host.table(&mut fabric, 0, &NodeRecord::default()), whole);
    assert!(fabric.hits(fault) > 1);

    fabric.clear_faults();
    host.tell_administrator(
        &mut fabric,
        &SaMad::new(Method::GET_TABLE, TransactionId(1), 0, &whole[0]),
    );
    settle(&mut fabric);
    assert!((2..30).contains(&host.state(&mut fabric).inbox.len()));
}

#[test]
fn what_is_not_supported_is_refused_and_not_ignored() {
    let (mut fabric, [host]) = probed(fat_tree(1, 1, 1), ["host0"]);
    let cases = [
        (
            Method::GET,
            AttributeId(0x7777),
            2,
            Status::UNSUPPORTED_ATTRIBUTE,
        ),
        (
            Method::SET,
            PathRecord::ID,
            2,
            Status::UNSUPPORTED_ATTRIBUTE,
        ),
        (Method(0x14), PathRecord::ID, 2, Status::UNSUPPORTED_METHOD),
        (Method::GET, PathRecord::ID, 1, Status::BAD_VERSION),
    ];
    for (method, attribute, version, status) in cases {
        let mut request = SaMad::new(method, TransactionId(1), 0, &PathRecord::default());
        request.header.attribute.set(attribute);
        request.header.class_version = version;
        host.tell_administrator(&mut fabric, &request);
        assert_eq!(
            host.receive(&mut fabric).unwrap().header().status.get(),
            status
        );
    }
}

#[test]
fn random_requests_leave_the_administrator_working() {
    let (mut fabric, [host]) = probed(fat_tree(1, 2, 1), ["host1"]);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut request = SaMad::default();
        random.fill(request.as_mut_bytes());
        request.header.base_version = 1;
        (request.header.class, request.header.class_version) = (Class::ADMINISTRATION, 2);
        request.header.method = Method(random.choice([0x01, 0x02, 0x12, 0x15, 0x86]).unwrap());
        request.header.attribute.set(AttributeId(
            random
                .choice([
                    1, 3, 0x11, 0x12, 0x14, 0x15, 0x18, 0x20, 0x31, 0x33, 0x35, 0x38,
                ])
                .unwrap(),
        ));
        request
            .header
            .transaction
            .set(TransactionId(random.u64(..4)));
        request.rmpp.kind.0 %= 5;
        request.components.set(
            random.u64(..)
                & if random.bool() {
                    random.u64(..) & random.u64(..)
                } else {
                    !0
                },
        );
        request.data[0] = 0xff;
        request.data[16..32].copy_from_slice(&host.gid().0);
        host.tell_administrator(&mut fabric, &request);
        fabric.run_until_idle();
    }
    settle(&mut fabric);
    host.state(&mut fabric).inbox.clear();
    assert_up(&fabric);
    host.path(&mut fabric, host.gid(), PKey::DEFAULT).unwrap();
}
