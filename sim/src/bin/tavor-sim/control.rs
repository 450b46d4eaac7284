//! `tavor-sim control`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tavor_sim::serve::{self, Request};

use crate::output::with_stdout;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    #[command(subcommand)]
    request: Request,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let answer = serve::ask(&args.socket, &args.request)?;
    with_stdout(|out| {
        out.write_all(answer.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    })
}
