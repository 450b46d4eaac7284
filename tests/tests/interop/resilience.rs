//! Guests on a fabric that loses packets.

use anyhow::Result;
use tavor_sim::fabric::Fabric;
use tavor_tests::linux::{Boot, Rig};

#[test]
fn reliable_traffic_survives_one_loss_in_a_hundred() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder().loss(0.01))?;
    let [server, client] = rig.boot([Boot::default(), Boot::default()])?;
    for tool in [
        "ibv_rc_pingpong --events --chk --size 16384 --iters 200",
        "ib_send_bw --CPU-freq --iters=200",
        "ib_write_bw --CPU-freq --iters=200",
        "ib_read_bw --CPU-freq --iters=200",
        "ib_atomic_bw --CPU-freq --iters=1000",
    ] {
        let before = rig.fabric().lock().lost();
        client.exchange(&server, tool)?;
        assert!(rig.fabric().lock().lost() > before, "{tool} lost nothing");
    }
    rig.finish([server, client])
}
