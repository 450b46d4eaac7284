//! `cargo xtask fuzz`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tavor_tests::fuzz::{TARGETS, Target};

/// An input that runs for this many seconds never will end.
const HANG_SECONDS: u32 = 30;

/// Fuzzes one target or all, guided by coverage
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz", after_help = Target::list())]
struct Options {
    /// The target. Without one, each is fuzzed in turn
    target: Option<String>,
    /// How long to fuzz each
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    seconds: u32,
    /// Run the target once, on this file, without the fuzzer
    #[arg(
        long,
        value_name = "FILE",
        requires = "target",
        conflicts_with = "seconds"
    )]
    replay: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let targets = match &options.target {
        Some(name) => std::slice::from_ref(Target::named(name)?),
        None => TARGETS,
    };
    if let Some(path) = options.replay {
        let input = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        (targets[0].run)(&input);
        println!("{} passes on that input", targets[0].name);
        return Ok(());
    }

    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let work = tests.with_file_name("target").join("fuzz");
    let program = build(&tests.join("fuzz"), &work)?;
    let mut failed = Vec::new();
    for target in targets {
        if !fuzz(&program, &work.join(target.name), target, options.seconds)? {
            failed.push(target.name);
        }
    }
    ensure!(failed.is_empty(), "the fuzzer broke {}", failed.join(", "));
    Ok(())
}

/// Builds the instrumented program, and says where it is.
fn build(package: &Path, work: &Path) -> Result<PathBuf> {
    let version = Command::new("cargo").args(["fuzz", "--version"]).output();
    if !version.context("cannot start cargo")?.status.success() {
        bail!("cargo-fuzz is missing; install it with `cargo install cargo-fuzz --locked`");
    }
    let host = Command::new("rustc")
        .args(["--print", "host-tuple"])
        .output();
    let host = String::from_utf8(host.context("cannot start rustc")?.stdout)?;
    // The sanitizers need a nightly toolchain.
    let built = Command::new("cargo")
        .args([
            "fuzz",
            "build",
            "--sanitizer",
            "none",
            "--codegen-units",
            "16",
        ])
        .args(["--target", host.trim()])
        .arg("--fuzz-dir")
        .arg(package)
        .arg("--target-dir")
        .arg(work)
        .current_dir(package)
        .status()?;
    ensure!(
        built.success(),
        "the fuzzer did not build; it needs a C++ compiler as well as Rust"
    );
    Ok(work.join(host.trim()).join("release/tavor-fuzz"))
}

/// Fuzzes `target`, keeping its corpus, findings and log in `folder`. Says whether it held.
fn fuzz(program: &Path, folder: &Path, target: &Target, seconds: u32) -> Result<bool> {
    let (corpus, log) = (folder.join("corpus"), folder.join("log"));
    fs::create_dir_all(&corpus).with_context(|| format!("cannot make {}", corpus.display()))?;
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed)?;
    }
    let status = Command::new(program)
        .env(Target::VARIABLE, target.name)
        .args(["-print_final_stats=1", "-len_control=0", "corpus"])
        .arg(format!("-max_total_time={seconds}"))
        .arg(format!("-max_len={}", target.longest))
        .arg(format!("-timeout={HANG_SECONDS}"))
        .current_dir(folder)
        .stdin(Stdio::null())
        .stderr(File::create(&log)?)
        .status()
        .context("cannot start the fuzzer")?;

    let text = String::from_utf8_lossy_owned(fs::read(&log)?);
    let after = |label| text.rsplit_once(label)?.1.split_whitespace().next();
    let [runs, edges] = ["number_of_executed_units:", " cov:"].map(|it| after(it).unwrap_or("?"));
    let verdict = if status.success() { "clean" } else { "FAILED" };
    println!(
        "{:12}{verdict:8}{runs:>10} runs{edges:>7} edges",
        target.name
    );
    if !status.success() {
        let cause = text
            .lines()
            .skip_while(|it| !it.contains("panicked at") && !it.contains("ERROR"));
        cause.take(4).for_each(|line| println!("    {line}"));
        println!("    The log is {}", log.display());
        if let Some(input) = after("Test unit written to ./") {
            let (name, input) = (target.name, folder.join(input));
            println!("    Replay it: cargo xtask fuzz {name} --replay {input:?}");
        }
    }
    Ok(status.success())
}
