//! The driver alone.

#![no_std]
#![no_main]

use tavor_footprint::{driver, image};

image!(driver::START, driver::INTERRUPTS, driver::VERBS);
