//! Just enough of a PC, as QEMU provides it. Nothing here knows of InfiniBand.

mod boot;
mod clock;
mod console;
mod interrupts;

use core::ops::Range;

pub use clock::{now, seed};
pub use console::has_input as console_has_input;
pub use interrupts::{APIC, Vector, halt};
use x86_64::instructions::port::Port;

/// The physical addresses that are mapped one to one and uncached. Below them is RAM.
pub const DEVICES: Range<u64> = 2 << 30..4 << 30;

/// What the boot code calls, in long mode and with interrupts off.
extern "C" fn run() -> ! {
    clock::start();
    interrupts::start();
    crate::main();
    defmt::info!("MSI-X interrupts taken: {}", interrupts::messages());
    defmt::info!(
        "bytes of RAM: {}; of stack at its deepest: {}",
        boot::ram_bytes(),
        boot::deepest_stack()
    );
    exit(0x10)
}

/// Ends QEMU, through its `isa-debug-exit` device, with the status 2 × `code` + 1.
fn exit(code: u8) -> ! {
    // SAFETY: on a machine without that device, nothing is at this port.
    unsafe { Port::new(0xf4).write(code) };
    loop {
        x86_64::instructions::hlt();
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    defmt::error!(
        "panicked at {}",
        info.location().map(|at| (at.file(), at.line()))
    );
    exit(0x11)
}
