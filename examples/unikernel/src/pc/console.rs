//! The first serial port, which carries the defmt log.

use x86_64::instructions::port::Port;

const DATA: u16 = 0x3f8;
const STATUS: u16 = 0x3fd;
const RECEIVED: u8 = 0x01;
const CAN_SEND: u8 = 0x20;

pub fn has_input() -> bool {
    status() & RECEIVED != 0
}

fn status() -> u8 {
    // SAFETY: reading the line status touches no memory.
    unsafe { Port::new(STATUS).read() }
}

fn send(bytes: &[u8]) {
    for &byte in bytes {
        while status() & CAN_SEND == 0 {}
        // SAFETY: sending a byte touches no memory.
        unsafe { Port::new(DATA).write(byte) };
    }
}

fn encode(action: impl FnOnce(&mut defmt::Encoder)) {
    static mut ENCODER: defmt::Encoder = defmt::Encoder::new();
    let encoder = &raw mut ENCODER;
    // SAFETY: there is one core, no interrupt handler logs, and no action calls back.
    action(unsafe { &mut *encoder });
}

#[defmt::global_logger]
struct Log;

// SAFETY: there is one core and no interrupt handler logs, so frames cannot interleave.
unsafe impl defmt::Logger for Log {
    fn acquire() {
        encode(|encoder| encoder.start_frame(send));
    }

    unsafe fn write(bytes: &[u8]) {
        encode(|encoder| encoder.write(bytes, send));
    }

    unsafe fn release() {
        encode(|encoder| encoder.end_frame(send));
    }

    unsafe fn flush() {}
}
