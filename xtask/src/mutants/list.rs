//! The mutants that cargo-mutants proposes.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::areas::Scope;

pub(super) struct Mutant {
    /// Its file, line, function and change.
    pub name: String,
    pub file: String,
    /// The bytes of the file that it replaces, and with what.
    pub span: Range<usize>,
    pub replacement: String,
    /// The statements of its function, if that could choose between versions of them as it runs.
    pub body: Option<Range<usize>>,
}

pub(super) fn mutants(sh: &Shell, scope: &Scope) -> Result<Vec<Mutant>> {
    let selection = scope.selection();
    let list = cmd!(sh, "cargo mutants --list --json {selection...}").read()?;
    let list: Vec<Value> = serde_json::from_str(&list)?;
    for (file, function) in scope.named() {
        let is_it = |it: &Value| {
            let name = it["function"]["function_name"].as_str().unwrap_or_default();
            it["file"] == file && name.rsplit("::").next() == Some(function)
        };
        ensure!(list.iter().any(is_it), "{file} no longer has `{function}`");
    }
    let read = |mutant: &Value| {
        let text = |key: &str| Some(mutant[key].as_str()?.to_owned());
        let source = sh.read_file(text("file")?).ok()?;
        Some(Mutant {
            name: text("name")?,
            file: text("file")?,
            span: bytes(&source, &mutant["span"])?,
            replacement: text("replacement")?,
            body: body(&source, mutant, &list),
        })
    };
    let mutants = list.iter().map(read).collect::<Option<_>>();
    mutants.context("cargo-mutants gave a list of an unknown form")
}

fn body(source: &str, mutant: &Value, list: &[Value]) -> Option<Range<usize>> {
    // A mutant of this genre replaces a whole body.
    let same = |it: &&Value| {
        ["file", "function"]
            .iter()
            .all(|&key| it[key] == mutant[key])
    };
    let whole = list
        .iter()
        .filter(same)
        .find(|it| it["genre"] == "FnValue")?;
    let body = bytes(source, &whole["span"])?;
    let function = &mutant["function"];
    let signature = &source[bytes(source, &function["span"])?.start..body.start];
    let is_fixed =
        signature.contains("const fn") || function["return_type"].as_str()?.contains("impl ");
    (!is_fixed).then_some(body)
}

/// A span counts lines and characters, from 1.
fn bytes(source: &str, span: &Value) -> Option<Range<usize>> {
    let offset = |place: &Value| {
        let count = |key: &str| usize::try_from(place[key].as_u64()?).ok()?.checked_sub(1);
        let lines = source.split_inclusive('\n').take(count("line")?);
        let start: usize = lines.map(str::len).sum();
        Some(start + source[start..].char_indices().nth(count("column")?)?.0)
    };
    Some(offset(&span["start"])?..offset(&span["end"])?)
}
