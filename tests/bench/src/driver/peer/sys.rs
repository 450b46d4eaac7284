//! libibverbs and the kernel's commands, as their headers declare them.

#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/peer.rs"));

#[link(name = "ibverbs")]
unsafe extern "C" {}
