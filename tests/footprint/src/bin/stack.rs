//! The driver with IPoIB, the connection manager and SDP.

#![no_std]
#![no_main]

use tavor_footprint::{driver, image, stack};

image!(driver::START, driver::INTERRUPTS, stack::STACK);
