//! Checks an adapter through libibverbs, with the data and the error paths that the stock tools
//! leave out. Both of its ports must be active on one subnet.
//!
//! Arguments choose the cases whose names contain them; with none, all run. With `--partner` first,
//! it is one end of an exchange with another host instead.

mod cases;
mod link;
mod partner;
mod sys;
mod verbs;

use std::process::ExitCode;

fn main() -> ExitCode {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    if filters.first().is_some_and(|first| first == "--partner") {
        partner::run(&filters[1..]);
        return ExitCode::SUCCESS;
    }
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|part| name.contains(part));
    let (mut passed, mut failed) = (0, 0);
    for (name, case) in cases::ALL.iter().filter(|(name, _)| wanted(name)) {
        let ok = std::panic::catch_unwind(case).is_ok();
        println!("{name}: {}", if ok { "ok" } else { "FAILED" });
        *if ok { &mut passed } else { &mut failed } += 1;
    }
    println!("{passed} passed, {failed} failed");
    ExitCode::from(u8::from(passed == 0 || failed > 0))
}
