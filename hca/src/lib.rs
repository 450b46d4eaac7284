//! A driver for the Mellanox MT23108.

#![no_std]

pub mod hw;
pub mod platform;
