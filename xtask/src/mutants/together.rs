//! Many mutants in one build. Each function gains a copy of its body for each of its mutants, and a
//! variable of the environment says which one runs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::areas::Scope;
use super::list::Mutant;
use super::{Fate, Fates, PATIENCE, limits};

/// Paths, each with its text.
type Files = Vec<(String, String)>;

const CHOOSER: &str = r#"
fn chosen_mutant() -> usize {
    extern crate std;
    static CHOSEN: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::env::var("TAVOR_MUTANT").unwrap().parse().unwrap());
    *CHOSEN
}
"#;

/// Tries `mutants`, each of which has a body, and says how long the tests take with none.
pub(super) fn run(
    sh: &Shell,
    scope: &Scope,
    mut mutants: Vec<&Mutant>,
    fates: &mut Fates,
) -> Result<Duration> {
    let program = build_viable(sh, scope, &mut mutants, fates)?;
    let skips = Vec::from_iter(scope.slow.iter().flat_map(|&it| ["--skip", it]));
    let (mut alive, mut total) = (Vec::from_iter(mutants.iter().enumerate()), Duration::ZERO);
    for filters in [&skips, scope.slow] {
        let test = |number: usize, usual| {
            let (limits, arguments) = (limits(usual), scope.test_arguments());
            cmd!(
                sh,
                "timeout {PATIENCE} {limits...} {program} {arguments...} {filters...}"
            )
            .env("TAVOR_MUTANT", number.to_string())
            .quiet()
        };
        let start = Instant::now();
        let unchanged = test(usize::MAX, Duration::from_secs(600)).run();
        unchanged.context("the tests fail with no mutant")?;
        let usual = start.elapsed();
        total += usual;
        for (number, mutant) in std::mem::take(&mut alive) {
            let outcome = test(number, usual).ignore_status().output()?;
            if outcome.status.success() {
                alive.push((number, mutant));
            } else {
                println!("died: {}", mutant.name);
                fates.insert(mutant.name.clone(), Fate::Died);
            }
        }
    }
    for (_, mutant) in alive {
        fates.insert(mutant.name.clone(), Fate::Survived);
    }
    Ok(total)
}

/// Drops the mutants in which the compiler finds an error, until it gives the test program.
fn build_viable(
    sh: &Shell,
    scope: &Scope,
    mutants: &mut Vec<&Mutant>,
    fates: &mut Fates,
) -> Result<String> {
    loop {
        let (files, copies) = weave(sh, scope, mutants)?;
        let originals = replace(sh, files)?;
        let built = build(sh, scope)?;
        replace(sh, originals)?;
        let errors = match built {
            Ok(program) => return Ok(program),
            Err(errors) => errors,
        };
        for (mutant, copy) in std::mem::take(mutants).into_iter().zip(&copies) {
            let is_its = |(file, at): &(String, usize)| *file == mutant.file && copy.contains(at);
            match errors.iter().any(is_its) {
                true => _ = fates.insert(mutant.name.clone(), Fate::Unviable),
                false => mutants.push(mutant),
            }
        }
        ensure!(
            mutants.len() < copies.len(),
            "no mutant is why the tests do not build; see `cargo xtask test`"
        );
    }
}

/// Writes `files`, and gives what they held.
fn replace(sh: &Shell, mut files: Files) -> Result<Files> {
    for (path, text) in &mut files {
        let former = sh.read_file(&path)?;
        sh.write_file(path, std::mem::replace(text, former))?;
    }
    Ok(files)
}

/// The sources with the mutants added, and the bytes that each mutant takes in its file.
fn weave(sh: &Shell, scope: &Scope, mutants: &[&Mutant]) -> Result<(Files, Vec<Range<usize>>)> {
    let mut files = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (number, mutant) in mutants.iter().enumerate() {
        let body = mutant.body.as_ref().context("a mutant has no body")?;
        let functions = files.entry(&mutant.file).or_default();
        functions
            .entry((body.start, body.end))
            .or_default()
            .push(number);
    }
    let (mut changed, mut copies) = (Files::new(), vec![0..0; mutants.len()]);
    for (file, functions) in files {
        // Inlining all the copies would be slow. The spaces keep every offset as it was.
        let source = sh
            .read_file(file)?
            .replace("inline(always)", "inline        ");
        let (mut woven, mut done) = (String::new(), 0);
        for ((start, end), numbers) in functions {
            write!(
                woven,
                "{}match crate::chosen_mutant() {{",
                &source[done..start]
            )?;
            for number in numbers {
                let (span, replacement) = (&mutants[number].span, &mutants[number].replacement);
                let at = woven.len();
                let (before, after) = (&source[start..span.start], &source[span.end..end]);
                writeln!(
                    woven,
                    "{number} => return {{ {before} {replacement} {after} }},"
                )?;
                copies[number] = at..woven.len();
            }
            woven += "_ => {} }";
            done = start;
        }
        changed.push((file.clone(), woven + &source[done..]));
    }
    let library = format!("{}/src/lib.rs", scope.folder);
    changed.push((library.clone(), sh.read_file(library)? + CHOOSER));
    Ok((changed, copies))
}

/// Gives the test program, or else the file and the offset of each error.
fn build(sh: &Shell, scope: &Scope) -> Result<Result<String, Vec<(String, usize)>>> {
    let [package, target, _] = scope.tests;
    let build = cmd!(
        sh,
        "cargo test --no-run --message-format json --profile mutants --package {package} {target}"
    );
    let (mut program, mut errors) = (None, Vec::new());
    for line in build.ignore_status().ignore_stderr().read()?.lines() {
        let line: Value = serde_json::from_str(line)?;
        if line["profile"]["test"] == true {
            program = line["executable"].as_str().map(String::from);
        }
        let spans = line["message"]["spans"].as_array().into_iter().flatten();
        let spans =
            spans.filter(|it| line["message"]["level"] == "error" && it["is_primary"] == true);
        errors.extend(spans.filter_map(|mut span| {
            while span["expansion"].is_object() {
                span = &span["expansion"]["span"];
            }
            Some((
                span["file_name"].as_str()?.into(),
                span["byte_start"].as_u64()? as usize,
            ))
        }));
    }
    Ok(program.ok_or(errors))
}
