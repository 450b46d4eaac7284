//! The program behind `cargo xtask linux`.

use std::process::ExitCode;

use clap::Parser;
use tavor_tests::linux::Program;

/// As with `env` and `timeout`, this status means that the command never ran.
const NOT_RUN: u8 = 125;

fn main() -> ExitCode {
    ExitCode::from(Program::parse().run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        NOT_RUN
    }))
}
