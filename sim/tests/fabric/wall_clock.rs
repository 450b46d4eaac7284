use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};

use tavor_ib::Duration;
use tavor_sim::fabric::SharedFabric;

use crate::probe::*;

const PATIENCE: Duration = Duration::from_secs(30);

#[test]
fn packets_come_before_a_timer_that_expired_meanwhile() {
    for seed in 0..8 {
        let (mut fabric, a, b) = pair(seed);
        let timer = fabric.now() + Duration::from_millis(1);
        probe(&mut fabric, b).timer = Some(timer);
        fabric.step();
        fabric.use_wall_clock();
        queue(&mut fabric, a, 0..3);
        std::thread::sleep(Duration::from_millis(2));
        fabric.step();
        std::assert_matches!(probe(&mut fabric, b).fired[..], [(time, 3)] if time >= timer);
    }
}

#[test]
fn the_background_thread_wakes_for_work_and_for_timers() {
    let (mut fabric, a, _) = pair(0);
    let seen = fabric.tap(|packet| Some(packet.time));
    let fabric = SharedFabric::from(fabric);
    let _running = fabric.run_in_background();
    for number in 0..50 {
        queue(&mut fabric.lock(), a, [number]);
        seen.recv_timeout(PATIENCE).unwrap();
    }
    let later = fabric.lock().now() + Duration::from_millis(5);
    fabric.lock().at(later, move |fabric| queue(fabric, a, [0]));
    assert!(seen.recv_timeout(PATIENCE).unwrap() >= later);
}

#[test]
fn a_delay_runs_the_fabric_on_either_clock() {
    let (fabric, a, b) = pair(0);
    let fabric = SharedFabric::from(fabric);
    for _ in 0..2 {
        let start = fabric.lock().now();
        queue(&mut fabric.lock(), a, [1]);
        fabric.delay(Duration::from_millis(3));
        assert!(fabric.lock().now() - start >= Duration::from_millis(3));
        assert_eq!(arrivals(&mut fabric.lock(), b), [1]);
        fabric.lock().use_wall_clock();
    }
}

#[test]
fn a_sleeper_is_woken_once_and_only_by_another() {
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let count = Arc::new(Count(AtomicUsize::new(0)));
    let waker = Waker::from(count.clone());
    let (fabric, a, _) = pair(0);
    let fabric = SharedFabric::from(fabric);
    fabric.lock().unlock_until_changed(&waker);
    assert_eq!(count.0.load(Relaxed), 0);
    drop(fabric.lock());
    drop(fabric.lock());
    assert_eq!(count.0.load(Relaxed), 1);

    // A thread that goes to sleep itself must not leave work unannounced.
    fabric.lock().unlock_until_changed(&waker);
    let mut guard = fabric.lock();
    queue(&mut guard, a, [1]);
    guard.sleep(Duration::ZERO);
    assert_eq!(count.0.load(Relaxed), 2);
}
