//! Stock Linux and its tools against the model and our stack. `cargo xtask interop` runs this.

mod catastrophe;
mod cm;
mod driver;
mod ip;
mod ipoib;
mod mthca;
mod programs;
mod resilience;
mod subnet;
mod tools;
#[cfg(feature = "unikernel")]
mod unikernel;
mod verbs;
mod wireshark;
