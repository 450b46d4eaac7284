//! Keeps two of a guest's CPUs from touching the HCA at once.
//!
//! QEMU lets other CPUs run while one waits for our reply, and then takes their accesses to the
//! device for re-entry and drops them, doorbells included. So the CPUs must share one thread.

use std::ffi::{OsStr, OsString};

use super::Unsuitable;
use super::options::{MACHINE, Options, value};

const COUNTS: [&str; 7] = [
    "cpus", "maxcpus", "sockets", "dies", "clusters", "cores", "threads",
];

/// The arguments, changed if need be so that the CPUs take turns.
pub(super) fn take_turns(
    program: &OsStr,
    arguments: &[OsString],
) -> Result<Vec<OsString>, Unsuitable> {
    let options = Options::new(arguments);
    let mut arguments = arguments.to_vec();
    let is_several = |key| {
        options
            .values(&["smp"], "cpus", key)
            .last()
            .is_some_and(|count| count != "1")
    };
    if !COUNTS.into_iter().any(is_several) {
        return Ok(arguments);
    }
    match accelerator(program, &options) {
        "tcg" => {}
        other => return Err(Unsuitable::ParallelCpus(other.into())),
    }
    if let Some(entry) = options.entries(&["accel"]).next() {
        arguments[entry.position + 1].push(",thread=single");
        return Ok(arguments);
    }
    // Only `-accel` takes the setting, and QEMU refuses it beside `-machine accel=`.
    let machines: Vec<_> = options
        .entries(MACHINE)
        .filter(|entry| value(&entry.list, "type", "accel").is_some())
        .collect();
    for entry in machines.into_iter().rev() {
        let list = arguments[entry.position + 1].to_string_lossy();
        let rest: Vec<_> = list
            .split(',')
            .filter(|item| !item.starts_with("accel="))
            .collect();
        if rest.is_empty() {
            arguments.drain(entry.position..=entry.position + 1);
        } else {
            arguments[entry.position + 1] = rest.join(",").into();
        }
    }
    arguments.extend(["-accel", "tcg,thread=single"].map(OsString::from));
    Ok(arguments)
}

/// The accelerator that QEMU tries first.
fn accelerator<'a>(program: &OsStr, options: &'a Options) -> &'a str {
    let listed = options
        .values(MACHINE, "type", "accel")
        .last()
        .and_then(|list| list.split(':').next());
    let default = if program.as_encoded_bytes().ends_with(b"kvm") {
        "kvm"
    } else {
        "tcg"
    };
    let enabled = options.entries(&["enable-kvm"]).next().map(|_| "kvm");
    let named = options.values(&["accel"], "accel", "accel").next();
    enabled.or(named).or(listed).unwrap_or(default)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(line: &str) -> Result<String, Unsuitable> {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let arguments = take_turns(&words[0], &words[1..])?;
        Ok(arguments.join(OsStr::new(" ")).into_string().unwrap())
    }

    #[test]
    fn several_emulated_cpus_share_a_thread() {
        for (line, expected) in [
            (
                "qemu -enable-kvm -smp 1,sockets=1",
                "-enable-kvm -smp 1,sockets=1",
            ),
            ("qemu -smp 2", "-smp 2 -accel tcg,thread=single"),
            (
                "qemu -accel tcg,tb-size=64 -smp cores=4",
                "-accel tcg,tb-size=64,thread=single -smp cores=4",
            ),
            (
                "qemu -M q35,accel=tcg:kvm -smp 1,maxcpus=2",
                "-M q35 -smp 1,maxcpus=2 -accel tcg,thread=single",
            ),
            (
                "qemu -machine accel=tcg -smp 2",
                "-smp 2 -accel tcg,thread=single",
            ),
        ] {
            assert_eq!(changed(line).unwrap(), expected);
        }
    }

    #[test]
    fn several_real_cpus_are_refused() {
        for start in [
            "kvm",
            "qemu -enable-kvm",
            "qemu -accel kvm -accel tcg",
            "qemu -M accel=kvm:tcg",
        ] {
            let refusal = changed(&format!("{start} -smp 2"));
            assert_eq!(
                refusal,
                Err(Unsuitable::ParallelCpus("kvm".into())),
                "{start}"
            );
        }
    }
}
