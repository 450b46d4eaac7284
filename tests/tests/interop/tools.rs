//! The verbs programs that everybody tries first.

use anyhow::Result;
use tavor_sim::fabric::Fabric;
use tavor_tests::linux::{Boot, Guest, Rig};

fn ping_pongs(server: &Guest, client: &Guest, iterations: u32) -> Result<()> {
    for (service, size) in [
        ("rc", 10_000),
        ("uc", 10_000),
        ("ud", 2048),
        ("srq", 10_000),
    ] {
        for mode in ["", "--events"] {
            let tool =
                format!("ibv_{service}_pingpong --chk --size {size} --iters {iterations} {mode}");
            let report = client.exchange(server, &tool)?;
            assert!(
                report.contains(&format!("{iterations} iters in")),
                "{tool}: {report}"
            );
            assert!(!report.contains("invalid data"), "{tool}: {report}");
        }
    }
    Ok(())
}

fn perftest(server: &Guest, client: &Guest, iterations: u32) -> Result<()> {
    for (tool, size) in [
        ("ib_send_bw", 65536),
        ("ib_send_bw --connection=UC", 65536),
        ("ib_send_bw --connection=UD", 2048),
        ("ib_write_bw", 65536),
        ("ib_write_bw --bidirectional --qp=2", 65536),
        ("ib_read_bw", 65536),
        ("ib_atomic_bw", 8),
        ("ib_atomic_bw --atomic_type=CMP_AND_SWAP", 8),
        ("ib_send_lat", 2),
        ("ib_write_lat", 2),
        ("ib_read_lat", 2),
        ("ib_atomic_lat", 8),
    ] {
        let tool = format!("{tool} --CPU-freq --iters={iterations}");
        let report = client.exchange(server, &tool)?;
        let table = report.rsplit("#bytes").next().unwrap_or_default();
        let bytes = table
            .lines()
            .nth(1)
            .and_then(|row| row.split_whitespace().next());
        assert_eq!(bytes, Some(&*size.to_string()), "{tool}: {report}");
    }
    Ok(())
}

fn rping(server: &Guest, client: &Guest) -> Result<()> {
    let options = format!("-a {} -C 20 -S 5000 -V", server.address());
    let serving = server.spawn(format!("stdbuf -oL rping -s -d {options}"))?;
    serving.wait_for("rdma_listen")?;
    server.wait_until("rdma resource show cm_id | grep -q LISTEN")?;
    let report = client.run(format!("rping -c -v {options}"))?;
    assert_eq!(
        report.matches("ping data: rdma-ping-").count(),
        20,
        "{report}"
    );
    serving.success().map(drop)
}

#[test]
fn run_within_one_guest() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [guest] = rig.boot([Boot::default()])?;
    ping_pongs(&guest, &guest, 100)?;
    perftest(&guest, &guest, 100)?;
    rping(&guest, &guest)?;
    rig.finish([guest])
}

#[test]
fn run_between_two_guests() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    let [server, client] = rig.boot([Boot::default(), Boot::default()])?;
    ping_pongs(&server, &client, 100)?;
    perftest(&server, &client, 100)?;
    rping(&server, &client)?;
    rig.finish([server, client])
}
