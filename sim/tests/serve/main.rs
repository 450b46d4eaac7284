//! `tavor-sim serve`, `qemu` and `control`, with a scripted stand-in for QEMU.

mod control;
mod doorbells;
mod lifetime;
mod machines;
mod served;
mod stand_in;
