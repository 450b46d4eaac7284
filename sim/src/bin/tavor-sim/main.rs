//! The `tavor-sim` program.

mod decode;
mod output;
mod topology;

use std::process::ExitCode;

use clap::Parser;

/// A software MT23108 InfiniBand adapter and the fabric around it.
#[derive(Parser)]
#[command(name = "tavor-sim", version)]
enum Command {
    /// Explain a queue entry pasted from a log, or list a capture's packets
    Decode(decode::Args),
    /// Check and summarise a topology file, or draw it
    Topology(topology::Args),
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Decode(args) => decode::run(args),
        Command::Topology(args) => topology::run(args),
    }
}
