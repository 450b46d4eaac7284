//! Every feature of the driver and the upper layers, IP stacks aside.

#![no_std]
#![no_main]

use tavor_footprint::{driver, image, rest, stack};

image!(
    driver::START,
    driver::INTERRUPTS,
    driver::VERBS,
    stack::STACK,
    rest::DRIVER,
    rest::UPPER
);
