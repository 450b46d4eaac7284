//! What the measured images share: a board, and lists of the functions to link.
//!
//! An image keeps each listed function whole, for any arguments, so nothing is optimised away
//! because of what some caller happens to pass.

#![no_std]

pub mod board;
pub mod driver;
pub mod rest;
pub mod stack;

/// A function that an image keeps.
pub struct Root(pub *const ());

/// A list of [`Root`]s.
#[macro_export]
macro_rules! roots {
    ($($function:expr),* $(,)?) => { &[$($crate::Root($function as *const ())),*] };
}

/// Makes an image of lists of [`Root`]s.
#[macro_export]
macro_rules! image {
    ($($list:expr),*) => {
        #[unsafe(no_mangle)]
        extern "C" fn _start() -> ! {
            $(core::hint::black_box($list);)*
            loop {
                core::hint::spin_loop();
            }
        }
    };
}

/// Stays in an image only if something there can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
