//! The `tavor-sim` program.

mod control;
mod decode;
mod demo;
mod output;
mod qemu;
mod serve;
mod topology;

use std::process::ExitCode;

use clap::Parser;

/// A software MT23108 InfiniBand adapter and the fabric around it.
#[derive(Parser)]
#[command(name = "tavor-sim", version)]
enum Command {
    /// Hold a fabric that several virtual machines join
    Serve(serve::Args),
    /// Run your own QEMU command with an HCA added to its machine
    Qemu(qemu::Args),
    /// Show or change the fabric of a running `serve`
    Control(control::Args),
    /// Boot two hosts on our driver, ping over IPoIB and send a file over SDP
    Demo(demo::Args),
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
        Command::Serve(args) => serve::run(args),
        Command::Qemu(args) => qemu::run(args),
        Command::Control(args) => control::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Decode(args) => decode::run(args),
        Command::Topology(args) => topology::run(args),
    }
}
