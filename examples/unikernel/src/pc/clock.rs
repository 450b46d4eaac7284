//! Time, from the high-precision event timer.

use tavor_ib::Instant;
use x86_64::instructions::random::RdRand;

const HPET: u64 = 0xfed0_0000;
const CAPABILITIES: *const u64 = HPET as _;
const CONFIGURATION: *mut u64 = (HPET + 0x10) as _;
const COUNTER: *const u64 = (HPET + 0xf0) as _;

pub fn start() {
    // SAFETY: the timer is mapped, and this only starts its counter.
    unsafe { CONFIGURATION.write_volatile(1) };
}

pub fn now() -> Instant {
    // SAFETY: the timer is mapped, and reading it changes nothing.
    let (ticks, femtoseconds) =
        unsafe { (COUNTER.read_volatile(), CAPABILITIES.read_volatile() >> 32) };
    Instant::from_nanos((u128::from(ticks) * u128::from(femtoseconds) / 1_000_000) as u64)
}

/// A number that differs from boot to boot.
pub fn seed() -> u64 {
    defmt::expect!(
        RdRand::new().and_then(RdRand::get_u64),
        "the CPU has no RDRAND"
    )
}

defmt::timestamp!("{=u64:us}", now().as_nanos() / 1000);
