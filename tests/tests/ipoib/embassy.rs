//! The embassy-net driver, run as an executor would: only when a waker or an interrupt says so.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use embassy_net_driver::{Driver, HardwareAddress, LinkState, RxToken, TxToken};
use tavor_sim::host::Program;
use tavor_tests::frames::{Flow, pattern};
use tavor_ulp::ipoib::{Config, EmbassyDriver, Loss};

use crate::station::*;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn every_wait_ends_in_a_wake() -> Outcome {
    let shallow = Config {
        send_depth: 8,
        ..CONNECTED
    };
    let (mut bed, [a, b]) = stations([shallow, CONNECTED]);
    let ([there, _], [back, _]) = (flows(&bed, a, b), flows(&bed, b, a));
    let burst = |flow: Flow| Vec::from_iter((0..100).map(|n| flow.udp(&pattern(3000, n))));
    assert_carried(&mut bed, b, a, &[back.udp(b"known")]);
    let mut station = bed.remove(a);
    let (machine, cable, mac) = (
        station.machine().clone(),
        station.cable(),
        station.link().mac(),
    );
    let stack = RefCell::new(station.stack);
    let mut driver = EmbassyDriver::new(&stack, station.interface).unwrap();
    assert_eq!(driver.hardware_address(), HardwareAddress::Ethernet(mac.0));
    assert_eq!(driver.capabilities().max_transmission_unit, 65534);

    let [net, runner] = [(); 2].map(|()| Arc::new(Flag(true.into())));
    let [net_waker, runner_waker] = [&net, &runner].map(|it| Waker::from(it.clone()));
    let mut task = Context::from_waker(&net_waker);
    let (mut unsent, mut received, mut states) = (burst(there).into_iter(), Vec::new(), Vec::new());
    let mut deadline = None;
    bed[b].outbox.extend(burst(back));
    bed.run_until(MINUTE, |bed| {
        let now = bed.now();
        let interrupted = machine.line_raised();
        if runner.0.swap(false, Relaxed) || interrupted || deadline.is_some_and(|at| at <= now) {
            let mut stack = stack.borrow_mut();
            stack.poll(now);
            stack.register_waker(&runner_waker);
            deadline = if stack.arm(now).unwrap() {
                stack.poll_at()
            } else {
                Some(now)
            };
        }
        if net.0.swap(false, Relaxed) {
            states.push(driver.link_state(&mut task) == LinkState::Up);
            states.dedup();
            while let Some((frame, _)) = driver.receive(&mut task) {
                received.push(frame.consume(|frame| frame[12..].to_vec()));
            }
            while let Some(token) = driver.transmit(&mut task)
                && let Some(frame) = unsent.next()
            {
                token.consume(frame.len(), |it| it.copy_from_slice(&frame));
            }
        }
        if (bed[b].inbox.len(), received.len()) == (100, 100) {
            match states.len() {
                1 => bed.fabric().cut(cable).unwrap(),
                _ => bed.fabric().restore(cable).unwrap(),
            }
        }
        states == [true, false, true]
    })?;
    assert!(received.iter().eq(burst(back).iter().map(|it| &it[12..])));

    drop(driver);
    station.stack = stack.into_inner();
    bed.add(station);
    Ok(bed.finish()?)
}

#[test]
fn tokens_used_while_the_stack_is_borrowed_lose_only_a_counted_frame() -> Outcome {
    let (mut bed, [a, b]) = stations([CONNECTED, DATAGRAM]);
    let frame = flows(&bed, b, a)[0].udp(b"known");
    assert_carried(&mut bed, b, a, std::slice::from_ref(&frame));
    let mut station = bed.remove(a);
    let free = station.link().free_send_buffers();
    exchange(&mut bed, b, b, &[frame]);
    let stack = RefCell::new(station.stack);
    let mut driver = EmbassyDriver::new(&stack, station.interface).unwrap();
    let task = &mut Context::from_waker(Waker::noop());

    let (received, reply) = driver.receive(task).unwrap();
    let borrow = stack.borrow();
    assert!(received.consume(|frame| frame.ends_with(b"known")));
    assert_eq!(reply.consume(9000, |frame| frame.len()), 9000);
    drop(borrow);
    let unused = driver.transmit(task).unwrap();
    let borrow = stack.borrow();
    drop((unused, borrow));
    drop(driver);

    station.stack = stack.into_inner();
    assert_eq!(station.drops(), [(Loss::Congested, 1)]);
    assert_eq!(station.link().free_send_buffers(), free);
    bed.add(station);
    Ok(bed.finish()?)
}
