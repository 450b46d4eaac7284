//! Runs the project's suites and tools. It holds no product logic.

mod bench;
mod big_endian;
mod cross;
mod interop;
mod lint;
mod memcheck;
mod mutants;
mod package;
mod test;
mod toolchain;
mod unikernel;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boots two hosts on our driver, pings over IPoIB and sends a file over SDP
    #[command(disable_help_flag = true)]
    Demo(Forwarded),
    /// Runs every test that needs only a Rust toolchain
    #[command(disable_help_flag = true)]
    Test(Forwarded),
    /// Boots stock Debian on the model and runs a command there
    #[command(disable_help_flag = true)]
    Linux(Forwarded),
    /// Runs the tests against stock Linux, or those whose names contain a filter
    #[command(disable_help_flag = true)]
    Interop(Forwarded),
    /// Links the libraries for four bare-metal targets, and checks size, stack and panics
    Cross(cross::Args),
    /// Boots the example kernel in QEMU, and checks its echoes from a host on our stack
    Unikernel,
    /// Runs the layout and end-to-end tests on an emulated big-endian, 32-bit CPU
    BigEndian,
    /// Installs and builds on the committed crates outside the checkout, as a user would
    Package,
    /// Measures the driver, the upper layers and the model beside their peers
    Bench(bench::Args),
    /// Fuzzes one target or all, guided by coverage
    #[command(disable_help_flag = true)]
    Fuzz(Forwarded),
    /// Runs hosts through seeded faults, and checks all that they do
    #[command(disable_help_flag = true)]
    Soak(Forwarded),
    /// Runs the threaded tests under valgrind's memcheck
    Memcheck,
    /// Checks that the tests notice small changes to the queues, SDP's credits and retransmission
    Mutants(mutants::Args),
    /// Checks formatting, clippy, each feature and the documentation
    Lint(lint::Args),
}

/// Arguments that belong to the program that a task starts.
#[derive(clap::Args)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    let sh = Shell::new()?;
    sh.change_dir(root());
    match task {
        Task::Demo(Forwarded { arguments }) => {
            return run_release(&["--package", "tavor-sim", "--", "demo"], &arguments);
        }
        Task::Test(Forwarded { arguments }) => test::run(&sh, &arguments)?,
        Task::Linux(_) => {
            // The parser would swallow a leading `--`, which the program needs to see.
            let arguments: Vec<_> = std::env::args_os().skip(2).collect();
            let program = "--quiet --package tavor-tests --features linux --bin tavor-linux --";
            return run_release(&program.split(' ').collect::<Vec<_>>(), &arguments);
        }
        Task::Interop(Forwarded { arguments }) => interop::run(&sh, &arguments)?,
        Task::Cross(args) => cross::run(&sh, &args)?,
        Task::Unikernel => unikernel::run(&sh)?,
        Task::BigEndian => big_endian::run(&sh)?,
        Task::Package => package::run(&sh)?,
        Task::Bench(args) => bench::run(&sh, &args)?,
        Task::Memcheck => memcheck::run(&sh)?,
        Task::Mutants(args) => mutants::run(&sh, &args)?,
        Task::Lint(args) => lint::run(&sh, &args)?,
        Task::Fuzz(Forwarded { arguments }) => return run_checked("tavor-fuzz", &arguments),
        Task::Soak(Forwarded { arguments }) => return run_checked("tavor-soak", &arguments),
    }
    Ok(ExitCode::SUCCESS)
}

/// The top of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lies inside the workspace")
}

/// Builds and runs a program in the user's own directory.
fn cargo_run(selection: &[&str], arguments: &[OsString]) -> Result<ExitStatus> {
    Command::new("cargo")
        .args(["run", "--manifest-path"])
        .arg(root().join("Cargo.toml"))
        .args(selection)
        .args(arguments)
        .status()
        .context("cannot start cargo")
}

/// Runs an optimised program, and passes on its exit status.
fn run_release(selection: &[&str], arguments: &[OsString]) -> Result<ExitCode> {
    let status = cargo_run(&[&["--release"], selection].concat(), arguments)?;
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

/// Runs one of the test crate's programs. The profile is that of the tests, which checks for
/// overflow and is likely to have been built already.
fn run_checked(program: &str, arguments: &[OsString]) -> Result<ExitCode> {
    let status = cargo_run(
        &["--package", "tavor-tests", "--bin", program, "--"],
        arguments,
    )?;
    Ok(ExitCode::from(u8::from(!status.success())))
}
