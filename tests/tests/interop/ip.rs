//! Linux's `ib_ipoib` between guests, and to a host on our stack.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tavor_sim::fabric::Fabric;
use tavor_sim::host::{HostConfig, Peer, Testbed};
use tavor_sim::machine::MachineConfig;
use tavor_tests::linux::{Boot, Guest, PATIENCE, Rig};

const PEER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);
const TRANSFER: u64 = 32 << 20;

#[test]
fn pings_and_carries_iperf3_in_both_modes() -> Result<()> {
    let mut bed = Testbed::new(Fabric::builder().build()?);
    bed.add(Peer::boot(
        bed.machine(&MachineConfig::default())?,
        &HostConfig::at(PEER),
    )?);
    let mut rig = Rig::on(bed.shared_fabric().clone())?;
    // Linux says these to anyone who chooses connected mode and its MTU.
    rig.expect_warning("enabling connected mode will cause multicast packet drops");
    rig.expect_warning("mtu > 2044 will cause multicast packet drops");
    let [server, client] = rig.boot([Boot::default(), Boot::default()])?;

    for (mode, mtu) in [("datagram", 2044), ("connected", 65520)] {
        for guest in [&server, &client] {
            guest.run(format!("ip link set ib0 down; echo {mode} >/sys/class/net/ib0/mode; ip link set ib0 mtu {mtu} up"))?;
            guest.wait_for_link()?;
        }
        let pings = client.spawn(format!(
            "ping -c3 -i0.2 -w120 -s2016 {PEER}; ping -c3 -i0.2 -w120 -Mdo -s{} {}",
            mtu - 28,
            server.address()
        ))?;
        bed.run_until(PATIENCE, |_| pings.is_finished())?;
        assert!(!pings.success()?.contains("wrong data"), "{mode}");

        for direction in ["", "--reverse"] {
            let (bytes, packets) = iperf3(&server, &client, direction)?;
            // The last window's worth may still be on its way when iperf3 hangs up.
            assert!(bytes > TRANSFER / 2, "{mode}: {bytes} bytes");
            assert!(
                bytes / packets <= mtu,
                "{mode}: {bytes} bytes in {packets} packets"
            );
            assert_eq!(
                bytes / packets > 2044,
                mode == "connected",
                "{bytes} bytes in {packets} packets"
            );
        }
    }
    rig.finish([server, client])?;
    Ok(bed.finish()?)
}

/// Returns the bytes and the packets that the two interfaces received meanwhile.
fn iperf3(server: &Guest, client: &Guest, direction: &str) -> Result<(u64, u64)> {
    let received = |counter: &str| -> Result<u64> {
        let read = |guest: &Guest| -> Result<u64> {
            let text = guest.run(format!("cat /sys/class/net/ib0/statistics/rx_{counter}"))?;
            text.trim().parse().context("a counter is a number")
        };
        Ok(read(server)? + read(client)?)
    };
    let before = (received("bytes")?, received("packets")?);
    let serving = server.spawn("iperf3 --server --one-off")?;
    server.wait_for_listener(5201)?;
    client.run(format!(
        "iperf3 --client {} --bytes {TRANSFER} {direction}",
        server.address()
    ))?;
    serving.success()?;
    Ok((
        received("bytes")? - before.0,
        received("packets")? - before.1,
    ))
}
