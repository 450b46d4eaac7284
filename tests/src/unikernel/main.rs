//! `cargo xtask unikernel`: boots the example kernel, and checks its echoes from a host on our stack.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::Testbed;
use tavor_sim::serve::{Event, Server};
use tavor_tests::echo;
use tavor_tests::linux::PATIENCE;
use tavor_tests::sockets::echo_tcp;
use tavor_tests::unikernel::{ADDRESS, PORT, Unikernel};

const BYTES: usize = 1 << 20;
const PINGS: usize = 120;

fn main() -> Result<()> {
    let (mut testbed, [host]) = Testbed::with_ip_hosts(Fabric::builder().build()?)?;
    let (complain, complaints) = mpsc::channel();
    let mut server = Server::new(testbed.shared_fabric().clone(), move |_, event| {
        if matches!(event, Event::Violation(_) | Event::Expelled(_)) {
            complain.send(event.to_string()).ok();
        }
    })?;
    let mut kernel = Unikernel::boot(|plug| Ok(server.attach(plug, None).map(drop)?))?;
    let mut server = server.spawn()?;

    let mut pings = (0..PINGS).take_while(|_| !kernel.has_ended());
    let time = pings.find_map(|_| testbed.ping(host, ADDRESS, Duration::from_secs(1)).ok());
    println!(
        "host   | ping answered in {:.1?}",
        time.context("no ping was answered")?
    );
    let (server_address, data) = ((ADDRESS, PORT).into(), echo::noise(BYTES));
    echo_tcp(&mut testbed, host, ADDRESS, &data, |_| ())?;
    println!("host   | {BYTES} bytes came back intact over TCP");
    ensure!(
        echo::over_sdp(&mut testbed, host, server_address, &data)? == data,
        "the SDP echo differs"
    );
    println!("host   | {BYTES} bytes came back intact over SDP");

    kernel.ask_to_stop()?;
    testbed.run_until(PATIENCE, |_| kernel.has_ended())?;
    kernel.finish()?;
    server.stop()?;
    if let Ok(complaint) = complaints.try_recv() {
        bail!(complaint);
    }
    Ok(testbed.finish()?)
}
