//! Interrupts, and asking for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;

use tavor_hca::pci::Message;
use tavor_hca::platform::BusAddress;
use tavor_hca::{Error, Interrupts, Post, Profile, Qp, Signal, Wake, Wakers};
use tavor_ib::PortNumber;
use tavor_ib::verbs::{Event, Notify, QpAttributes, QpState, Tag};
use tavor_sim::machine::MachineMapping;

use crate::completions::deliver;
use crate::node::{Node, awkward, finish, nodes, reliable};

const COMPLETION: u32 = 0x31;
const CONTROL: u32 = 0x32;

fn signals() -> [Signal; 2] {
    // SAFETY: the simulated machine takes every message for an interrupt.
    let [completion, control] =
        [COMPLETION, CONTROL].map(|data| unsafe { Message::new(BusAddress(0xfee0_0000), data) });
    [
        Signal::Line,
        Signal::Messages {
            completion,
            control,
        },
    ]
}

/// A receiver whose handler has its own part of the card, and a sender.
struct Wired {
    a: Node,
    b: Node,
    qps: (Qp, Qp),
    handler: Interrupts<MachineMapping>,
    /// What the receiver's queue wakes.
    wake: Wake,
    next: u64,
}

impl Wired {
    fn new(signal: Signal) -> Self {
        let [mut a, mut b] = nodes(
            &awkward(),
            &Profile {
                signal,
                ..Profile::DEFAULT
            },
        );
        let (qps, handler) = (
            reliable(&mut a, &mut b, 16),
            b.hca.take_interrupts().unwrap(),
        );
        let wake = b.group.wake(b.cq).unwrap();
        let mut wired = Self {
            a,
            b,
            qps,
            handler,
            wake,
            next: 0,
        };
        wired.interrupts();
        wired.b.events();
        wired
    }

    fn deliver(&mut self, count: u64) {
        deliver(&mut self.a, &mut self.b, self.qps, &mut self.next, count);
    }

    /// Runs the handler for whatever interrupt is pending, and says whom it woke.
    fn interrupts(&mut self) -> Vec<Wake> {
        let mut woken = Vec::new();
        self.b.settle();
        if self.b.machine.line_raised() {
            assert!(self.handler.handle_line(|wake| woken.push(wake)));
        }
        for message in self.b.machine.take_messages() {
            match message.data {
                COMPLETION => self.handler.handle_completions(|wake| woken.push(wake)),
                CONTROL => woken.push(Wake::CONTROL),
                _ => panic!("{message:?} was never programmed"),
            }
        }
        woken
    }

    fn finish(mut self) {
        let handler = self
            .a
            .hca
            .restore_interrupts(self.handler)
            .unwrap_err()
            .returned;
        self.b.hca.restore_interrupts(handler).unwrap();
        finish([self.a, self.b]);
    }
}

#[test]
fn each_arming_gives_one_interrupt() {
    for signal in signals() {
        let mut it = Wired::new(signal);
        for _ in 0..3 {
            assert_eq!(it.b.group.arm(it.b.cq, Notify::Next), Ok(false));
            assert_eq!(it.interrupts(), []);
            it.deliver(1);
            assert_eq!(it.interrupts(), [it.wake]);
            it.deliver(1);
            assert_eq!(it.interrupts(), []);
            // One that came before the arming is not slept through.
            assert_eq!(it.b.group.arm(it.b.cq, Notify::Next), Ok(true));
            assert_eq!(it.interrupts(), [it.wake]);
            assert_eq!(it.b.completions().len(), 2);
        }
        it.finish();
    }
}

#[test]
fn only_a_solicited_message_ends_a_solicited_wait() {
    let mut it = Wired::new(Signal::Line);
    it.b.group.arm(it.b.cq, Notify::Solicited).unwrap();
    it.deliver(1);
    assert_eq!(it.interrupts(), []);
    it.b.receive(it.qps.1, [1]);
    it.a.group
        .sends(it.qps.0)
        .unwrap()
        .send(
            (),
            Post {
                solicited: true,
                ..Tag(1).into()
            },
        )
        .unwrap();
    assert_eq!(it.interrupts(), [it.wake]);
    it.finish();
}

#[test]
fn a_wait_for_several_counts_those_already_there_and_those_in_a_run() {
    let mut it = Wired::new(Signal::Line);
    it.deliver(3);
    it.b.take(it.b.cq, 2);
    assert_eq!(
        it.b.group.arm_after(it.b.cq, 2048),
        Err(Error::TooManyEntries)
    );
    it.b.group.arm_after(it.b.cq, 3).unwrap();
    it.deliver(1);
    assert_eq!(it.interrupts(), []);
    it.deliver(1);
    assert_eq!(it.interrupts(), [it.wake]);
    it.b.completions();

    it.b.receive(it.qps.1, 0..4);
    it.b.group
        .modify_qp(
            &mut it.b.hca,
            it.qps.1,
            QpState::Error,
            &QpAttributes::default(),
        )
        .unwrap();
    it.b.settle();
    it.b.group.arm_after(it.b.cq, 4).unwrap();
    assert_eq!(it.interrupts(), [it.wake]);
    it.b.group.arm_after(it.b.cq, 5).unwrap();
    assert_eq!(it.interrupts(), []);
    it.b.receive(it.qps.1, [4]);
    assert_eq!(it.interrupts(), [it.wake]);
    it.finish();
}

#[test]
fn an_event_queue_that_never_empties_does_not_overflow() {
    let mut it = Wired::new(Signal::Line);
    it.deliver(1);
    it.b.group.arm(it.b.cq, Notify::Next).unwrap();
    it.b.settle();
    let (mut handled, mut calls) = (0, 0);
    while handled < 1000 {
        assert!(it.b.machine.line_raised());
        // The completion is never taken, so each arming makes another event at once.
        it.handler.handle_line(|_| {
            handled += 1;
            it.b.group.arm(it.b.cq, Notify::Next).unwrap();
            it.b.settle();
        });
        calls += 1;
    }
    assert!(
        (2..20).contains(&calls),
        "each call is bounded, and handles many: {calls}"
    );
    it.finish();
}

#[test]
fn a_shared_line_that_another_device_raised_is_disowned() {
    let mut it = Wired::new(Signal::Line);
    assert!(!it.handler.handle_line(|wake| panic!("woke {wake:?}")));
    it.finish();
}

#[test]
fn port_changes_and_management_wake_the_control_path() {
    for signal in signals() {
        let mut it = Wired::new(signal);
        let (fabric, end) = (
            it.b.machine.fabric().clone(),
            it.b.machine.node().port(PortNumber::ONE),
        );
        fabric.lock().cut(end).unwrap();
        assert_eq!(it.interrupts(), [Wake::CONTROL]);
        assert_eq!(it.b.events(), [Event::PortDown(PortNumber::ONE)]);
        // The manager must now be answered by a host that runs only when it is interrupted.
        fabric.lock().restore(end).unwrap();
        let mut events = Vec::new();
        for _ in 0..400 {
            it.a.events();
            if it.interrupts() == [Wake::CONTROL] {
                events.extend(it.b.events());
            }
        }
        assert!(events.contains(&Event::PortActive(PortNumber::ONE)));
        it.finish();
    }
}

#[test]
fn an_interrupt_that_never_arrives_is_a_bounded_error_and_polling_still_works() {
    let mut it = Wired::new(Signal::Line);
    let machine = it.b.machine.clone();
    assert_eq!(it.b.hca.test_interrupt(|| machine.line_raised()), Ok(()));
    it.interrupts();
    it.b.events();
    machine.chip(|chip| chip.lose_interrupts(u64::MAX));
    assert_eq!(
        it.b.hca.test_interrupt(|| machine.line_raised()),
        Err(Error::NoInterrupt)
    );
    it.deliver(1);
    assert_eq!(it.b.completions().len(), 1);
    it.finish();
}

#[test]
fn a_waker_is_woken_for_its_own_queue() {
    struct Count(AtomicUsize);
    impl std::task::Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
    static WAKERS: Wakers<65> = Wakers::new();

    let mut it = Wired::new(Signal::Line);
    let counts = [Wake::CONTROL, it.wake].map(|wake| {
        let count = Arc::new(Count(AtomicUsize::new(0)));
        WAKERS.register(wake, &Waker::from(count.clone())).unwrap();
        count
    });
    assert_eq!(
        Wakers::<1>::new().register(it.wake, Waker::noop()),
        Err(Error::TooLarge)
    );
    it.b.group.arm(it.b.cq, Notify::Next).unwrap();
    it.deliver(1);
    it.handler.handle_line(|wake| WAKERS.wake(wake));
    assert_eq!(counts.map(|count| count.0.load(Ordering::Relaxed)), [0, 1]);
    it.finish();
}
