//! Handles and buffers that are stale, or belong elsewhere.

use tavor_hca::{Device, Error, Group, GroupProfile, Hca, Interrupts, Profile, Resource};
use tavor_ib::verbs::{
    Destination, Part, Pool as _, QpCapacity, QpConfig, RemoteAccess, Service, SrqConfig, Tag,
};

use crate::node::{QKEY, assert_clean, awkward, finish, lone_machine, pair, reliable};

const FOREIGN: Error = Error::InvalidHandle;

#[test]
fn nothing_of_another_card_is_accepted() {
    // The two nodes make the same things in the same order, so all their numbers coincide.
    let [mut a, mut b] = pair();
    let (mine, theirs) = reliable(&mut a, &mut b, 4);
    let [(ud, qpn), _] =
        [&mut a, &mut b].map(|it| it.qp(&QpConfig::new(Service::Ud, it.cq, QpCapacity::new(1, 1))));
    a.ready(ud, b.path, qpn);
    let config = SrqConfig {
        receives: 1,
        scatter: 1,
    };
    let [_, srq] = [&mut a, &mut b].map(|it| it.group.create_srq(&mut it.hca, &config).unwrap());
    let [my_region, region] = [&mut a, &mut b].map(|it| {
        let part = it.part(b"x");
        it.group
            .grant(&mut it.hca, part, RemoteAccess::ALL)
            .unwrap()
    });
    let [_, window] = [&mut a, &mut b].map(|it| it.group.create_window(&mut it.hca).unwrap());
    let [my_pool, pool] =
        [&mut a, &mut b].map(|it| it.group.create_pool(&mut it.hca, 8, 1).unwrap());
    let address = b.group.create_address(&b.path).unwrap();
    let before = (a.commands(), a.doorbells(), b.commands());

    assert_eq!(a.group.sends(theirs).unwrap_err(), FOREIGN);
    assert_eq!(a.group.receives(theirs).unwrap_err(), FOREIGN);
    assert_eq!(a.group.shared_receives(srq).unwrap_err(), FOREIGN);
    assert_eq!(a.group.poll(b.cq).unwrap_err(), FOREIGN);
    assert_eq!(
        a.group.destroy_qp(&mut a.hca, theirs, |_, _| ()),
        Err(FOREIGN)
    );
    assert_eq!(
        a.group.destroy_qp(&mut b.hca, mine, |_, _| ()),
        Err(FOREIGN)
    );
    assert_eq!(a.group.create_cq(&mut b.hca, 1), Err(FOREIGN));
    assert_eq!(
        a.group
            .destroy_window(&mut a.hca, window)
            .unwrap_err()
            .error,
        FOREIGN
    );
    let to = Destination {
        address: &address,
        qpn,
        qkey: QKEY,
    };
    assert_eq!(
        a.group
            .datagrams(ud)
            .unwrap()
            .send(to, (), Tag(0))
            .unwrap_err()
            .error,
        FOREIGN
    );
    let part = b.part(b"theirs");
    let sent = a.group.sends(mine).unwrap().send(part, Tag(0)).unwrap_err();
    let received = a
        .group
        .receives(mine)
        .unwrap()
        .post(sent.returned.buffer, Tag(0))
        .unwrap_err();
    let granted = a
        .group
        .grant(
            &mut a.hca,
            Part::whole(received.returned),
            RemoteAccess::ALL,
        )
        .unwrap_err();
    let revoked = a.group.revoke(&mut a.hca, region).unwrap_err();
    let destroyed = a.group.destroy_pool(&mut a.hca, pool).unwrap_err();
    assert_eq!(
        [
            sent.error,
            received.error,
            granted.error,
            revoked.error,
            destroyed.error
        ],
        [FOREIGN; 5]
    );
    assert_eq!((a.commands(), a.doorbells(), b.commands()), before);

    b.pool
        .put(a.pool.put(granted.returned).unwrap_err().returned)
        .unwrap();
    for (node, region, pool) in [
        (&mut a, my_region, my_pool),
        (&mut b, revoked.returned, destroyed.returned),
    ] {
        node.pool
            .put(node.group.revoke(&mut node.hca, region).unwrap())
            .unwrap();
        node.group.destroy_pool(&mut node.hca, pool).unwrap();
    }
    finish([a, b]);
}

#[test]
fn a_handle_stays_dead_when_its_place_is_reused() {
    let machine = lone_machine(&awkward());
    let profile = Profile {
        qps: 1,
        cqs: 1,
        ..Profile::TINY
    };
    let (mut platform, mut dead, mut numbers) = (machine.platform(), Vec::new(), Vec::new());
    for _ in 0..2 {
        let Device { mut hca, mut group } = Device::bring_up(platform, &profile).unwrap();
        for _ in 0..3 {
            let cq = group.create_cq(&mut hca, 1).unwrap();
            assert_eq!(
                group.create_cq(&mut hca, 1),
                Err(Error::Exhausted(Resource::Cqs))
            );
            let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(1, 1));
            let (qp, qpn) = group.create_qp(&mut hca, &config).unwrap();
            for &(qp, cq) in &dead {
                assert_eq!(group.query_qp(&mut hca, qp), Err(FOREIGN));
                assert_eq!(group.count(cq), Err(FOREIGN));
            }
            assert_eq!(group.destroy_cq(&mut hca, cq), Err(Error::InUse));
            group.destroy_qp(&mut hca, qp, |_, _| ()).unwrap();
            group.destroy_cq(&mut hca, cq).unwrap();
            dead.push((qp, cq));
            numbers.push(qpn);
        }
        platform = Device { hca, group }.shut_down().unwrap();
    }
    assert!(
        numbers[0] != numbers[1] && numbers[1] != numbers[2],
        "late packets must miss"
    );
    assert_clean(&machine);
}

#[test]
fn groups_share_a_card_and_nothing_else() {
    let machine = lone_machine(&awkward());
    let profile = Profile {
        groups: 2,
        ..Profile::TINY
    };
    let mut hca = Hca::bring_up(machine.platform(), &profile).unwrap();
    let half = GroupProfile {
        qps: 2,
        cqs: 2,
        srqs: 0,
    };
    let mut one = hca.open_group(&half).unwrap();
    assert_eq!(
        hca.open_group(&profile.whole()).unwrap_err(),
        Error::Exhausted(Resource::Qps)
    );
    let mut other = hca.open_group(&half).unwrap();
    assert_eq!(
        hca.open_group(&half).unwrap_err(),
        Error::Exhausted(Resource::Groups)
    );

    let [cq, _] = [&mut one, &mut other].map(|group| group.create_cq(&mut hca, 1).unwrap());
    let config = QpConfig::new(Service::Rc, cq, QpCapacity::new(1, 1));
    assert_eq!(other.create_qp(&mut hca, &config), Err(FOREIGN));
    let refused = hca.close_group(one).unwrap_err();
    let mut one = refused.returned;
    one.destroy_cq(&mut hca, cq).unwrap();
    hca.close_group(one).unwrap();
    let again = hca.open_group(&half).unwrap();
    let mut hca = hca.shut_down().unwrap_err().returned;
    assert_eq!(refused.error, Error::InUse);

    hca.halt();
    for group in [again, other] {
        hca.close_group(group).unwrap();
    }
    hca.shut_down().unwrap();
    assert_clean(&machine);
}

const _: () = {
    use tavor_hca::platform::Volatile;
    const fn can_move_to_another_core<T: Send + 'static>() {}
    can_move_to_another_core::<(Group<Volatile>, Interrupts<Volatile>, tavor_hca::Pool)>();
    can_move_to_another_core::<(tavor_hca::Region<Volatile>, tavor_sim::host::Device)>();
};
