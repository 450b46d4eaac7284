//! `tavor-sim demo`: two hosts on our driver ping over IPoIB and move a file over SDP.

mod files;
mod transfer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tavor_ib::verbs::Control;
use tavor_ib::{Duration, PortNumber};
use tavor_sim::capture::Output;
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostId, IpHost, Testbed};

use files::Source;

/// How many echo requests may go unanswered, each for [`PING_TIMEOUT`].
const PINGS: usize = 20;
const PING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to send, in place of 64 MiB of generated data
    file: Option<PathBuf>,
    /// Save what arrives as this file
    #[arg(long, value_name = "COPY")]
    out: Option<PathBuf>,
    /// Write every packet to this file, for Wireshark
    #[arg(long, value_name = "PCAP")]
    capture: Option<PathBuf>,
    /// Lose this share of all packets, from 0 to 1
    #[arg(long, value_name = "RATE", default_value_t = 0.0)]
    loss: f64,
    /// Pick the interleaving, and which packets are lost
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut fabric = Fabric::builder().seed(args.seed).loss(args.loss).build()?;
    let source = Source::open(args.file.as_deref(), args.seed)?;
    files::require_distinct(&[
        ("FILE", &args.file),
        ("--out", &args.out),
        ("--capture", &args.capture),
    ])?;
    let mut copy = args.out.as_deref().map(Output::create).transpose()?;
    let capture = args.capture.as_deref().map(Output::create).transpose()?;
    if let Some(capture) = &capture {
        fabric.capture_to(capture.handle()?)?;
    }

    let outcome = exchange(fabric, source, copy.as_mut());
    // The capture of a failure is worth having, but not at the cost of an older file.
    let captured = capture
        .filter(|capture| outcome.is_ok() || capture.is_new())
        .map(Output::commit);
    outcome?;
    for saved in [copy.map(Output::commit), captured].into_iter().flatten() {
        writeln!(io::stdout(), "saved    {}", saved?.display())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn exchange(fabric: Fabric, source: Source, copy: Option<&mut Output>) -> Result<()> {
    let mut out = io::stdout();
    let (mut testbed, [sender, receiver]) = Testbed::with_ip_hosts(fabric)
        .context("the link is dead, or loses too much: the hosts' ports never came up")?;
    for host in [sender, receiver] {
        writeln!(out, "card     {}", describe(&mut testbed, host)?)?;
    }

    let address = testbed[receiver].address()?;
    let time = (0..PINGS)
        .find_map(|_| testbed.ping(sender, address, PING_TIMEOUT).ok())
        .with_context(|| format!("{address} answered none of {PINGS} pings"))?;
    writeln!(
        out,
        "ping     {address} answered over IPoIB in {time:.1?} of simulated time"
    )?;

    let report = transfer::run(&mut testbed, [sender, receiver], source, copy)?;
    testbed.finish()?;
    Ok(writeln!(out, "{report}")?)
}

fn describe(testbed: &mut Testbed, host: HostId<IpHost>) -> Result<String> {
    let address = testbed[host].address()?;
    let device = testbed[host].stack.device_mut();
    let guid = Control::limits(device).node_guid;
    let lid = Control::query_port(device, PortNumber::ONE)?.lid;
    Ok(format!(
        "simulated MT23108 {guid}, port 1 Active, LID {lid}, {address}"
    ))
}
