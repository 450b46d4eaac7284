//! `tavor-sim control`.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use crate::served::Served;
use crate::stand_in::StandIn;

const TOPOLOGY: &str = "Switch 8 \"top\"\n[1] \"node one\"[1]\n[2] \"two\"[1]\n\n\
    Hca 2 \"node one\"\n[1] \"top\"[1]\n\nHca 2 \"two\"\n[1] \"top\"[2]\n";

/// Waits until the listing has a line that starts with the words of `row`.
fn await_row(served: &Served, request: &[&str], row: &str) -> String {
    let mut listing = String::new();
    for _ in 0..6000 {
        listing = served.control(request).unwrap();
        let mut lines = listing
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        if let Some(line) = lines.find(|line| line.starts_with(row)) {
            return line;
        }
        sleep(Duration::from_millis(10));
    }
    panic!("no {row:?} in:\n{listing}");
}

#[test]
fn shows_and_changes_the_fabric() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("topology");
    fs::write(&file, TOPOLOGY).unwrap();
    let served = Served::start(folder.path(), &["--topology", file.to_str().unwrap()]);
    let _machine = StandIn::join(&served.socket, Some("two"));
    for row in ["top switch", "\"node one\" free", "two vm"] {
        await_row(&served, &["nodes"], row);
    }
    assert!(await_row(&served, &["ports"], "\"node one\" 1 Active").ends_with("top 1"));

    served.control(&["down", "node one"]).unwrap();
    await_row(&served, &["ports", "top"], "top 1 Down");
    served.control(&["up", "top", "1"]).unwrap();
    await_row(&served, &["ports", "node one"], "\"node one\" 1 Active");
    let counters = await_row(&served, &["counters", "node one"], "\"node one\" 1 ");
    assert!(
        counters.ends_with(" 0 0 1") && !counters.contains("\" 1 0 "),
        "{counters}"
    );

    // With every packet lost, the manager cannot bring the port back.
    for request in [
        &["loss", "1"][..],
        &["down", "node one"],
        &["up", "node one"],
    ] {
        served.control(request).unwrap();
    }
    sleep(Duration::from_millis(100));
    await_row(&served, &["ports"], "\"node one\" 1 Init");

    for (request, reason) in [
        (&["down", "top", "9"][..], "no port 9"),
        (&["down", "top", "3"], "no cable"),
        (&["ports", "three"], "\"three\""),
        (&["loss", "-1"], "between 0 and 1"),
        (&["loss", "nan"], "between 0 and 1"),
    ] {
        let complaint = served.control(request).unwrap_err();
        assert!(complaint.contains(reason), "{complaint}");
    }
}
