//! Unreliable datagrams.

use crate::link::{Link, QKEY, Settings, UD};
use crate::sys::*;
use crate::verbs::{Address, Send, pattern};

/// Every receive starts with room for a global route header.
const GRH: usize = 40;

pub fn unicast() {
    for (ports, global) in [([1, 2], false), ([2, 1], true), ([2, 2], true)] {
        let Link { a, b, card } = &Settings { ports, ..UD }.link();
        let address = Address::new(
            card,
            ibv_ah_attr {
                sl: 3,
                ..card.route(ports[0], ports[1], global)
            },
        );
        for (id, length) in (1..).zip([1, 33, 2047, 2048]) {
            let data = pattern(length, length);
            b.qp.receive(
                id,
                &[&[b.memory.part(0..30), b.memory.part(30..GRH + length)]],
            );
            let send = Send::new(id, IBV_WR_SEND_WITH_IMM, &[a.memory.put(0, &data)]);
            a.qp.post(&[send.immediate(77).to(&address, b.qp.number(), QKEY)]);
            a.cq.success(id);

            let got = b.cq.success(id);
            assert_eq!(
                (got.byte_len as usize, got.src_qp),
                (GRH + length, a.qp.number())
            );
            assert_eq!((got.slid, got.sl), (card.port(ports[0]).lid, 3));
            assert_eq!(
                got.wc_flags,
                IBV_WC_WITH_IMM | if global { IBV_WC_GRH } else { 0 }
            );
            b.memory.expect(GRH, &data);
            let gids = if global {
                ports.map(|port| card.gid(port))
            } else {
                [[0; 16]; 2]
            };
            b.memory.expect(8, gids.as_flattened());
        }
    }
}

pub fn keys() {
    const USE_OWN_KEY: u32 = 1 << 31;
    let Link { a, b, card } = &UD.link();
    let address = Address::new(card, card.route(1, 2, false));
    let before = card.port(2).qkey_viol_cntr;
    b.qp.receive(9, &[&[b.memory.part(0..100)]]);
    let send =
        |id, key| Send::of(id, &[a.memory.part(0..id as usize)]).to(&address, b.qp.number(), key);
    a.qp.post(&[send(1, QKEY + 1), send(2, USE_OWN_KEY)]);
    assert_eq!(b.cq.success(9).byte_len as usize, GRH + 2);
    assert_eq!(card.port(2).qkey_viol_cntr, before + 1);
    (1..=2).for_each(|id| _ = a.cq.success(id));
}

pub fn lengths() {
    let Link { a, b, card } = &UD.link();
    let address = Address::new(card, card.route(1, 2, false));
    let send =
        |id, length| Send::of(id, &[a.memory.part(0..length)]).to(&address, b.qp.number(), QKEY);
    b.qp.receive(
        1,
        &[&[b.memory.part(0..100)], &[b.memory.part(0..GRH + 100)]],
    );
    a.qp.post(&[send(1, 100), send(2, 100), send(3, 2049)]);
    b.cq.expect(1, IBV_WC_LOC_LEN_ERR);
    b.cq.success(2);
    (1..=2).for_each(|id| _ = a.cq.success(id));
    a.cq.expect(3, IBV_WC_LOC_LEN_ERR);
}

/// Enough groups that many share a hash bucket. The adapter copies to its own members.
pub fn multicast_chains() {
    const GROUPS: u128 = 400;
    const LID: u16 = 0xc3f0;
    let Link { a, b, card } = &Settings {
        ports: [1, 1],
        ..UD
    }
    .link();
    let group =
        |n: u128| (0xff12 << 112 | (n + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)).to_be_bytes();
    for n in 0..GROUPS {
        a.qp.set_membership(group(n), LID, true);
        b.qp.set_membership(group(n), LID, true);
    }
    // Emptying a group takes it out of its chain.
    let emptied = |n: &u128| n.is_multiple_of(3);
    let leave = |n| [a, b].map(|end| end.qp.set_membership(group(n), LID, false));
    (0..GROUPS).filter(emptied).for_each(|n| _ = leave(n));

    for n in 0..GROUPS {
        let id = n as u64;
        let mut route = ibv_ah_attr {
            dlid: LID,
            ..card.route(1, 1, true)
        };
        route.grh.dgid.raw = group(n);
        let address = Address::new(card, route);
        // A receive waits through an emptied group, and must get the next group's datagram.
        if !emptied(&(n + 2)) {
            _ = [a, b].map(|end| end.qp.receive(0, &[&[end.memory.part(0..100)]]));
        }
        a.qp.post(&[Send::of(id + 1, &[a.memory.part(200..208)]).to(&address, 0xff_ffff, QKEY)]);
        a.cq.success(id + 1);
        for end in [a, b].into_iter().filter(|_| !emptied(&n)) {
            end.cq.success(0);
            end.memory.expect(24, &group(n));
        }
    }
    b.cq.expect_none();
    (0..GROUPS)
        .filter(|n| !emptied(n))
        .for_each(|n| _ = leave(n));
}
