//! The `tavor-sim` program.

use std::process::ExitCode;

use clap::Parser;

/// A software MT23108 InfiniBand adapter and the fabric around it.
#[derive(Parser)]
#[command(name = "tavor-sim", version)]
enum Command {}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}
