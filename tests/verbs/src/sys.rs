//! libibverbs, as its header declares it.

#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
