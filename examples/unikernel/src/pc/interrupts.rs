//! Interrupts, which are on only while the kernel halts and do no more than wake it.

use core::arch::naked_asm;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use static_cell::ConstStaticCell;
use tavor_ib::{Duration, Instant};
use x86_64::VirtAddr;
use x86_64::instructions::interrupts;
use x86_64::instructions::port::Port;
use x86_64::structures::idt::InterruptDescriptorTable;

use super::now;

/// The local APIC's registers, and the address of messages to the boot processor's.
pub const APIC: u64 = 0xfee0_0000;
const END_OF_INTERRUPT: u64 = 0xb0;
const SPURIOUS: u64 = 0xf0;
const TIMER: u64 = 0x320;
const TIMER_START: u64 = 0x380;
const TIMER_LEFT: u64 = 0x390;
const ENABLE: u32 = 0x100;

#[derive(Clone, Copy)]
pub enum Vector {
    Timer = 0x30,
    Completion = 0x40,
    Control = 0x41,
    Spurious = 0xff,
}

static MESSAGES: AtomicU32 = AtomicU32::new(0);
static TICKS_PER_MILLISECOND: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    static TABLE: ConstStaticCell<InterruptDescriptorTable> =
        ConstStaticCell::new(InterruptDescriptorTable::new());
    let table = TABLE.take();
    let handlers: [(Vector, extern "C" fn()); 4] = [
        (Vector::Timer, acknowledge),
        (Vector::Spurious, acknowledge),
        (Vector::Completion, count),
        (Vector::Control, count),
    ];
    for (vector, handler) in handlers {
        // SAFETY: each handler keeps every register and ends in `iretq`.
        unsafe { table[vector as u8].set_handler_addr(VirtAddr::from_ptr(handler as *const ())) };
    }
    table.load();
    for mask in [0x21, 0xa1] {
        // SAFETY: this silences the legacy interrupt controllers.
        unsafe { Port::new(mask).write(0xff_u8) };
    }
    write(SPURIOUS, ENABLE | Vector::Spurious as u32);
    write(TIMER, Vector::Timer as u32);

    // The clock is read outside the count, so a stall can only make a sleep too short.
    let begun = now();
    write(TIMER_START, u32::MAX);
    while now() - begun < Duration::from_millis(10) {}
    // SAFETY: the APIC is mapped.
    let ticks = u32::MAX - unsafe { register(TIMER_LEFT).read_volatile() };
    TICKS_PER_MILLISECOND.store(ticks / (now() - begun).as_millis() as u32, Relaxed);
}

/// Sleeps until an interrupt, or at most until `deadline`. One that came earlier ends it at once.
pub fn halt(deadline: Option<Instant>) {
    let span = deadline.map_or(Duration::MAX, |deadline| deadline - now());
    let ticks = span.as_nanos() * u128::from(TICKS_PER_MILLISECOND.load(Relaxed)) / 1_000_000;
    if ticks > 0 {
        write(TIMER_START, ticks.try_into().unwrap_or(u32::MAX));
        interrupts::enable_and_hlt();
        interrupts::disable();
    }
}

/// How many MSI-X interrupts have been taken.
pub fn messages() -> u32 {
    MESSAGES.load(Relaxed)
}

fn register(offset: u64) -> *mut u32 {
    (APIC + offset) as _
}

fn write(offset: u64, value: u32) {
    // SAFETY: the APIC is mapped, and every vector that it is given has a handler.
    unsafe { register(offset).write_volatile(value) };
}

#[unsafe(naked)]
extern "C" fn count() {
    naked_asm!("inc dword ptr [rip + {}]", "jmp {}", sym MESSAGES, sym acknowledge)
}

#[unsafe(naked)]
extern "C" fn acknowledge() {
    naked_asm!("push rax", "mov eax, {}", "mov dword ptr [rax], 0", "pop rax", "iretq", const APIC + END_OF_INTERRUPT)
}
