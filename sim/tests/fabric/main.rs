//! The fabric, its switches, captures and topologies, and the commands that read them.

mod builder;
mod capture;
mod decode;
mod faults;
mod links;
mod probe;
mod program;
mod scheduler;
mod switch;
mod topology;
mod wall_clock;
