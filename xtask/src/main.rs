//! Runs the project's suites and tools.

fn main() {}
