//! The readers of captures and topologies.

use std::collections::HashSet;

use tavor_ib::Instant;
use tavor_sim::capture::{Reader, Record, Writer};
use tavor_sim::fabric::Fabric;
use tavor_sim::topology::Topology;

/// The header that pcap gives each record.
const RECORD_HEADER: usize = 16;

fn write_capture(records: &[Record]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file).unwrap();
    for record in records {
        writer.write(record.time, &record.packet).unwrap();
    }
    file
}

/// Reading ends, gives no more than the file holds, and what was read can be written and read again.
pub(super) fn capture(input: &[u8]) {
    let Ok(reader) = Reader::new(input) else {
        return;
    };
    let most = input.len() / RECORD_HEADER;
    let results: Vec<_> = reader.take(most + 1).collect();
    assert!(results.len() <= most);
    let records: Vec<_> = results.into_iter().flatten().collect();
    assert!(records.iter().map(|it| it.packet.len()).sum::<usize>() <= input.len());
    if !records.is_empty() {
        let copy = write_capture(&records);
        let again: Vec<_> = Reader::new(&copy[..])
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert_eq!(again, records);
    }
}

pub(super) fn capture_seeds() -> Vec<Vec<u8>> {
    let times = (1..).map(|count| Instant::from_nanos(count * 123_456_789));
    let records = times.zip(super::packets::stack_traffic());
    let records: Vec<_> = records
        .map(|(time, packet)| Record { time, packet })
        .collect();
    records.chunks(3).map(write_capture).collect()
}

/// A refusal names a line of the file. What is accepted is consistent, can be built, and does not
/// depend on how the file was saved.
pub(super) fn topology(input: &[u8]) {
    let topology = match Topology::from_bytes(input) {
        Ok(topology) => topology,
        Err(error) => {
            let lines = input.split(|byte| b"\r\n".contains(byte)).count();
            return assert!(
                error.line.is_none_or(|line| (1..=lines).contains(&line)),
                "{error}"
            );
        }
    };
    let (devices, cables) = (topology.devices(), topology.cables());
    let names: HashSet<_> = devices.iter().map(|it| &it.name).collect();
    let guids: HashSet<_> = devices.iter().map(|it| it.identity.node_guid).collect();
    let sockets: HashSet<_> = cables.as_flattened().iter().collect();
    assert_eq!(
        [names.len(), guids.len(), sockets.len()],
        [devices.len(), devices.len(), 2 * cables.len()]
    );
    assert!(
        sockets
            .iter()
            .all(|it| (1..=devices[it.device].identity.ports).contains(&it.port.0))
    );

    // No name can break out of its line.
    assert_eq!(topology.to_string().lines().count(), 1 + devices.len());
    assert_eq!(
        topology.dot().to_string().lines().count(),
        3 + devices.len() + cables.len()
    );

    let text = str::from_utf8(input).expect("only text is accepted");
    let from_windows = format!(
        "\u{feff}{}\r\n",
        text.trim_start_matches('\u{feff}').replace('\n', "\r\n")
    );
    assert_eq!(from_windows.parse().as_ref(), Ok(&topology));
    let fabric = Fabric::builder()
        .manager(false)
        .topology(topology.clone())
        .build();
    assert_eq!(
        fabric.expect("it can be built").nodes().count(),
        devices.len()
    );
}

pub(super) fn topology_seeds() -> Vec<Vec<u8>> {
    let short = "Switch 8 \"edge\"\n[1] \"alpha\"[1]\n[2] \"beta\"[2]\n[3] \"edge\"[4]\n\
                 Hca 2 \"alpha\"\nHca 2 \"beta\"\nRt 1 \"router\"\n";
    let discovered = include_str!("../../../sim/tests/fabric/discovered.topo");
    vec![short.into(), discovered.into()]
}
