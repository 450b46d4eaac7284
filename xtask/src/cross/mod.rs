//! `cargo xtask cross`: links the libraries for bare metal, and holds the images to their limits.

mod image;

use std::fmt::Display;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{root, toolchain};
use image::Image;

/// The target that the limits are stated for.
pub(crate) const SMALLEST: &str = "thumbv7em-none-eabihf";
/// How it is built: the linker optimises once more, folds equal functions, and does not trade size
/// for speed in loops.
const FOR_SIZE: &str = "-Clinker-plugin-lto -Clink-arg=--icf=all \
    -Clink-arg=--mllvm=-disable-machine-licm -Clink-arg=--mllvm=-split-spill-mode=size";
const TARGETS: [&str; 4] = [
    SMALLEST,
    "riscv32imac-unknown-none-elf",
    "aarch64-unknown-none",
    "x86_64-unknown-none",
];
/// Each image, and the most code that it may have there.
const IMAGES: [(&str, Option<u64>); 3] = [
    ("driver", Some(32 << 10)),
    ("stack", Some(96 << 10)),
    ("everything", None),
];

/// The image that is run.
const MEASURED: &str = "measured";
const STACK_LIMIT: u64 = 8 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this target
    #[arg(value_parser = TARGETS)]
    target: Option<String>,
    /// Only this image, and without defmt
    #[arg(value_parser = Vec::from_iter(IMAGES.iter().map(|image| image.0).chain([MEASURED])))]
    image: Option<String>,
    /// List each image's functions, with their sizes and stack frames
    #[arg(long)]
    explain: bool,
}

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    let is_wanted = |name: &str, only: &Option<String>| only.as_ref().is_none_or(|it| it == name);
    let images = Vec::from_iter(IMAGES.into_iter().filter(|it| is_wanted(it.0, &args.image)));
    let runs_elsewhere = images.is_empty() && !is_wanted(SMALLEST, &args.target);
    ensure!(!runs_elsewhere, "`{MEASURED}` is built only for {SMALLEST}");
    let mut faults = Vec::new();
    let mut table = vec![row("target", "image", "code", "constants")];
    for target in TARGETS.into_iter().filter(|it| is_wanted(it, &args.target)) {
        for &(name, limit) in &images {
            build(sh, target, &["--bin", name])?;
            let image = Image::read(&path(target, name))?;
            table.push(row(target, name, image.code, image.constants));
            for way in image.ways_to_panic() {
                faults.push(format!("{target} {name} can panic: {way}"));
            }
            if let Some(limit) = limit.filter(|&limit| target == SMALLEST && image.code > limit) {
                faults.push(format!(
                    "{target} {name} is over its limit of {limit} bytes"
                ));
            }
            if args.explain {
                println!("{target} {name}:\n{}", image.listing());
            }
        }
        if target == SMALLEST && is_wanted(MEASURED, &args.image) {
            let depth = stack_depth(sh)?;
            table.push(row(target, "deepest stack", depth, ""));
            if depth > STACK_LIMIT {
                faults.push(format!(
                    "the stack went deeper than its limit of {STACK_LIMIT} bytes"
                ));
            }
        }
        if args.image.is_none() {
            build(sh, target, &["--bin", "stack", "--features", "defmt"])?;
            let image = Image::read(&path(target, "stack"))?;
            table.push(row(target, "stack with defmt", image.code, image.constants));
        }
    }
    println!("{}", table.join("\n"));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    println!("No limit is exceeded, and no image without defmt can panic.");
    Ok(())
}

/// Runs the stack on an emulated CPU, and gives the bytes of call stack that it used.
fn stack_depth(sh: &Shell) -> Result<u64> {
    build(sh, SMALLEST, &["--bin", MEASURED])?;
    let runner =
        "--quiet --package tavor-tests --features unikernel --bin tavor-stack-depth".split(' ');
    let image = path(SMALLEST, MEASURED);
    Ok(cmd!(sh, "cargo run {runner...} -- {image}")
        .read()?
        .parse()?)
}

fn build(sh: &Shell, target: &str, selection: &[&str]) -> Result<()> {
    let flags = if target == SMALLEST {
        // The last only adds a table of frame sizes.
        format!("{FOR_SIZE} -Clink-arg=--mllvm=-stack-size-section")
    } else {
        "-Crelocation-model=static".into()
    };
    toolchain::cargo_for(sh, "build", target, "core")?
        .args([
            "--quiet",
            "--release",
            "--manifest-path",
            "tests/footprint/Cargo.toml",
            "--target-dir",
            "target/bare",
        ])
        .args(selection)
        .envs([("RUSTFLAGS", &*flags), ("DEFMT_LOG", "debug")])
        .run()?;
    Ok(())
}

fn path(target: &str, image: &str) -> std::path::PathBuf {
    root().join(format!("target/bare/{target}/release/{image}"))
}

fn row(target: &str, image: &str, code: impl Display, constants: impl Display) -> String {
    format!("{target:<30}{image:<18}{code:>8}{constants:>11}")
}
