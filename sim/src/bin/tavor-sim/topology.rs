//! `tavor-sim topology`: checks a topology file, and summarises or draws it.

use std::path::PathBuf;
use std::process::ExitCode;

use tavor_sim::topology::Topology;

use crate::output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The output of ibnetdiscover, or an ibsim net file
    file: PathBuf,
    /// Draw it for Graphviz, as in: tavor-sim topology FILE --dot | dot -Tsvg > fabric.svg
    #[arg(long)]
    dot: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let topology = Topology::read(&args.file)?;
    output::with_stdout(|out| {
        if args.dot {
            write!(out, "{}", topology.dot())
        } else {
            write!(out, "{topology}")
        }?;
        Ok(ExitCode::SUCCESS)
    })
}
