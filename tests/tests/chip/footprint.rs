//! What the model takes from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tavor_ib::verbs::Status::Success;

use crate::card::{DATA, RAM, Work};
use crate::setup::{MTU, pair};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The bytes that `action` asks for, whether or not it frees them.
fn allocated_by(action: impl FnOnce()) -> usize {
    let before = ALLOCATED.get();
    action();
    ALLOCATED.get().wrapping_sub(before)
}

#[test]
fn an_open_card_takes_a_sliver_of_its_ddr() {
    let each = allocated_by(|| drop(pair())) / 2 - RAM as usize;
    assert!(each < 128 << 10, "{each} bytes");
}

#[test]
fn steady_traffic_allocates_nothing() {
    let [mut a, mut b] = pair();
    let length = 50 * MTU;
    let works = [
        Work::send(DATA, length),
        Work::write(DATA, length),
        Work::read(DATA, length),
    ];
    let round = |_| {
        let (receive, sends) = (b.write_receive(DATA, length), a.write_sends(&works));
        let bytes = allocated_by(|| {
            b.ring(receive);
            a.ring(sends);
            a.step();
        });
        assert_eq!((a.poll(), b.poll()), (vec![Success; 3], vec![Success]));
        bytes
    };
    let rounds: Vec<_> = (0..100).map(round).collect();
    assert!(rounds[0] > 0);
    assert_eq!(rounds[10..], [0; 90]);
}
