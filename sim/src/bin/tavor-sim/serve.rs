//! `tavor-sim serve`.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tavor_sim::fabric::FabricOptions;
use tavor_sim::serve::{Listener, Session, Signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen; only this user can connect
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// Print each machine's commands, doorbells and completions
    #[arg(long)]
    trace: bool,
    #[command(flatten)]
    fabric: FabricOptions,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let signals = Signals::catch(&[])?;
    // The socket comes first, so that a second server stops before it truncates the capture.
    let listener = Listener::bind(&args.socket)?;
    let mut session = Session::for_many(&args.fabric, args.trace)?;
    session.server.listen(listener);
    eprintln!("Serving at {}", args.socket.display());
    while !session.turn(&[signals.as_fd()])? {}
    session.finish()?;
    Ok(ExitCode::SUCCESS)
}
