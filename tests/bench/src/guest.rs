//! perftest in a Linux guest: the model beside Soft-RoCE.

use std::process::ExitCode;

use anyhow::Result;
use tavor_bench::Row;
use tavor_tests::linux::{Figure, compare_with_soft_roce};

fn main() -> ExitCode {
    tavor_bench::run(&[("guest", rows)])
}

fn rows() -> Result<Vec<Row>> {
    Ok(compare_with_soft_roce()?.iter().map(row).collect())
}

fn row(figure: &Figure) -> Row {
    let (name, unit, both) = (figure.name, figure.unit, [figure.ours, figure.peer]);
    match (figure.higher_is_better, name.ends_with("bandwidth")) {
        (true, true) => Row::rate(name, unit, both).target(20.0),
        (true, false) => Row::rate(name, unit, both).target(2.0),
        (false, _) => Row::cost(name, unit, both),
    }
}
