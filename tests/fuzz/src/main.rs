//! One instrumented program for every target, which an environment variable picks.

#![no_main]

use std::sync::LazyLock;

use tavor_tests::fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var(Target::VARIABLE).unwrap_or_default();
    Target::named(&name).unwrap_or_else(|error| {
        eprintln!("{}: {error}", Target::VARIABLE);
        std::process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| (TARGET.run)(input));
