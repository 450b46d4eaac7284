//! The states of a queue pair, and its paths.

use crate::link::{End, Link, RC, Settings, UC, bring_up};
use crate::sys::*;
use crate::verbs::Send;

pub fn query() {
    let settings = Settings {
        global: true,
        retries: 5,
        rnr_retries: 3,
        ..RC
    };
    let Link { a, b, card } = &settings.link();
    let fields = |of: ibv_qp_attr| {
        // SAFETY: any bytes are a GID.
        let gid = unsafe { of.ah_attr.grh.dgid.raw };
        let path = (
            of.port_num,
            of.ah_attr.dlid,
            of.ah_attr.is_global,
            gid,
            of.path_mtu,
        );
        let peer = (of.dest_qp_num, of.sq_psn, of.rq_psn, of.qp_access_flags);
        let timing = (of.timeout, of.retry_cnt, of.rnr_retry, of.min_rnr_timer);
        (path, peer, timing, of.max_rd_atomic, of.max_dest_rd_atomic)
    };
    let given = settings.attributes(card, 1, &a.qp);
    assert_eq!(fields(b.qp.query()), fields(given));
    b.greet(a, 1);
    assert_eq!(
        (b.qp.query().sq_psn, a.qp.query().rq_psn),
        (given.sq_psn + 1, given.sq_psn + 1)
    );
}

pub fn established() {
    let Link { a, b, card } = &RC.unconnected();
    bring_up(&a.qp, RC.attributes(card, 0, &b.qp), IBV_QPS_RTS);
    bring_up(&b.qp, RC.attributes(card, 1, &a.qp), IBV_QPS_RTR);
    (1..3).for_each(|id| a.greet(b, id));
    card.expect_events(&[IBV_EVENT_COMM_EST]);
}

pub fn drained() {
    let Link { a, b, card } = &RC.link();
    // With no receive posted, the first send has begun but cannot end.
    a.qp.post(&[Send::of(1, &[])]);
    a.cq.expect_none();
    let announce = ibv_qp_attr {
        en_sqd_async_notify: 1,
        ..Default::default()
    };
    a.qp.modify(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY, announce);
    a.qp.post(&[Send::of(2, &[])]);
    card.expect_events(&[]);
    assert_eq!(
        (a.qp.query().qp_state, a.qp.query().sq_draining),
        (IBV_QPS_SQD, 1)
    );

    b.qp.receive(1, &[&[], &[]]);
    _ = [a, b].map(|end| end.cq.success(1));
    card.expect_events(&[IBV_EVENT_SQ_DRAINED]);
    a.cq.expect_none();
    assert_eq!(
        (a.qp.query().qp_state, a.qp.query().sq_draining),
        (IBV_QPS_SQD, 0)
    );
    b.greet(a, 3);

    a.qp.modify(
        IBV_QPS_SQD,
        IBV_QP_TIMEOUT,
        ibv_qp_attr {
            timeout: 17,
            ..Default::default()
        },
    );
    a.qp.enter(IBV_QPS_RTS);
    _ = [a, b].map(|end| end.cq.success(2));
    assert_eq!(a.qp.query().timeout, 17);
}

pub fn send_queue_error() {
    let Link { a, b, .. } = &UC.link();
    let forged = ibv_sge {
        lkey: 0x7fff_0000,
        ..a.memory.part(0..8)
    };
    a.qp.post(&[Send::of(1, &[forged]), Send::of(2, &[])]);
    a.cq.expect(1, IBV_WC_LOC_PROT_ERR);
    a.qp.post(&[Send::of(3, &[])]);
    (2..=3).for_each(|id| _ = a.cq.expect(id, IBV_WC_WR_FLUSH_ERR));
    assert_eq!(a.qp.query().qp_state, IBV_QPS_SQE);
    b.greet(a, 4);
    a.qp.enter(IBV_QPS_RTS);
    a.greet(b, 5);
}

pub fn reset_and_reuse() {
    let Link { a, b, card } = &RC.link();
    for round in 0..3 {
        a.greet(b, round);
        a.qp.receive(100, &[&[], &[]]);
        a.qp.post(&[Send::of(100, &[])]);
        _ = [a, b].map(|end| end.qp.enter(IBV_QPS_RESET));
        RC.connect(card, [&a.qp, &b.qp]);
        b.greet(a, round);
    }
    a.cq.expect_none();
}

/// Gives both ends the reverse of their path as an alternate.
fn load_alternates(Link { a, b, card }: &Link, state: ibv_mig_state) {
    for (end, from, to) in [(a, 2, 1), (b, 1, 2)] {
        let alternate = ibv_qp_attr {
            alt_ah_attr: card.route(from, to, false),
            alt_port_num: from,
            alt_timeout: RC.timeout,
            path_mig_state: state,
            ..Default::default()
        };
        end.qp.modify(
            IBV_QPS_RTS,
            IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
            alternate,
        );
    }
}

#[track_caller]
fn expect_migrated(Link { a, b, card }: &Link) {
    a.greet(b, 8);
    b.greet(a, 9);
    card.expect_events(&[IBV_EVENT_PATH_MIG; 2]);
    let place = |end: &End| (end.qp.query().path_mig_state, end.qp.query().port_num);
    assert_eq!(
        [place(a), place(b)],
        [(IBV_MIG_MIGRATED, 2), (IBV_MIG_MIGRATED, 1)]
    );
}

pub fn migration_on_request() {
    let link = RC.link();
    load_alternates(&link, IBV_MIG_REARM);
    link.a.greet(&link.b, 1);
    assert_eq!(
        [&link.a, &link.b].map(|end| end.qp.query().path_mig_state),
        [IBV_MIG_ARMED; 2]
    );
    let migrate = ibv_qp_attr {
        path_mig_state: IBV_MIG_MIGRATED,
        ..Default::default()
    };
    link.a
        .qp
        .modify(IBV_QPS_RTS, IBV_QP_PATH_MIG_STATE, migrate);
    expect_migrated(&link);
}

pub fn migration_on_failure() {
    const NOBODY: u16 = 0xbf00;
    let link = RC.unconnected();
    let Link { a, b, card } = &link;
    let mut dead = RC.attributes(card, 0, &b.qp);
    dead.ah_attr.dlid = NOBODY;
    bring_up(&a.qp, dead, IBV_QPS_RTS);
    bring_up(&b.qp, RC.attributes(card, 1, &a.qp), IBV_QPS_RTS);
    load_alternates(&link, IBV_MIG_ARMED);
    expect_migrated(&link);
}

/// The sender moves to a path that is not the receiver's alternate.
pub fn migration_refused() {
    let link = Settings { retries: 0, ..RC }.link();
    let Link { a, card, .. } = &link;
    load_alternates(&link, IBV_MIG_ARMED);
    let astray = ibv_qp_attr {
        alt_ah_attr: card.route(2, 2, false),
        alt_port_num: 2,
        alt_timeout: RC.timeout,
        path_mig_state: IBV_MIG_MIGRATED,
        ..Default::default()
    };
    a.qp.modify(IBV_QPS_RTS, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE, astray);
    a.qp.post(&[Send::of(1, &[])]);
    a.cq.expect(1, IBV_WC_RETRY_EXC_ERR);
    card.expect_events(&[IBV_EVENT_PATH_MIG, IBV_EVENT_PATH_MIG_ERR]);
}
