//! The qemu layer.
