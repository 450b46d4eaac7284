//! A software MT23108 and the fabric around it.

pub mod agent;
pub mod capture;
pub mod chip;
pub mod fabric;
pub mod host;
pub mod machine;
pub mod manager;
pub mod qemu;
pub mod serve;
pub mod switch;
pub mod topology;
