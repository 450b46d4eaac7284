//! A Linux guest, under OpenSM, against the example unikernel.

use anyhow::Result;
use tavor_sim::fabric::Fabric;
use tavor_sim::serve;
use tavor_tests::linux::{Boot, Command, Rig};
use tavor_tests::unikernel::{ADDRESS, PORT, Unikernel};

#[test]
fn linux_under_opensm_pings_the_unikernel_and_gets_its_tcp_data_back() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder().manager(false))?;
    let mut kernel = Unikernel::boot(|plug| Ok(serve::join(&rig.socket(), plug, None).map(drop)?))?;
    let [guest] = rig.boot([Boot {
        wait_for_link: false,
        ..Boot::default()
    }])?;
    let _opensm = guest.spawn("OSM_CACHE_DIR=/tmp OSM_TMP_DIR=/tmp exec opensm --sweep 2 --timeout 2000 --log_file /tmp/opensm.log")?;
    guest.wait_for_link()?;
    guest.wait_until(&format!("ping -c 1 -W 1 {ADDRESS}"))?;
    assert!(
        guest
            .run(format!("ping -c 5 -i 0.2 -W 30 -s 2016 {ADDRESS}"))?
            .contains(" 0% packet loss")
    );

    let data = tavor_tests::echo::noise(1 << 20);
    let echo = format!(
        "cat > sent; busybox nc {ADDRESS} {PORT} < sent > echoed; cmp sent echoed; wc -c < echoed"
    );
    assert_eq!(
        guest.run(Command::shell(echo).input(data))?.trim(),
        "1048576"
    );

    kernel.ask_to_stop()?;
    rig.wait_until("the unikernel has shut down", || kernel.has_ended())?;
    kernel.finish()?;
    rig.finish([guest])
}
