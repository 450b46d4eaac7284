//! `cargo xtask bench`.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

/// What the `driver` program is built against and run with.
const DRIVER_PACKAGES: [&str; 4] = [
    "libibverbs-dev",
    "ibverbs-providers",
    "libclang-dev",
    "valgrind",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The group to measure; all of them if none is named
    group: Option<Group>,
    /// Print a line of JSON for each row
    #[arg(long)]
    json: bool,
    /// Fail if an instruction count of the driver is 5% above its record, or if the driver's
    /// requests differ from libmthca's
    #[arg(long, conflicts_with = "group")]
    check: bool,
    /// Record the driver's instruction counts, for --check
    #[arg(long, conflicts_with_all = ["group", "check"])]
    record: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// Instructions to post and poll, beside libmthca
    Driver,
    /// The same in time
    DriverTime,
    /// Register writes for each message, beside libmthca
    Doorbells,
    /// SDP on the model, beside Linux's TCP on loopback
    Sdp,
    /// smoltcp over IPoIB, beside smoltcp on its loopback device
    Ipoib,
    /// Many queue pairs, sockets and hosts, beside few
    Scale,
    /// Set-up, zero copy, capture and loss
    Other,
    /// perftest in a Linux guest, beside Soft-RoCE
    Guest,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    if args.check || args.record {
        let task = if args.check { "check" } else { "record" };
        return run_program(sh, "driver", task, args.json);
    }
    let groups = match &args.group {
        Some(group) => std::slice::from_ref(group),
        None => Group::value_variants(),
    };
    for group in groups {
        let program = match group {
            Group::Driver | Group::DriverTime | Group::Doorbells => "driver",
            Group::Sdp | Group::Ipoib | Group::Scale | Group::Other => "stack",
            Group::Guest => "guest",
        };
        let name = group.to_possible_value().expect("no group is hidden");
        run_program(sh, program, name.get_name(), args.json)?;
    }
    Ok(())
}

/// Each program has a feature of the same name, so that it builds only what it needs.
fn run_program(sh: &Shell, program: &str, task: &str, json: bool) -> Result<()> {
    if program == "driver" {
        require(sh, &DRIVER_PACKAGES)?;
    }
    let json = json.then_some("--json");
    let place = "--manifest-path tests/bench/Cargo.toml --target-dir target/bench".split(' ');
    let choice = ["--no-default-features", "--features", program];
    let cargo = cmd!(
        sh,
        "cargo run --quiet --release {place...} {choice...} --bin {program} -- {task} {json...}"
    );
    Ok(cargo.quiet().run()?)
}

/// Where there is no dpkg to ask, the build or the run names what it misses.
fn require(sh: &Shell, packages: &[&str]) -> Result<()> {
    let is_missing = |package: &&str| {
        let query = cmd!(sh, "dpkg-query --status {package}").ignore_status();
        let status = query.ignore_stderr().read();
        status.is_ok_and(|status| !status.contains("ok installed"))
    };
    let missing: Vec<_> = packages.iter().copied().filter(is_missing).collect();
    ensure!(
        missing.is_empty(),
        "packages are missing; install them with: sudo apt-get install {}",
        missing.join(" ")
    );
    Ok(())
}
