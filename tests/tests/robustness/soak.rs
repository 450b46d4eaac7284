//! A little of the soak.

use tavor_sim::capture::Reader;
use tavor_tests::soak::{Scenario, Tally};

#[test]
fn the_first_seeds_pass_and_their_faults_bite() {
    let mut total = Tally::default();
    (0..60).for_each(|seed| total += Scenario::new(seed).run(None));
    assert!(
        total.succeeded > total.failed && total.failed > 0 && total.lost > 0,
        "{total:?}"
    );
}

#[test]
fn a_seed_replays_packet_for_packet() {
    let folder = tempfile::tempdir().unwrap();
    let packets = |seed| {
        let path = folder.path().join("soak.pcap");
        Scenario::new(seed).run(Some(&path));
        let reader = Reader::new(std::fs::File::open(path).unwrap()).unwrap();
        reader.map(Result::unwrap).collect::<Vec<_>>()
    };
    let first = packets(3);
    assert!(first == packets(3) && first != packets(4));
}
