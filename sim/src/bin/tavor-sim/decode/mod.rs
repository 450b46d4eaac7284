//! `tavor-sim decode`: explains queue entries from a log, or the packets of a capture.

mod capture;
mod entry;
mod words;

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use crate::output;

/// The longest log that is read, in bytes.
const MAX_LOG_LEN: usize = 256 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Debug, clap::Subcommand)]
enum Subject {
    /// Explain completion queue entries
    Cqe(Log),
    /// Explain event queue entries
    Eqe(Log),
    /// List a capture's packets and check their CRCs; fails if any is damaged
    Capture {
        /// A pcap file of ERF records, as --capture writes
        pcap: PathBuf,
    },
}

#[derive(Debug, clap::Args)]
struct Log {
    /// Eight hexadecimal words for each entry, or lines of a kernel or libmthca log [default:
    /// standard input]
    #[arg(value_name = "WORD")]
    words: Vec<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.subject {
        Subject::Cqe(log) => explain(log, entry::explain_completion),
        Subject::Eqe(log) => explain(log, entry::explain_event),
        Subject::Capture { pcap } => output::with_stdout(|out| capture::list(&pcap, out)),
    }
}

fn explain(
    log: Log,
    describe: fn(words::Entry, &mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<ExitCode> {
    let entries = words::entries(&log.text()?)?;
    output::with_stdout(|out| {
        for (index, entry) in entries.into_iter().enumerate() {
            let words = entry.map(|word| format!("{word:08x}")).join(" ");
            writeln!(out, "{}{words}", if index == 0 { "" } else { "\n" })?;
            describe(entry, out)?;
        }
        Ok(ExitCode::SUCCESS)
    })
}

impl Log {
    fn text(self) -> anyhow::Result<String> {
        if !self.words.is_empty() && self.words != ["-"] {
            return Ok(self.words.join(" "));
        }
        if io::stdin().is_terminal() {
            eprintln!("Paste the log, then press Ctrl-D.");
        }
        let mut bytes = Vec::new();
        let mut input = io::stdin().take(MAX_LOG_LEN as u64 + 1);
        input
            .read_to_end(&mut bytes)
            .context("cannot read standard input")?;
        ensure!(
            bytes.len() <= MAX_LOG_LEN,
            "the log is over {} MiB long",
            MAX_LOG_LEN >> 20
        );
        Ok(String::from_utf8_lossy_owned(bytes))
    }
}
