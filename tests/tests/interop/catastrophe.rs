//! Linux finds the catastrophic error buffer where the firmware says it is.

use anyhow::{Context, Result};
use tavor_hca::hw::control::Catastrophe;
use tavor_sim::chip::Chip;
use tavor_sim::fabric::Fabric;
use tavor_tests::linux::{Boot, Rig};

#[test]
fn linux_reports_a_catastrophic_error_with_its_cause() -> Result<()> {
    let mut rig = Rig::new(Fabric::builder())?;
    // Linux would first wait a minute for each command of its teardown.
    let driver_parameters = vec!["catas_reset_disable=1".into()];
    let [guest] = rig.boot([Boot {
        driver_parameters,
        ..Boot::default()
    }])?;
    {
        let mut fabric = rig.fabric().lock();
        let node = fabric.find(guest.node())?;
        let chip = fabric
            .node_mut::<Chip>(node)
            .context("the guest has no card")?;
        chip.fail(Catastrophe::PARITY);
    }
    guest.wait_until(
        "/boot/busybox dmesg | grep -q 'Catastrophic error detected: internal parity'",
    )?;

    // The report, its dump of the buffer, and the event, which Linux has no handler for.
    for part in [
        "Catastrophic error detected",
        "  buf[",
        "Unhandled event 08",
    ] {
        rig.expect_warning(part);
    }
    rig.finish([guest])
}
