//! Our own libibverbs program, `tests/verbs`, on stock `libmthca` and `ib_mthca`.

use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result, ensure};
use tavor_sim::chip::Part;
use tavor_sim::fabric::Fabric;
use tavor_tests::linux::{Boot, Command, Package, Rig, require};

const PACKAGES: &[Package] = &[
    Package::new("libibverbs-dev", "/usr/include/infiniband/verbs.h"),
    Package::new("libclang-dev", "/usr/share/doc/libclang-dev"),
];

/// Builds the program, and returns the folder that it is in.
pub(crate) fn build() -> Result<PathBuf> {
    require(PACKAGES)?;
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("verbs");
    let status = process::Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--locked", "--target-dir"])
        .arg(&target)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("verbs"))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "tests/verbs did not build");
    Ok(target.join("debug"))
}

/// Runs the cases whose names contain `filter`, with `loss` from the moment both ports are up.
fn check(boot: Boot, loss: f64, filter: &str) -> Result<()> {
    let folder = build()?;
    let program = folder.join("tavor-verbs");
    let mut rig = Rig::new(Fabric::builder())?;
    let shares = vec![folder];
    let [guest] = rig.boot([Boot { shares, ..boot }])?;
    guest.wait_until("grep -q ACTIVE /sys/class/infiniband/mthca0/ports/2/state")?;
    rig.fabric().lock().set_loss(loss)?;

    let command = Command::exec([program.as_os_str(), filter.as_ref()]);
    print!("{}", guest.run(command)?);
    ensure!(
        loss == 0.0 || rig.fabric().lock().lost() > 100,
        "too few packets were lost"
    );
    // The kernel logs the overrun that one case provokes.
    rig.expect_warning("CQ overrun on CQN");
    rig.finish([guest])
}

#[test]
fn every_case_passes() -> Result<()> {
    check(Boot::default(), 0.0, "")
}

/// Translations then go by command, address vectors lie in host memory, and events come by INTx.
#[test]
fn every_case_passes_on_the_other_part_with_hidden_memory() -> Result<()> {
    let boot = Boot {
        card: |card| {
            (card.part, card.firmware, card.ddr.hidden) = (Part::Mt25208, [4, 8, 200], true)
        },
        driver_parameters: vec!["msi_x=0".into()],
        ..Boot::default()
    };
    check(boot, 0.0, "")
}

#[test]
fn reliable_connections_keep_their_data_under_loss() -> Result<()> {
    check(Boot::default(), 0.01, "reliable::")
}
