//! `cargo xtask mutants`: whether the tests notice small changes to the code that matters most.
//!
//! cargo-mutants proposes the changes. It would rebuild several crates for each, which takes far
//! longer than the tests, so all that can be are compiled together.

mod areas;
mod list;
mod together;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::root;
use areas::{Area, Scope};
use list::Mutant;

const LEAST_PERCENT: usize = 90;
/// The seconds after which tests that use no processor time are taken to be stuck.
const PATIENCE: &str = "1000";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The area to mutate; all of them if none is named
    area: Option<Area>,
    /// Try only the mutants that survived the last run, or are new
    #[arg(long)]
    iterate: bool,
    /// Have cargo-mutants build each mutant by itself
    #[arg(long)]
    separately: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Unviable,
    Died,
    Survived,
}

/// By the mutant's name.
type Fates = BTreeMap<String, Fate>;

pub(crate) fn run(sh: &Shell, args: &Args) -> Result<()> {
    ensure!(
        cmd!(sh, "cargo mutants --version").read().is_ok(),
        "cargo-mutants is missing; install it with: cargo install cargo-mutants --locked"
    );
    sh.change_dir(sh.create_dir("target/mutation/sources")?);
    // The checkout's own build must never pick up a mutant.
    sh.set_var("CARGO_TARGET_DIR", sh.current_dir().join("target"));
    sh.set_var("RUST_BACKTRACE", "0");
    copy_sources(sh)?;
    let areas = match &args.area {
        Some(area) => std::slice::from_ref(area),
        None => Area::value_variants(),
    };
    let mut enough = true;
    for area in areas {
        let mut fates = Fates::new();
        for scope in area.scopes() {
            fates.extend(mutate(sh, scope, args)?);
        }
        let with = |fate| fates.iter().filter(move |it| *it.1 == fate);
        let (died, survived) = (with(Fate::Died).count(), with(Fate::Survived).count());
        println!(
            "{area:?}: {died} of {} viable mutants died",
            died + survived
        );
        with(Fate::Survived).for_each(|(name, _)| println!("  survived: {name}"));
        enough &= died > 0 && 100 * died >= LEAST_PERCENT * (died + survived);
    }
    ensure!(enough, "fewer than {LEAST_PERCENT}% died");
    Ok(())
}

/// Makes the shell's folder a copy of the checkout. It is kept, so that builds stay incremental.
fn copy_sources(sh: &Shell) -> Result<()> {
    let root = root();
    let files = cmd!(
        sh,
        "git -C {root} ls-files -z --cached --others --exclude-standard"
    )
    .read()?;
    let is_there = |file: &&str| root.join(file).is_file();
    let former = sh.read_file("../files").unwrap_or_default();
    for file in former.split_terminator('\0').filter(|it| !is_there(it)) {
        sh.remove_path(file)?;
    }
    sh.write_file("../files", &files)?;
    for file in files.split_terminator('\0').filter(is_there) {
        let bytes = fs::read(root.join(file))?;
        if sh.read_binary_file(file).ok().as_ref() != Some(&bytes) {
            sh.write_file(file, bytes)?;
        }
    }
    Ok(())
}

/// The start of a command line for tests that take `usual`. It ends those that spin or hoard, by
/// limits that a busy machine does not bring closer. The variable lets them take `--fail-fast`.
fn limits(usual: Duration) -> Vec<String> {
    let seconds = (2 * usual).as_secs() + 2;
    let line = format!("prlimit --cpu={seconds} --data=4000000000 --core=0 env RUSTC_BOOTSTRAP=1");
    line.split(' ').map(String::from).collect()
}

/// Finds the fate of each mutant of `scope`, and records it for the next run.
fn mutate(sh: &Shell, scope: &Scope, args: &Args) -> Result<Fates> {
    let mutants = list::mutants(sh, scope)?;
    let record = format!("../{}.txt", scope.name);
    let earlier = sh
        .read_file(&record)
        .ok()
        .filter(|_| args.iterate)
        .unwrap_or_default();
    let (mut fates, mut joint, mut separate) = (Fates::new(), Vec::new(), Vec::new());
    for mutant in &mutants {
        let met = |fate: &Fate| earlier.contains(&format!("{fate:?}: {}\n", mutant.name));
        match [Fate::Unviable, Fate::Died].into_iter().find(met) {
            Some(fate) => _ = fates.insert(mutant.name.clone(), fate),
            None if args.separately || mutant.body.is_none() => separate.push(mutant),
            None => joint.push(mutant),
        }
    }
    let usual = together::run(sh, scope, joint, &mut fates)?;
    if !separate.is_empty() {
        run_separately(sh, scope, &separate, usual, &mut fates)?;
    }
    let lines = fates
        .iter()
        .map(|(name, fate)| format!("{fate:?}: {name}\n"));
    sh.write_file(record, lines.collect::<String>())?;
    ensure!(fates.len() == mutants.len(), "some mutants were not tried");
    Ok(fates)
}

/// Leaves `mutants` to cargo-mutants. Their tests take `usual` with no mutant.
fn run_separately(
    sh: &Shell,
    scope: &Scope,
    mutants: &[&Mutant],
    usual: Duration,
    fates: &mut Fates,
) -> Result<()> {
    let places = mutants.iter().flat_map(|Mutant { name, file, .. }| {
        let place = name.split(' ').next().unwrap_or(name);
        [format!("--file={file}"), format!("--re=^{place}")]
    });
    let ([package, target, _], arguments) = (scope.tests, scope.test_arguments());
    let (folder, limits) = (scope.folder, limits(usual));
    let runner = format!("--config=target.'cfg(unix)'.runner={limits:?}");
    let status = Command::from(cmd!(
        sh,
        "cargo mutants --in-place --baseline skip --timeout {PATIENCE} --package tavor-{folder} {places...}
            --profile mutants --test-package {package} --cargo-arg={target} --cargo-arg={runner}
            -- -- {arguments...}"
    ))
    .status()?;
    // 2 and 3 mean that some were missed, or timed out.
    ensure!(
        matches!(status.code(), Some(0 | 2 | 3)),
        "cargo-mutants failed: {status}"
    );
    for (list, fate) in [
        ("unviable", Fate::Unviable),
        ("caught", Fate::Died),
        ("timeout", Fate::Died),
        ("missed", Fate::Survived),
    ] {
        let names = sh.read_file(format!("mutants.out/{list}.txt"))?;
        fates.extend(names.lines().map(|name| (name.into(), fate)));
    }
    Ok(())
}
