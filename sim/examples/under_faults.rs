//! A test of the kind that you would write: two hosts, a lossy fabric, a link that flaps, a capture.

use std::error::Error;

use tavor_ib::{Duration, PortNumber};
use tavor_sim::fabric::{Fabric, Fault, FaultPlan};
use tavor_sim::host::{Program, Testbed};

fn main() -> Result<(), Box<dyn Error>> {
    let capture = tempfile::NamedTempFile::with_suffix(".pcap")?;
    let fabric = Fabric::builder().seed(7).capture(capture.path()).build()?;
    let (mut testbed, [client, server]) = Testbed::with_hosts(fabric)?;
    let [near, far] = testbed.connect_sdp(client, server, 7)?;

    let cable = testbed[server].machine().node().port(PortNumber::ONE);
    let plan = FaultPlan::new()
        .with(Fault::drop().rate(0.05))
        .with(Fault::corrupt().rate(0.01))
        .outage(cable, Duration::from_micros(100)..Duration::from_millis(20));
    testbed.fabric().apply(plan)?;

    let message: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    let (mut sent, mut received) = (0, Vec::new());
    testbed.run_until(Duration::from_secs(600), |testbed| {
        sent += testbed[client]
            .stack
            .socket(near)
            .write(&message[sent..])
            .unwrap_or(0);
        let mut piece = [0; 4096];
        while let Ok(length @ 1..) = testbed[server].stack.socket(far).read(&mut piece) {
            received.extend_from_slice(&piece[..length]);
        }
        received.len() == message.len()
    })?;
    assert_eq!(received, message);

    // This also fails if a driver broke the chip's contract or leaked memory.
    testbed.finish()?;
    println!(
        "every byte arrived; the capture has {} bytes",
        capture.as_file().metadata()?.len()
    );
    Ok(())
}
