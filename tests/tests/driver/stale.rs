//! What outlives its group, its queue or its bring-up, in memory that is used again.

use tavor_hca::boundary::{Privileged, Purpose};
use tavor_hca::{Device, Error, Profile, Resize};
use tavor_ib::verbs::{
    Control, Part, Pool as _, QpAttributes, QpCapacity, QpConfig, QpState, Region, RemoteAccess,
    Service, Tag,
};
use tavor_ib::{PKeyIndex, PortNumber};

use crate::node::{assert_clean, awkward, finish, lone_machine, nodes};
use crate::proxy::Proxy;

#[test]
fn a_closed_groups_buffers_and_windows_are_refused_by_its_successors() {
    let machine = lone_machine(&awkward());
    let mut device = Device::bring_up(machine.platform(), &Profile::TINY).unwrap();
    for restart in [true, false] {
        let buffer = device.create_pool(8, 1).unwrap().take().unwrap();
        let window = device.group.create_window(&mut device.hca).unwrap();
        if restart {
            device = Device::bring_up(device.shut_down().unwrap(), &Profile::TINY).unwrap();
        } else {
            device.hca.close_group(device.group).unwrap();
            device.group = device.hca.open_group(&Profile::TINY.whole()).unwrap();
        }
        let Device { hca, group } = &mut device;
        // After a restart these take the places that the old ones had.
        group.create_pool(hca, 8, 1).unwrap();
        let successor = group.create_window(hca).unwrap();
        let cq = group.create_cq(hca, 1).unwrap();
        let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(1, 1));
        let (qp, _) = group.create_qp(hca, &config).unwrap();
        let attributes = QpAttributes {
            port: Some(PortNumber::ONE),
            pkey_index: Some(PKeyIndex::new(0)),
            access: Some(RemoteAccess::NONE),
            ..QpAttributes::default()
        };
        group
            .modify_qp(hca, qp, QpState::Init, &attributes)
            .unwrap();

        let posted = group.receives(qp).unwrap().post(buffer, Tag(0));
        let destroyed = group.destroy_window(hca, window);
        assert_eq!(posted.unwrap_err().error, Error::InvalidHandle);
        assert_eq!(destroyed.unwrap_err().error, Error::InvalidHandle);
        group.destroy_window(hca, successor).unwrap();
        group.destroy_qp(hca, qp, |_, _| ()).unwrap();
        group.destroy_cq(hca, cq).unwrap();
    }
    assert_eq!(machine.take_violations(), []);
}

/// A queue's memory starts at the address 0, where a small machine may also have buffers.
#[test]
fn no_key_of_a_queue_could_pass_for_a_buffers() {
    let [mut node] = nodes(&awkward(), &Profile::DEFAULT);
    let mut proxy = Proxy::faithful(&mut node.hca);
    let pool = node.group.create_pool(&mut proxy, 8, 1).unwrap();
    let (id, brand) = (node.group.id(), proxy.memory.unwrap().key.0 >> 16);
    let mut next = |proxy: &mut Proxy<'_>| {
        let cq = node.group.create_cq(proxy, 1).unwrap();
        node.group.destroy_cq(proxy, cq).unwrap();
        proxy.memory.unwrap().key.0 >> 16
    };
    // A refusal uses a key up too, and much sooner.
    let distance = brand.wrapping_sub(next(&mut proxy)) as u16;
    for _ in 2..distance {
        let refused = proxy.allocate(id, Purpose::Requests, 1, usize::MAX);
        assert_eq!(refused, Err(Error::OutOfMemory));
    }
    let tags = [(); 2].map(|()| next(&mut proxy).wrapping_sub(brand) as i16);
    assert_eq!(tags, [-1, 1]);
    node.group.destroy_pool(&mut node.hca, pool).unwrap();
    finish([node]);
}

#[test]
fn the_resize_of_a_destroyed_queue_cannot_move_its_successor() {
    let machine = lone_machine(&awkward());
    let profile = Profile {
        cqs: 1,
        ..Profile::TINY
    };
    let Device { mut hca, mut group } = Device::bring_up(machine.platform(), &profile).unwrap();
    let mut stale = Vec::new();
    // This goes round the region table several times.
    for _ in 0..40 {
        let cq = group.create_cq(&mut hca, 1).unwrap();
        let resize = group.prepare_resize(&mut hca, cq, 2).unwrap();
        for old in &mut stale {
            assert_eq!(Resize::call(old, &mut hca), Err(Error::InvalidHandle));
        }
        group.destroy_cq(&mut hca, cq).unwrap();
        stale.push(resize);
    }
    Device { hca, group }.shut_down().unwrap();
    assert_clean(&machine);
}

#[test]
fn what_peers_are_told_changes_with_each_bring_up_and_not_with_pointers() {
    // Both machines are alive at once, so none of their memory is at the same address.
    let machines = [(); 2].map(|()| lone_machine(&awkward()));
    let [one, other] = machines.each_ref().map(|machine| {
        [0, 1].map(|_| {
            let mut device = Device::bring_up(machine.platform(), &Profile::TINY).unwrap();
            let buffer = device.create_pool(9000, 1).unwrap().take().unwrap();
            let part = Part {
                buffer,
                range: 5000..6000,
            };
            let remote = device.grant(part, RemoteAccess::ALL).unwrap().remote();
            device.shut_down().unwrap();
            remote
        })
    });
    assert_eq!(one, other);
    assert_ne!(one[0].key, one[1].key);
}
