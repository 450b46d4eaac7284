//! The `tavor-sim` program.

fn main() {}
