//! The whole stack at work on a Cortex-M build, to see how deep its call stack goes.
//!
//! The device and the stack are locals, so they count. Only the tables are static.

#![no_std]
#![no_main]

mod protocol;
mod remote;

use protocol::{ADDRESS, Kind, PEER, PORT, STOP};
use remote::{Remote, ask, exit};
use static_cell::ConstStaticCell;
use tavor_footprint as _;
use tavor_hca::{Profile, Signal};
use tavor_ib::Instant;
use tavor_ulp::{Cidr, ipoib, sdp};

type Card = tavor_hca::Device<Remote>;
type Stack = tavor_ulp::Stack<'static, Card>;

const PAINTED: usize = 64 << 10;
const PAINT: u8 = 0xa5;
const NAP_NANOS: u32 = 100_000;

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let top: *mut u8;
    // SAFETY: it only reads the stack pointer.
    unsafe { core::arch::asm!("mov {}, sp", out(reg) top) };
    // The few bytes just below are left for the calls that the loops may make.
    let depths = 256..PAINTED;
    for depth in depths.clone() {
        // SAFETY: the process's stack is far larger, and nothing is on it there yet.
        unsafe { top.sub(depth).write_volatile(PAINT) };
    }
    if live().is_none() {
        exit(1);
    }
    // SAFETY: as above.
    let deepest = depths
        .rev()
        .find(|&depth| unsafe { top.sub(depth).read_volatile() } != PAINT);
    ask(Kind::Finished, 0, 0, deepest.unwrap_or(0) as u32);
    exit(0)
}

#[inline(never)]
fn live() -> Option<()> {
    static TABLES: ConstStaticCell<tavor_ulp::Memory<Card>> =
        ConstStaticCell::new(tavor_ulp::Memory::new());
    static INTERFACE: ConstStaticCell<ipoib::Memory<Card>> =
        ConstStaticCell::new(ipoib::Memory::new());
    static SOCKETS: ConstStaticCell<sdp::Memory<Card>> = ConstStaticCell::new(sdp::Memory::new());

    let profile = Profile {
        signal: Signal::Line,
        ..Profile::DEFAULT
    };
    let mut stack = Stack::new(
        Card::bring_up(Remote::new(), &profile).ok()?,
        TABLES.try_take()?.storage(),
        1,
    );
    let mut interrupts = stack.device_mut().hca.take_interrupts()?;
    let config = ipoib::Config {
        mode: ipoib::Mode::Connected,
        ..ipoib::Config::DEFAULT
    };
    let interface = stack
        .add_interface(config, INTERFACE.try_take()?.storage())
        .ok()?;
    stack.add_address(interface, Cidr::new(ADDRESS, 24)?).ok()?;
    stack
        .enable_sdp(sdp::Config::DEFAULT, SOCKETS.try_take()?.storage())
        .ok()?;
    let listener = stack.sdp().listen(PORT, 1).ok()?;
    let outgoing = stack.sdp().connect((PEER, PORT)).ok()?;

    while let nanos = ask(Kind::Delay, 0, 0, NAP_NANOS)
        && nanos != STOP
    {
        interrupts.handle_line(|_| ());
        stack.arm(Instant::from_nanos(nanos)).ok()?;
        _ = stack.sdp().accept(listener);
        while let Some(id) = stack.sdp().next_ready() {
            if echo(&mut stack.socket(id)) != Err(sdp::Error::WouldBlock) {
                stack.socket(id).close().ok()?;
            }
        }
        reflect_frames(&mut stack.link(interface)?);
    }

    (stack.socket(outgoing).state() == sdp::State::Connected).then_some(())?;
    stack.device_mut().hca.restore_interrupts(interrupts).ok()?;
    let (card, outcome) = stack.shutdown();
    card.shut_down().ok().and(outcome.ok())
}

#[inline(never)]
fn echo(socket: &mut sdp::Socket<'_, '_, Card>) -> Result<(), sdp::Error> {
    let mut chunk = [0; 256];
    while let length @ 1.. = socket.peek(&mut chunk)? {
        let written = socket.write(&chunk[..length])?;
        socket.read_with(|_| written)?;
    }
    Ok(())
}

/// Answers ARP, and sends UDP over IPv4 back where it came from.
fn reflect_frames(link: &mut ipoib::Link<'_, '_, Card>) {
    let mac = link.mac().0;
    while let Some(frame) = link.receive() {
        // Pairs of fields to exchange, which leaves every checksum as it is.
        let swaps: &[_] = match (&frame[12..14], frame.get(21), frame.get(23)) {
            ([8, 6], Some(1), _) => &[(22, 32, 10)],
            ([8, 0], _, Some(17)) => &[(26, 30, 4), (34, 36, 2)],
            _ => &[],
        };
        let turn_round = |reply: &mut [u8]| {
            reply.copy_from_slice(&frame);
            reply[..12].copy_from_slice([frame[6..12].try_into().unwrap(), mac].as_flattened());
            for &(one, other, length) in swaps {
                (0..length).for_each(|byte| reply.swap(one + byte, other + byte));
            }
            if swaps.len() == 1 {
                reply[21] = 2;
                reply[22..28].copy_from_slice(&mac);
            }
        };
        if !swaps.is_empty() {
            _ = link.send(frame.len(), turn_round);
        }
        link.release(frame);
    }
}
