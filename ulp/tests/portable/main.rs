//! Tests that need no device.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod interleavings;
mod rings;
mod tables;
