use tavor_ib::{Lid, PortNumber};
use tavor_sim::fabric::{Context, Fabric, FabricError, NodeId};
use tavor_sim::switch::Switch;

use crate::probe::*;

fn ask(fabric: &mut Fabric, id: NodeId, request: impl FnOnce(&mut Context<'_>)) {
    fabric
        .with_node::<Probe, _>(id, |_, cx| request(cx))
        .unwrap();
    fabric.run_until_idle();
}

#[test]
fn a_cut_link_carries_nothing_until_it_is_restored() {
    let (mut fabric, a, b) = pair(0);
    assert!(fabric.send_from(end(a), numbered(Lid(2), 0)));
    fabric.cut(end(a)).unwrap();
    queue(&mut fabric, a, [1]);
    ask(&mut fabric, a, |cx| cx.retrain(PortNumber::ONE));
    fabric.restore(end(b)).unwrap();
    queue(&mut fabric, a, [2]);
    fabric.run_until_idle();
    assert_eq!(arrivals(&mut fabric, b), [2]);
    assert_eq!(probe(&mut fabric, b).links, [true, false, true]);
}

#[test]
fn a_response_leaves_before_its_link_is_disabled() {
    let (mut fabric, a, b) = pair(0);
    ask(&mut fabric, a, |cx| {
        cx.set_enabled(PortNumber::ONE, false);
        assert!(cx.send(PortNumber::ONE, numbered(Lid(2), 7)));
    });
    assert_eq!(arrivals(&mut fabric, b), [7]);
    ask(&mut fabric, b, |cx| cx.retrain(PortNumber::ONE));
    assert!(!fabric.is_up(end(b)));
    ask(&mut fabric, a, |cx| cx.set_enabled(PortNumber::ONE, true));
    ask(&mut fabric, b, |cx| cx.retrain(PortNumber::ONE));
    for id in [a, b] {
        assert_eq!(
            probe(&mut fabric, id).links,
            [true, false, true, false, true]
        );
    }
}

#[test]
fn a_replacement_gets_the_cable_but_not_the_old_packets() {
    let (mut fabric, a, b) = pair(0);
    assert!(fabric.send_from(end(a), numbered(Lid(2), 1)));
    fabric.detach(b).unwrap();
    assert!(!fabric.is_up(end(a)) && fabric.node::<Probe>(b).is_none());
    fabric.replace(b, Probe::default()).unwrap();
    queue(&mut fabric, a, [2]);
    fabric.run_until_idle();
    assert_eq!(arrivals(&mut fabric, b), [2]);
    assert_eq!(probe(&mut fabric, a).links, [true, false, true]);
}

#[test]
fn mistakes_in_cabling_are_named() {
    let (mut fabric, a, b) = pair(0);
    let c = fabric.add("c", Probe::default());
    let message = |result: Result<(), FabricError>| result.unwrap_err().to_string();
    assert_eq!(
        message(fabric.connect(end(c), end(a))),
        r#"port 1 of "a" is already cabled"#
    );
    assert_eq!(
        message(fabric.connect(end(c), c.port(PortNumber::TWO))),
        r#""c" has no port 2"#
    );
    assert_eq!(message(fabric.cut(end(c))), r#"port 1 of "c" has no cable"#);
    assert_eq!(
        message(Fabric::new(0).cut(end(c))),
        "node 2 is not in the fabric"
    );
    assert!(fabric.node_mut::<Switch>(a).is_none());

    assert_eq!(fabric.disconnect(end(a)).unwrap(), end(b));
    fabric.connect(end(c), end(a)).unwrap();
    assert_eq!(
        (fabric.peer(end(a)), fabric.peer(end(b))),
        (Some(end(c)), None)
    );
}
