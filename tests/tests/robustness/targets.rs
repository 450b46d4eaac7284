//! Every fuzz target, without the fuzzer.

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::thread;

use tavor_tests::fuzz::{TARGETS, Target};

fn passes(target: &Target, input: &[u8]) -> bool {
    catch_unwind(|| (target.run)(input)).is_ok()
}

/// The inputs that once broke a target. Most targets have none, and so no folder.
fn findings(target: &Target) -> impl Iterator<Item = PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fuzz/findings")
        .join(target.name);
    let entries = folder.exists().then(|| fs::read_dir(folder).unwrap());
    entries
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
}

fn try_seeds(target: &Target) {
    let (seeds, mut random) = ((target.seeds)(), fastrand::Rng::with_seed(0));
    assert!(passes(target, &[]), "it fails on no input");
    for file in findings(target) {
        assert!(
            passes(target, &fs::read(&file).unwrap()),
            "it fails again on {file:?}"
        );
    }
    for seed in &seeds {
        assert!(seed.len() <= target.longest, "a seed would be cut short");
        assert!(passes(target, seed), "it fails on {seed:02x?}");
    }
    for seed in seeds.iter().cycle().take(200) {
        let mut input = seed.clone();
        for _ in 0..random.u8(1..4) {
            input[random.usize(..seed.len())] = random.u8(..);
        }
        assert!(passes(target, &input), "it fails on {input:02x?}");
    }
}

#[test]
fn targets_pass_on_past_findings_seeds_and_damaged_seeds() {
    thread::scope(|scope| {
        for target in TARGETS {
            let named = thread::Builder::new().name(target.name.into());
            named.spawn_scoped(scope, || try_seeds(target)).unwrap();
        }
    });
}

#[test]
fn an_unknown_target_is_refused_with_the_real_ones() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_tavor-fuzz"))
        .arg("cqx")
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && TARGETS.iter().all(|it| message.contains(it.about)),
        "{message}"
    );
}
