use tavor_ib::{Duration, Instant};
use tavor_sim::fabric::{Fault, FaultPlan, Sighting};

use crate::probe::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// What arrives of packets 1 to `count`, and how many the fault hit.
fn outcome(seed: u64, count: u32, fault: Fault) -> (Vec<u32>, u64) {
    let (mut fabric, a, b) = pair(seed);
    let fault = fabric.inject(fault);
    queue(&mut fabric, a, 1..=count);
    fabric.run_for(Duration::from_secs(1));
    (arrivals(&mut fabric, b), fabric.hits(fault))
}

fn is_even(packet: &Sighting<'_>) -> bool {
    packet.headers().unwrap().bth.psn().get().is_multiple_of(2)
}

#[test]
fn each_effect_does_what_it_says() {
    let four = |fault| outcome(0, 4, fault);
    assert_eq!(four(Fault::drop().nth(2)), (vec![1, 3, 4], 1));
    assert_eq!(four(Fault::duplicate().nth(2)), (vec![1, 2, 2, 3, 4], 1));
    assert_eq!(four(Fault::reorder().nth(2)), (vec![1, 3, 2, 4], 1));
    assert_eq!(four(Fault::reorder().nth(4)), (vec![1, 2, 3, 4], 1));
    assert_eq!(four(Fault::reorder()), (vec![2, 1, 4, 3], 4));
    assert_eq!(
        four(Fault::delay(MILLISECOND).times(2)),
        (vec![3, 4, 1, 2], 2)
    );
    assert_eq!(
        four(Fault::rewrite(|p| p.bytes_mut()[19] = 9).nth(1)),
        (vec![9, 2, 3, 4], 1)
    );
    assert_eq!(four(Fault::duplicate()).0, [1, 1, 2, 2, 3, 3, 4, 4]);
}

#[test]
fn counts_apply_to_the_packets_that_match() {
    let fault = Fault::drop().when(is_even).after(1).times(2);
    assert_eq!(outcome(0, 8, fault), (vec![1, 2, 3, 5, 7, 8], 2));
}

#[test]
fn every_corrupted_packet_is_caught_by_its_crc() {
    let (mut fabric, a, b) = pair(0);
    fabric.inject(Fault::corrupt().sent_by(a));
    queue(&mut fabric, a, 0..2000);
    queue(&mut fabric, b, [1]);
    fabric.run_until_idle();
    assert_eq!(
        (probe(&mut fabric, b).damaged, arrivals(&mut fabric, b)),
        (2000, vec![])
    );
    assert_eq!(arrivals(&mut fabric, a), [1]);
}

#[test]
fn a_rate_is_kept_and_follows_the_seed() {
    let run = |seed| outcome(seed, 5000, Fault::drop().rate(0.1));
    let (arrived, hits) = run(1);
    assert!((400..600).contains(&hits), "{hits}");
    assert_eq!(arrived.len() as u64 + hits, 5000);
    assert_eq!(arrived, run(1).0);
    assert_ne!(arrived, run(2).0);
}

#[test]
fn loss_is_checked_counted_and_ended() {
    let (mut fabric, a, b) = pair(0);
    for rate in [-0.1, 2.0, f64::NAN] {
        assert!(fabric.set_loss(rate).is_err());
    }
    fabric.set_loss(1.0).unwrap();
    let doubled = fabric.inject(Fault::duplicate());
    queue(&mut fabric, a, 0..3);
    fabric.run_until_idle();
    fabric.set_loss(0.0).unwrap();
    fabric.withdraw(doubled);
    queue(&mut fabric, a, [3]);
    fabric.run_until_idle();
    assert_eq!((arrivals(&mut fabric, b), fabric.lost()), (vec![3], 3));
}

#[test]
fn a_plan_unfolds_in_time() {
    let (mut fabric, a, b) = pair(0);
    let mut plan = FaultPlan::new()
        .with(Fault::duplicate())
        .outage(end(a), 15 * MILLISECOND..25 * MILLISECOND)
        .at(35 * MILLISECOND, |fabric| fabric.clear_faults());
    for number in 1..=4 {
        plan = plan.at(10 * number * MILLISECOND, move |fabric| {
            queue(fabric, a, [number])
        });
    }
    let faults = fabric.apply(plan).unwrap();
    assert_eq!(
        fabric.next_deadline(),
        Some(Instant::ZERO + 10 * MILLISECOND)
    );
    fabric.run_for(Duration::from_secs(1));
    assert_eq!(
        (arrivals(&mut fabric, b), fabric.hits(faults[0])),
        (vec![1, 1, 3, 3, 4], 2)
    );
}

#[test]
fn a_held_packet_is_lost_with_its_link() {
    let (mut fabric, a, b) = pair(0);
    fabric.inject(Fault::delay(10 * MILLISECOND));
    queue(&mut fabric, a, [1]);
    fabric.run_for(MILLISECOND);
    fabric.cut(end(a)).unwrap();
    fabric.run_for(Duration::from_secs(1));
    assert_eq!(arrivals(&mut fabric, b), []);
}

#[test]
fn a_tap_sees_packets_that_are_then_lost() {
    let (mut fabric, a, _) = pair(0);
    fabric.inject(Fault::drop());
    let lines = fabric.tap(|packet| is_even(packet).then(|| packet.to_string()));
    queue(&mut fabric, a, 1..=3);
    fabric.run_until_idle();
    let expected = "0001 > 0002  RC SendOnly, QP 0x000404, PSN 0x000002, 13 bytes";
    assert_eq!(Vec::from_iter(lines.try_iter()), [expected]);
}
