use tavor_ib::{Duration, Instant, Lid};

use crate::probe::*;

fn after(millis: u64) -> Instant {
    Instant::ZERO + Duration::from_millis(millis)
}

#[test]
fn a_stream_arrives_in_order_and_in_bounded_steps() {
    let (mut fabric, a, b) = pair(0);
    queue(&mut fabric, a, 0..1000);
    fabric.step();
    assert_eq!(probe(&mut fabric, b).inbox.len(), 64);
    fabric.run_until_idle();
    assert_eq!(arrivals(&mut fabric, b), Vec::from_iter(0..1000));
    assert!(fabric.now() > Instant::ZERO);
}

#[test]
fn the_seed_picks_the_interleaving() {
    let order = |seed| {
        let (mut fabric, a, b) = pair(seed);
        let senders = fabric.tap(|packet| Some((packet.time, packet.from.node)));
        queue(&mut fabric, a, 0..500);
        queue(&mut fabric, b, 0..500);
        fabric.run_until_idle();
        Vec::from_iter(senders.try_iter())
    };
    assert_eq!(order(1).len(), 1000);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn an_idle_node_is_never_run() {
    let (mut fabric, a, _) = pair(0);
    let idle = fabric.add("idle", Probe::default());
    queue(&mut fabric, a, 0..100);
    fabric.run_for(Duration::from_secs(3600));
    assert_eq!(fabric.node::<Probe>(idle).unwrap().runs, 0);
    assert_eq!(
        (fabric.next_deadline(), fabric.now()),
        (None, after(3_600_000))
    );
}

#[test]
fn a_timer_fires_once_at_its_latest_setting() {
    let (mut fabric, a, _) = pair(0);
    for millis in [50, 10, 70] {
        probe(&mut fabric, a).timer = Some(after(millis));
        fabric.run_until_idle();
        assert_eq!(fabric.next_deadline(), Some(after(millis)));
    }
    fabric.run_until(after(69));
    assert_eq!(fabric.timeout(), Some(Duration::from_millis(1)));
    fabric.run_until(after(200));
    assert_eq!(probe(&mut fabric, a).fired, [(after(70), 0)]);
}

#[test]
fn a_cancelled_timer_leaves_no_deadline() {
    let (mut fabric, a, _) = pair(0);
    for timer in [Some(after(5)), None] {
        probe(&mut fabric, a).timer = timer;
        fabric.run_until_idle();
    }
    assert_eq!(fabric.next_deadline(), None);
}

#[test]
fn endless_echoes_hold_up_neither_a_step_nor_a_timer() {
    let (mut fabric, a, b) = pair(0);
    let clock = fabric.add(
        "clock",
        Probe {
            timer: Some(after(5)),
            ..Probe::default()
        },
    );
    probe(&mut fabric, a).echoes = true;
    probe(&mut fabric, b).echoes = true;
    queue(&mut fabric, a, [0]);
    fabric.run_until(after(20));
    assert!(fabric.has_work());
    assert_eq!(probe(&mut fabric, clock).fired.len(), 1);
}

#[test]
fn a_sender_that_ignores_the_pause_meets_a_limit() {
    let (mut fabric, a, b) = pair(0);
    let accepted = (0..20_000)
        .filter(|&n| fabric.send_from(end(a), numbered(Lid(2), n)))
        .count();
    fabric.run_until_idle();
    assert_eq!((accepted, arrivals(&mut fabric, b).len()), (16_384, 16_384));
}
